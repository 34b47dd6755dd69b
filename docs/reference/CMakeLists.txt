# Generates dialect.md and passes.md from the TableGen definitions.

function(fuser_add_reference page generator pattern)
  file(GLOB_RECURSE definitions CONFIGURE_DEPENDS
    ${PROJECT_SOURCE_DIR}/include/fuser/${pattern})
  list(TRANSFORM definitions REPLACE ".+" "include \"\\0\"\n")
  string(JOIN "" text ${definitions})
  file(CONFIGURE OUTPUT ${page}.td CONTENT "${text}")
  set(LLVM_TARGET_DEFINITIONS ${CMAKE_CURRENT_BINARY_DIR}/${page}.td)
  mlir_tablegen(${page}.md ${generator})
  add_custom_target(fuser-${page}-reference ALL DEPENDS ${TABLEGEN_OUTPUT})
  install(FILES ${TABLEGEN_OUTPUT} TYPE DOC)
endfunction()

fuser_add_reference(dialect "-gen-dialect-doc;-dialect=fuser" Dialect/*Ops.td)
fuser_add_reference(passes -gen-pass-doc Passes.td)
