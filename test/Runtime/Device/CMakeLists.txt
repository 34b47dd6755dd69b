set(FUSER_PCH_DIR "")

fuser_add_tool(fuser-test-device SOURCES Inputs/UseDevice.cpp LINK FuserDevice)

add_library(FuserFakeDriver MODULE Inputs/FakeDriver.cpp)
target_include_directories(FuserFakeDriver PRIVATE
  ${PROJECT_SOURCE_DIR}/lib/Runtime/Device)
target_compile_definitions(FuserFakeDriver PRIVATE
  LLVM_DISABLE_ABI_BREAKING_CHECKS_ENFORCING)
target_compile_features(FuserFakeDriver PRIVATE cxx_std_17)
set_target_properties(FuserFakeDriver PROPERTIES
  OUTPUT_NAME cuda SUFFIX .so.1 LIBRARY_OUTPUT_DIRECTORY fake)
add_dependencies(fuser-test-device FuserFakeDriver)
