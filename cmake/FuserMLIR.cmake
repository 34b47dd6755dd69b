# Finds MLIR, unless a parent project has it already, and loads its macros.

if(NOT TARGET MLIRIR)
  find_package(MLIR CONFIG HINTS /usr/lib/llvm-22/lib/cmake/mlir)
  if(NOT MLIR_FOUND)
    message(FATAL_ERROR
      "MLIR 22 was not found. Install it (Debian: libmlir-22-dev, "
      "mlir-22-tools, llvm-22-dev), or set MLIR_DIR to the folder that holds "
      "MLIRConfig.cmake.")
  endif()
endif()
if(NOT LLVM_VERSION_MAJOR EQUAL 22)
  message(FATAL_ERROR
    "Fuser needs MLIR 22, but ${MLIR_DIR} holds ${LLVM_VERSION_MAJOR}.")
endif()

list(APPEND CMAKE_MODULE_PATH ${MLIR_CMAKE_DIR} ${LLVM_CMAKE_DIR})
include(LLVM-Config)
include(TableGen)
include(AddLLVM)
include(AddMLIR)

# mlir_tablegen() takes its search path from the directory.
include_directories(SYSTEM ${LLVM_INCLUDE_DIRS} ${MLIR_INCLUDE_DIRS})
include_directories(${PROJECT_SOURCE_DIR}/include)
include_directories(SYSTEM ${PROJECT_BINARY_DIR}/include)
