# Generates the pages of the reference from the TableGen definitions.

function(fuser_add_reference page generator pattern)
  fuser_include_all(${page}.td ${pattern})
  mlir_tablegen(${page}.md ${generator})
  add_custom_target(fuser-${page}-reference ALL DEPENDS ${TABLEGEN_OUTPUT})
  install(FILES ${TABLEGEN_OUTPUT} TYPE DOC)
endfunction()

fuser_add_reference(dialect "-gen-dialect-doc;-dialect=fuser" Dialect/*Ops.td)
fuser_add_reference(passes -gen-pass-doc Passes.td)
fuser_add_reference(transform "-gen-op-doc;-op-include-regex=transform.fuser" TransformOps/*.td)
