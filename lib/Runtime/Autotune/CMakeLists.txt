# Compiles, checks and measures candidates for the schedulers' parameters.
fuser_add_library(FuserAutotune
  SOURCES Autotune.cpp TestBench.cpp
  LINK FuserRuntime)
