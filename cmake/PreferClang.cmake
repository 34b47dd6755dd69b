# Picks Clang 22 and lld where they are installed, unless a compiler has been
# chosen. Debian's MLIR was built with them, and they build Fuser much sooner.

# pip's build sets CXX to the compiler that built Python, which is no choice.
if(DEFINED CMAKE_CXX_COMPILER OR DEFINED CMAKE_TOOLCHAIN_FILE
   OR (DEFINED ENV{CXX} AND NOT SKBUILD))
  return()
endif()

find_program(FUSER_CLANG clang-22)
find_program(FUSER_CLANGXX clang++-22)
find_program(FUSER_LLD ld.lld-22)
if(FUSER_CLANG AND FUSER_CLANGXX)
  set(CMAKE_C_COMPILER ${FUSER_CLANG} CACHE FILEPATH "C compiler")
  set(CMAKE_CXX_COMPILER ${FUSER_CLANGXX} CACHE FILEPATH "C++ compiler")
  if(FUSER_LLD)
    foreach(kind EXE SHARED MODULE)
      set(CMAKE_${kind}_LINKER_FLAGS_INIT -fuse-ld=lld)
    endforeach()
  endif()
endif()
