# One precompiled header of upstream MLIR, shared by every target and checkout.
#
# target_precompile_headers() would put it in the build folder. A precompiled
# header records its own path, so each checkout would get a different one and
# ccache would never hit. This one holds nothing of Fuser and lives in
# FUSER_PCH_DIR, under a name derived from all that it depends on.

# Makes `target` use the header, precompiled with the further flags given.
function(fuser_use_precompiled_header target)
  set(source ${PROJECT_SOURCE_DIR}/cmake/Precompiled.h)
  if(NOT FUSER_PCH_DIR OR NOT CMAKE_CXX_COMPILER_ID STREQUAL "Clang")
    # The sources then see the same declarations as in the build that is tested.
    target_compile_options(${target} PRIVATE
      "$<$<COMPILE_LANGUAGE:CXX>:SHELL:-include \"${source}\">")
    return()
  endif()

  string(TOUPPER "${CMAKE_BUILD_TYPE}" config)
  separate_arguments(flags NATIVE_COMMAND
    "${CMAKE_CXX_FLAGS} ${CMAKE_CXX_FLAGS_${config}}")
  list(APPEND flags -std=c++17 -fPIC -fvisibility-inlines-hidden ${ARGN})
  foreach(dir ${LLVM_INCLUDE_DIRS} ${MLIR_INCLUDE_DIRS})
    list(APPEND flags -isystem ${dir})
  endforeach()

  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${source})
  file(READ ${source} text)
  string(SHA1 key "${text};${flags};${CMAKE_CXX_COMPILER_VERSION}")
  set(header ${FUSER_PCH_DIR}/${key}.h)

  get_property(ready GLOBAL PROPERTY FUSER_PCH_${key})
  if(NOT ready)
    # Fails when the file is missing, or older than the system's headers.
    execute_process(
      COMMAND ${CMAKE_CXX_COMPILER} ${flags} -include-pch ${header}.pch
              -fsyntax-only -x c++ /dev/null
      RESULT_VARIABLE stale OUTPUT_QUIET ERROR_QUIET)
    if(stale)
      message(STATUS "Precompiling MLIR's headers")
      file(WRITE ${header} "${text}")
      execute_process(
        COMMAND ${CMAKE_CXX_COMPILER} ${flags} -fpch-instantiate-templates
                -Xclang -fno-pch-timestamp -x c++-header ${header}
                -o ${header}.pch
        WORKING_DIRECTORY ${FUSER_PCH_DIR} COMMAND_ERROR_IS_FATAL ANY)
    endif()
    set_property(GLOBAL PROPERTY FUSER_PCH_${key} ON)
  endif()

  target_compile_options(${target} PRIVATE
    "$<$<COMPILE_LANGUAGE:CXX>:SHELL:-include-pch \"${header}.pch\">")
endfunction()
