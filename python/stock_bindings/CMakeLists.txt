# Builds mlir.dialects.fuser for the Python bindings of the MLIR in use. The
# target is FuserBindings, and the component `bindings` installs it.

find_library(FUSER_HOST_MLIR MLIRPythonCAPI NO_DEFAULT_PATH
  PATHS ${MLIR_INSTALL_PREFIX} ${MLIR_INSTALL_PREFIX}/python_packages/mlir_core/mlir
  PATH_SUFFIXES _mlir_libs DOC "The library inside MLIR's Python bindings")
if(NOT FUSER_HOST_MLIR OR NOT LLVM_LINK_LLVM_DYLIB)
  message(STATUS "mlir.dialects.fuser needs FUSER_HOST_MLIR, and libLLVM.so")
  return()
endif()

add_library(FuserBindingsObjects OBJECT EXCLUDE_FROM_ALL Register.cpp TraitNames.cpp)
fuser_set_compile_options(FuserBindingsObjects)
target_link_libraries(FuserBindingsObjects PRIVATE FuserCompiler FuserTransformOps)

# The bindings hold an MLIR of their own, which the dialect must share. What they
# leave out of it comes from the archives, which therefore follow them.
fuser_get_archives(own FuserBindingsObjects)
file(GLOB upstream ${MLIR_INSTALL_PREFIX}/lib/libMLIR*.a)
add_library(FuserBindings MODULE EXCLUDE_FROM_ALL $<TARGET_OBJECTS:FuserBindingsObjects>)
add_dependencies(FuserBindings FuserPythonOps)
target_link_libraries(FuserBindings PRIVATE
  ${FUSER_HOST_MLIR} LLVM -Wl,--start-group ${own} ${upstream} -Wl,--end-group)
target_link_options(FuserBindings PRIVATE
  LINKER:--exclude-libs=ALL LINKER:--gc-sections LINKER:--no-undefined
  LINKER:--strip-all
  LINKER:--wrap=_ZN4mlir6detail22FallbackTypeIDResolver22registerImplicitTypeIDEN4llvm9StringRefE)

fuser_include_all(Ops.td Dialect/*Ops.td)
mlir_tablegen(_fuser_ops_gen.py -gen-python-op-bindings -bind-dialect=fuser)
mlir_tablegen(_fuser_enum_gen.py -gen-python-enum-bindings)
set(LLVM_TARGET_DEFINITIONS
  ${PROJECT_SOURCE_DIR}/include/fuser/TransformOps/ScheduleOps.td)
mlir_tablegen(_fuser_transform_ops_gen.py -gen-python-op-bindings
  -bind-dialect=transform -dialect-extension=fuser_transform)
add_custom_target(FuserPythonOps DEPENDS ${TABLEGEN_OUTPUT})

set(component COMPONENT bindings EXCLUDE_FROM_ALL)
install(TARGETS FuserBindings DESTINATION mlir/_mlir_libs ${component})
install(FILES ${TABLEGEN_OUTPUT} DESTINATION mlir/dialects ${component})
install(DIRECTORY dialects DESTINATION mlir ${component})
