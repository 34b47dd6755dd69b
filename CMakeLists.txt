cmake_minimum_required(VERSION 3.24)
project(Fuser VERSION 0.1.0 LANGUAGES C CXX)

option(FUSER_BUILD_TOOLS "Build fuser-opt and the other programs" ${PROJECT_IS_TOP_LEVEL})
option(FUSER_BUILD_PYTHON "Build the Python module" OFF)
option(FUSER_BUILD_TESTS "Configure the lit suite" OFF)
set(FUSER_PCH_DIR "" CACHE PATH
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
include(FuserCUDA)
include(FuserPrecompiledHeader)
include(AddFuser)

file(GLOB lists CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}
  include/fuser/*/CMakeLists.txt include/fuser/Conversion/*/CMakeLists.txt
  lib/*/CMakeLists.txt lib/Conversion/*/CMakeLists.txt tools/*/CMakeLists.txt
  python/native/CMakeLists.txt test/CMakeLists.txt docs/reference/CMakeLists.txt)
list(REMOVE_ITEM lists lib/Conversion/CMakeLists.txt)
foreach(list ${lists})
  cmake_path(GET list PARENT_PATH dir)
  add_subdirectory(${dir})
endforeach()

include(FuserPackage)
