# A compiler of its own, built against an installed Fuser.
cmake_minimum_required(VERSION 3.24)
project(Tiny LANGUAGES C CXX)

find_package(Fuser REQUIRED CONFIG)

list(APPEND CMAKE_MODULE_PATH ${MLIR_CMAKE_DIR} ${LLVM_CMAKE_DIR})
include(TableGen)
include(AddLLVM)
include(AddMLIR)
include_directories(${MLIR_INCLUDE_DIRS} ${PROJECT_BINARY_DIR})

set(LLVM_TARGET_DEFINITIONS Tiny.td)
mlir_tablegen(TinyDialect.h.inc -gen-dialect-decls)
mlir_tablegen(TinyDialect.cpp.inc -gen-dialect-defs)
mlir_tablegen(TinyOps.h.inc -gen-op-decls)
mlir_tablegen(TinyOps.cpp.inc -gen-op-defs)
add_public_tablegen_target(TinyIncGen)

add_executable(tiny tiny.cpp)
add_dependencies(tiny TinyIncGen)
target_link_libraries(tiny PRIVATE Fuser::FuserRuntime Fuser::FuserSimulator)
