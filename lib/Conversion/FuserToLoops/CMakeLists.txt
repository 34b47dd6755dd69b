fuser_add_library(FuserToLoops
  SOURCES Accesses.cpp AsyncCopies.cpp Barriers.cpp Elements.cpp Faults.cpp
          Indexed.cpp Indexer.cpp KernelEmitter.cpp LowerToLoops.cpp Ordered.cpp
          Pieces.cpp Prefetches.cpp Reductions.cpp TensorCores.cpp
  DEPENDS FuserToLoopsIncGen
  LINK FuserAnalysis MLIRControlFlowDialect MLIRGPUDialect MLIRMemRefDialect MLIRNVVMDialect MLIRPass
       MLIRSCFDialect MLIRVectorDialect)
