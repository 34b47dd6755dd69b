# The files in Passes/ see only the IR. The others are --fuser-build-loops.
fuser_add_library(FuserToLoops
  SOURCES Accesses.cpp BuildLoops.cpp Elements.cpp Indexed.cpp Indexer.cpp
          KernelEmitter.cpp Ordered.cpp Pieces.cpp Prefetches.cpp
          Reductions.cpp Rounds.cpp TensorCores.cpp Turns.cpp
          KernelPlans.cpp
          Passes/AsyncCopies.cpp Passes/Barriers.cpp Passes/Faults.cpp
          Passes/Pipeline.cpp Passes/Predicates.cpp Passes/Quotients.cpp
          Passes/ReuseBuffers.cpp Passes/Vectors.cpp
  DEPENDS FuserToLoopsIncGen
  LINK FuserAnalysis MLIRControlFlowDialect MLIRGPUDialect MLIRMemRefDialect
       MLIRNVVMDialect MLIRPass MLIRSCFDialect MLIRTransformUtils
       MLIRVectorDialect)
