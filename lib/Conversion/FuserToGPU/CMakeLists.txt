fuser_add_library(FuserToGPU
  SOURCES Buffers.cpp FuserToGPU.cpp LaunchGraph.cpp Overlay.cpp Problem.cpp
          ShareLaunches.cpp
  DEPENDS FuserToGPUPassIncGen
  LINK FuserDialect MLIRControlFlowDialect MLIRFuncDialect MLIRGPUDialect
       MLIRMemRefDialect MLIRNVVMDialect MLIRSCFDialect MLIRTransformUtils)
