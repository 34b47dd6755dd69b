cmake_minimum_required(VERSION 3.24)
include(cmake/PreferClang.cmake)
project(Fuser VERSION 0.1.0 LANGUAGES C CXX)

option(FUSER_BUILD_TOOLS "Build fuser-opt and the other programs" ${PROJECT_IS_TOP_LEVEL})
option(FUSER_BUILD_PYTHON "Build the Python module" OFF)
option(FUSER_BUILD_TESTS "Configure the lit suite" OFF)
# A parent project may add flags that the precompiled header would not know of.
if(PROJECT_IS_TOP_LEVEL)
  set(default_pch_dir ${PROJECT_BINARY_DIR}/pch)
endif()
set(FUSER_PCH_DIR "${default_pch_dir}" CACHE PATH
  "Folder for the precompiled MLIR headers (Clang only); empty for none")

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
if(PROJECT_IS_TOP_LEVEL)
  set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
  set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
  set(CMAKE_ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
endif()

list(APPEND CMAKE_MODULE_PATH ${PROJECT_SOURCE_DIR}/cmake)
include(GNUInstallDirs)
include(FuserMLIR)
include(FuserPrecompiledHeader)
include(AddFuser)
include(FuserCUDA)

# A library depends only on those before it. One with passes or ops generates
# their headers in the folder of the same name under include/fuser.
foreach(dir
    Support
    Dialect
    Builders
    Analysis
    Transforms
    Schedule
    TransformOps
    Conversion/LinalgToFuser
    Conversion/FuserToLinalg
    Conversion/FuserToLoops
    Conversion/Collectives
    Conversion/Reductions
    Conversion/Sort
    Conversion/FuserToGPU
    Conversion/GPUToNVVM
    Conversion/Outline
    Conversion/Export
    ExternalModels
    Compiler
    Runtime
    Simulator
    CAPI)
  if(EXISTS ${PROJECT_SOURCE_DIR}/include/fuser/${dir}/CMakeLists.txt)
    add_subdirectory(include/fuser/${dir})
  endif()
  add_subdirectory(lib/${dir})
endforeach()

if(FUSER_BUILD_TOOLS)
  add_subdirectory(programs/fuser-lsp-server)
  add_subdirectory(programs/fuser-opt)
  add_subdirectory(programs/fuser-plugin)
  add_subdirectory(programs/fuser-run)
  add_subdirectory(docs/reference)
endif()
if(FUSER_BUILD_PYTHON)
  add_subdirectory(python/native)
endif()
if(MLIR_ENABLE_BINDINGS_PYTHON)
  add_subdirectory(python/stock_bindings)
endif()
if(FUSER_BUILD_TESTS)
  add_subdirectory(test)
endif()

include(FuserPackage)
