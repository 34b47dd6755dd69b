find_package(GTest REQUIRED)

fuser_add_tool(fuser-unit-tests
  SOURCES BucketTest.cpp ExprTest.cpp LoopNestTest.cpp
  LINK FuserAnalysis GTest::gtest_main MLIRParser)
