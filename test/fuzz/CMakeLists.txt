# The libFuzzer programs, which are built on request only.
find_package(LibArchive REQUIRED)

# This one compiles the readers again, with instrumentation.
set(tool ${PROJECT_SOURCE_DIR}/programs/fuser-run)
set(runtime ${PROJECT_SOURCE_DIR}/lib/Runtime)
add_executable(fuser-fuzz-readers EXCLUDE_FROM_ALL
  Inputs/fuzz-readers.cpp
  ${tool}/HostTensor.cpp ${tool}/Inputs.cpp ${tool}/Npy.cpp ${tool}/Npz.cpp
  ${tool}/Safetensors.cpp ${runtime}/Cache/BuildId.cpp
  ${runtime}/Cache/DiskCache.cpp ${runtime}/Execution/Argument.cpp
  ${runtime}/Execution/PlanEncoding.cpp)
target_include_directories(fuser-fuzz-readers PRIVATE ${tool} ${runtime}/Execution)
set(sanitizers -fsanitize=fuzzer,address,undefined -fno-sanitize=vptr,function
  -fno-sanitize-recover=all)
target_compile_options(fuser-fuzz-readers PRIVATE ${sanitizers})
target_link_options(fuser-fuzz-readers PRIVATE ${sanitizers})
target_link_libraries(fuser-fuzz-readers PRIVATE FuserDevice LibArchive::LibArchive)

# This one takes the compiler as it is built, so it belongs in build-sanitize.
fuser_add_tool(fuser-fuzz-ir SOURCES Inputs/fuzz-ir.cpp LINK FuserCompiler)
set_target_properties(fuser-fuzz-ir PROPERTIES EXCLUDE_FROM_ALL ON)
target_link_options(fuser-fuzz-ir PRIVATE -fsanitize=fuzzer)
