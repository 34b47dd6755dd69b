fuser_add_library(FuserToLoops
  SOURCES Accesses.cpp AsyncCopies.cpp Barriers.cpp Elements.cpp Indexer.cpp
          KernelEmitter.cpp LowerToLoops.cpp Ordered.cpp Reductions.cpp
  DEPENDS FuserToLoopsIncGen
  LINK FuserAnalysis MLIRGPUDialect MLIRMemRefDialect MLIRNVVMDialect MLIRPass
       MLIRSCFDialect MLIRVectorDialect)
