# Builds mlir.dialects.fuser for the `mlir` package of Python_EXECUTABLE.
#
# That package has an MLIR of its own inside libMLIRPythonCAPI, so the libraries
# up to the tensor-level passes are compiled again, against its headers.

execute_process(
  COMMAND ${Python_EXECUTABLE} -c "import mlir._mlir_libs as m; print(m.__path__[0])"
  OUTPUT_VARIABLE host OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_library(FUSER_HOST_MLIR MLIRPythonCAPI PATHS ${host} NO_DEFAULT_PATH REQUIRED)

# Shadows an upstream header with a copy that has `addition` before the line
# that matches `pattern`.
set(overlay ${CMAKE_CURRENT_BINARY_DIR}/overlay)
function(fuser_extend path pattern addition)
  file(READ ${LLVM_INCLUDE_DIR}/${path} text)
  string(REGEX REPLACE "\n[^\n]*${pattern}" "\n${addition}\\0" text "${text}")
  file(GENERATE OUTPUT ${overlay}/${path} CONTENT "${text}")
endfunction()

if(LLVM_VERSION_MAJOR EQUAL 19)
  include_directories(BEFORE SYSTEM ${overlay} ${CMAKE_CURRENT_SOURCE_DIR})
  fuser_extend(llvm/ADT/APFloat.h "int semanticsPrecision" FUSER_AP_FLOAT)
  fuser_extend(llvm/ADT/DenseMap.h "ValueT lookup[(]" FUSER_DENSE_MAP)
  fuser_extend(llvm/ADT/MapVector.h "takeVector[(]" FUSER_MAP_VECTOR)
  fuser_extend(llvm/ADT/SetVector.h "takeVector[(]" FUSER_SET_VECTOR)
  fuser_extend(llvm/ADT/SmallVector.h "assign[(]const SmallV" FUSER_SMALL_VECTOR)
  fuser_extend(llvm/ADT/TypeSwitch.h " Default[(]ResultT" FUSER_TYPE_SWITCH)
  fuser_extend(mlir/IR/BuiltinTypeInterfaces.h.inc "bool isDynamic[(]"
    FUSER_SHAPED_TYPE)
  fuser_extend(mlir/IR/OpDefinition.h "using OpState::getOperation" FUSER_OP)
  fuser_extend(mlir/IR/EnumAttr.td "#endif" "include \"MLIR19.td\"")
endif()

foreach(dir include/fuser/Dialect include/fuser/Transforms
    lib/Support lib/Dialect lib/Analysis lib/Transforms)
  add_subdirectory(${PROJECT_SOURCE_DIR}/${dir} ${PROJECT_BINARY_DIR}/${dir})
endforeach()

set(package ${PROJECT_BINARY_DIR}/python/mlir/dialects)
set(libraries FuserTransforms FuserAnalysis FuserDialect FuserSupport)
add_library(FuserBindings MODULE Register.cpp)
set_target_properties(FuserBindings PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package})
fuser_set_compile_options(FuserBindings)
add_dependencies(FuserBindings ${libraries})
# By path, or they would bring libMLIR.so, a second MLIR.
list(TRANSFORM libraries REPLACE ".+" "$<TARGET_FILE:\\0>" OUTPUT_VARIABLE archives)
target_link_libraries(FuserBindings PRIVATE ${archives} ${FUSER_HOST_MLIR} LLVM)

if(LLVM_VERSION_MAJOR EQUAL 19)
  target_precompile_headers(FuserSupport PRIVATE MLIR19.h)
  foreach(target FuserDialect FuserAnalysis FuserTransforms FuserBindings)
    target_precompile_headers(${target} REUSE_FROM FuserSupport)
  endforeach()
endif()

file(MAKE_DIRECTORY ${package})
configure_file(fuser.py ${package}/fuser.py COPYONLY)
cmake_path(RELATIVE_PATH package BASE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
set(LLVM_TARGET_DEFINITIONS Ops.td)
mlir_tablegen(${package}/_fuser_ops_gen.py -gen-python-op-bindings -bind-dialect=fuser)
mlir_tablegen(${package}/_fuser_enum_gen.py -gen-python-enum-bindings)
add_custom_target(FuserPythonOps ALL DEPENDS ${TABLEGEN_OUTPUT})
