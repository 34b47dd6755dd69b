# Built on request only. It compiles the readers again, with instrumentation.
find_package(ZLIB REQUIRED)
set(tool ${PROJECT_SOURCE_DIR}/tools/fuser-run)
set(runtime ${PROJECT_SOURCE_DIR}/lib/Runtime)
add_executable(fuser-fuzz-readers EXCLUDE_FROM_ALL
  Inputs/fuzz-readers.cpp
  ${tool}/HostTensor.cpp ${tool}/Inputs.cpp ${tool}/Npy.cpp ${tool}/Npz.cpp
  ${tool}/Safetensors.cpp ${runtime}/Argument.cpp ${runtime}/PlanEncoding.cpp)
target_include_directories(fuser-fuzz-readers PRIVATE ${tool} ${runtime})
set(sanitizers -fsanitize=fuzzer,address,undefined -fno-sanitize=vptr,function
  -fno-sanitize-recover=all)
target_compile_options(fuser-fuzz-readers PRIVATE ${sanitizers})
target_link_options(fuser-fuzz-readers PRIVATE ${sanitizers})
target_link_libraries(fuser-fuzz-readers PRIVATE FuserDevice ZLIB::ZLIB)
