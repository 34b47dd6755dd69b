# Runs a compiled plan on a device. It needs neither the compiler nor a cache.
fuser_add_library(FuserExecution
  SOURCES Argument.cpp Call.cpp CallBinding.cpp Executor.cpp Overlap.cpp
          PlanEncoding.cpp PlanEvaluation.cpp Relocation.cpp Variant.cpp
  LINK FuserDevice FuserSupport)
