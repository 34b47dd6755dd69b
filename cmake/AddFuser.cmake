# The functions that declare Fuser's libraries and programs.

# Gives `target` the project's warnings and code generation flags. As in LLVM,
# C++ exceptions are off, unless EXCEPTIONS is given.
function(fuser_set_compile_options target)
  cmake_parse_arguments(ARG "EXCEPTIONS" "" "" ${ARGN})
  set(language "")
  if(NOT ARG_EXCEPTIONS)
    list(APPEND language -fno-exceptions)
    if(NOT LLVM_ENABLE_RTTI)
      list(APPEND language -fno-rtti)
    endif()
  endif()
  target_compile_options(${target} PRIVATE
    -Wall -Wextra -Wno-unused-parameter -Wno-missing-field-initializers
    -ffunction-sections -fdata-sections
    "$<$<COMPILE_LANGUAGE:CXX>:${language}>")
  fuser_use_precompiled_header(${target} ${language})
endfunction()

# Links `target` to Fuser's libraries, MLIR's and LLVM's. Where upstream is
# built as libMLIR.so and libLLVM.so, those stand in for their parts.
function(fuser_link_libraries target)
  cmake_parse_arguments(ARG "" "" "LINK;LLVM_COMPONENTS" ${ARGN})
  set(libraries "")
  foreach(library ${ARG_LINK})
    if(NOT TARGET MLIR OR NOT library MATCHES "^MLIR")
      list(APPEND libraries ${library})
    elseif(library MATCHES "^MLIRCAPI")
      # The C API is not in libMLIR.so, and its target would bring in a second,
      # static copy of what is.
      list(APPEND libraries $<TARGET_FILE:${library}>)
    endif()
  endforeach()
  if(TARGET MLIR)
    list(APPEND libraries MLIR)
  endif()
  if(LLVM_LINK_LLVM_DYLIB)
    list(APPEND libraries LLVM)
  else()
    llvm_map_components_to_libnames(components Support ${ARG_LLVM_COMPONENTS})
    list(APPEND libraries ${components})
  endif()
  target_link_libraries(${target} PUBLIC ${libraries})
endfunction()

# fuser_add_library(<name> SOURCES <file>... [DEPENDS <tablegen target>...]
#                   [LINK <library>...] [LLVM_COMPONENTS <component>...])
function(fuser_add_library name)
  cmake_parse_arguments(ARG "" "" "SOURCES;DEPENDS;LINK;LLVM_COMPONENTS" ${ARGN})
  add_library(${name} STATIC ${ARG_SOURCES})
  add_library(Fuser::${name} ALIAS ${name})
  if(ARG_DEPENDS)
    add_dependencies(${name} ${ARG_DEPENDS})
  endif()
  target_compile_features(${name} PUBLIC cxx_std_17)
  target_include_directories(${name} INTERFACE
    $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
    $<BUILD_INTERFACE:${PROJECT_BINARY_DIR}/include>
    $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
  fuser_set_compile_options(${name})
  fuser_link_libraries(${name}
    LINK ${ARG_LINK} LLVM_COMPONENTS ${ARG_LLVM_COMPONENTS})
  install(TARGETS ${name} EXPORT Fuser)
endfunction()

# fuser_add_tool(<name> SOURCES <file>... [LINK <library>...]
#                [LLVM_COMPONENTS <component>...])
function(fuser_add_tool name)
  cmake_parse_arguments(ARG "" "" "SOURCES;LINK;LLVM_COMPONENTS" ${ARGN})
  add_executable(${name} ${ARG_SOURCES})
  # As a position-independent executable it could not share the libraries'
  # precompiled header.
  set_target_properties(${name} PROPERTIES POSITION_INDEPENDENT_CODE OFF)
  target_compile_options(${name} PRIVATE -fPIC)
  fuser_set_compile_options(${name})
  fuser_link_libraries(${name}
    LINK ${ARG_LINK} LLVM_COMPONENTS ${ARG_LLVM_COMPONENTS})
  if(CMAKE_CURRENT_SOURCE_DIR STREQUAL "${PROJECT_SOURCE_DIR}/programs/${name}")
    install(TARGETS ${name})
  endif()
endfunction()

# Sets `result` to the paths of the libraries of Fuser that the given targets
# need. Unlike the libraries' targets, these bring no MLIR with them.
function(fuser_get_archives result)
  set(pending ${ARGN})
  set(own "")
  while(pending)
    list(POP_FRONT pending user)
    get_property(needed TARGET ${user} PROPERTY LINK_LIBRARIES)
    foreach(library ${needed})
      if(library MATCHES "^Fuser" AND NOT "$<TARGET_FILE:${library}>" IN_LIST own)
        list(APPEND own $<TARGET_FILE:${library}>)
        list(APPEND pending ${library})
      endif()
    endforeach()
  endwhile()
  set(${result} ${own} PARENT_SCOPE)
endfunction()

# Links `target` to the libraries of Fuser that the given targets need, and to
# static MLIR and LLVM.
#
# The archives are named by path, because a distribution's static MLIR targets
# depend on libLLVM.so. The linker takes from them only what is referenced.
function(fuser_link_statically target)
  fuser_get_archives(own ${ARGN})
  add_dependencies(${target} ${ARGN})
  file(GLOB upstream
    ${LLVM_LIBRARY_DIR}/libLLVM*.a ${MLIR_INSTALL_PREFIX}/lib/libMLIR*.a)
  find_library(FUSER_STATIC_ZLIB libz.a REQUIRED)
  find_library(FUSER_STATIC_ZSTD libzstd.a REQUIRED)
  target_link_libraries(${target} PRIVATE
    -Wl,--start-group ${own} ${upstream} -Wl,--end-group
    ${FUSER_STATIC_ZSTD} ${FUSER_STATIC_ZLIB})
  target_link_options(${target} PRIVATE LINKER:--strip-all)
endfunction()

# Writes a TableGen file that includes each of Fuser's that matches `pattern`,
# and makes it the input of mlir_tablegen().
function(fuser_include_all file pattern)
  file(GLOB_RECURSE definitions CONFIGURE_DEPENDS
    ${PROJECT_SOURCE_DIR}/include/fuser/${pattern})
  list(TRANSFORM definitions REPLACE ".+" "include \"\\0\"\n")
  string(JOIN "" text ${definitions})
  file(CONFIGURE OUTPUT ${file} CONTENT "${text}")
  set(LLVM_TARGET_DEFINITIONS ${CMAKE_CURRENT_BINARY_DIR}/${file} PARENT_SCOPE)
endfunction()
