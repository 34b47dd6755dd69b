fuser_add_tool(fuser-test-simulate
  SOURCES Inputs/simulate.cpp
  LINK FuserSimulator
  LLVM_COMPONENTS BitWriter IRReader
)
