fuser_add_library(FuserOutline
  SOURCES BufferizeCalls.cpp ClaimOps.cpp Extents.cpp LowerForeignCalls.cpp
          NestedModules.cpp Outline.cpp
  DEPENDS FuserOutlinePassIncGen
  LINK FuserAnalysis FuserDialect MLIRBufferizationDialect
       MLIRControlFlowDialect MLIRFuncDialect MLIRMemRefDialect MLIRPass
       MLIRTensorDialect MLIRTransformUtils)
