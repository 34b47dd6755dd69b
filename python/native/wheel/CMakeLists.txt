# The wheel's one native library. It holds the Python module, the programs, and
# the MLIR and LLVM that they share.

set(FUSER_MANYLINUX "" CACHE PATH
  "A conda prefix with an old glibc and libstdc++, for the wheel to link against")

set(module FuserPythonSelfContained)
fuser_add_python_module(${module} wheel EXCLUDE_FROM_ALL)
install(TARGETS ${module}
  DESTINATION fuser/_private COMPONENT python EXCLUDE_FROM_ALL)

# A program's objects join as they are, but with another name for `main`.
set(libraries FuserPythonObjects)
foreach(program fuser-opt fuser-run)
  string(MAKE_C_IDENTIFIER ${program} name)
  add_custom_command(OUTPUT ${name}.o
    COMMAND ${CMAKE_LINKER} -r -o ${name}.o $<TARGET_OBJECTS:${program}>
    COMMAND ${CMAKE_OBJCOPY} --redefine-sym main=${name}_main ${name}.o
    DEPENDS $<TARGET_OBJECTS:${program}>
    COMMAND_EXPAND_LISTS)
  target_sources(${module} PRIVATE ${name}.o)
  list(APPEND libraries ${program})
endforeach()
fuser_link_statically(${module} ${libraries})

if(NOT FUSER_MANYLINUX)
  find_package(LibArchive REQUIRED)
  target_link_libraries(${module} PRIVATE LibArchive::LibArchive ${CMAKE_DL_LIBS})
  return()
endif()

# fuser-run reads no archive that is encrypted, or compressed with bzip2 or LZMA.
# So the wheel leaves out the libraries that libarchive would call for those.
target_link_libraries(${module} PRIVATE
  -l:libarchive.a ${FUSER_STATIC_ZSTD} ${FUSER_STATIC_ZLIB})
foreach(function arc4random_buf
    BZ2_bzDecompress BZ2_bzDecompressEnd BZ2_bzDecompressInit
    lzma_alone_decoder lzma_code lzma_end lzma_stream_decoder
    nettle_aes128_encrypt nettle_aes128_set_encrypt_key
    nettle_aes192_encrypt nettle_aes192_set_encrypt_key
    nettle_aes256_encrypt nettle_aes256_set_encrypt_key
    nettle_hmac_sha1_digest nettle_hmac_sha1_set_key nettle_hmac_sha1_update
    nettle_pbkdf2_hmac_sha1)
  target_link_options(${module} PRIVATE LINKER:--defsym=${function}=fuserLeftOut)
endforeach()

# The link binds each symbol to a version that the old libraries have, so
# nothing is compiled again. The few newer parts of libstdc++ come from the
# compiler's archive.
set(sysroot ${FUSER_MANYLINUX}/x86_64-conda-linux-gnu/sysroot)
target_sources(${module} PRIVATE OldGlibc.c)
target_link_options(${module} PRIVATE -nodefaultlibs)
target_link_libraries(${module} PRIVATE
  ${FUSER_MANYLINUX}/lib/libstdc++.so.6 -l:libstdc++.a -lgcc_s -lgcc
  ${sysroot}/lib64/libm.so.6 ${sysroot}/lib64/libdl.so.2
  ${sysroot}/lib64/libpthread.so.0 ${sysroot}/lib64/libc.so.6
  ${sysroot}/usr/lib64/libc_nonshared.a ${sysroot}/lib64/ld-linux-x86-64.so.2)
set_target_properties(${module} PROPERTIES SKIP_BUILD_RPATH ON)
