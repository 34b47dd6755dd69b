add_library(fuser-test-gpu-runtime MODULE Inputs/simulated-runtime.cpp)
fuser_set_compile_options(fuser-test-gpu-runtime)
target_link_libraries(fuser-test-gpu-runtime PRIVATE FuserSimulator)
