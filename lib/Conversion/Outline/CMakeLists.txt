fuser_add_library(FuserOutline
  SOURCES BufferizeCalls.cpp ClaimOps.cpp Extents.cpp NestedModules.cpp
          Outline.cpp
  DEPENDS FuserOutlinePassIncGen
  LINK FuserAnalysis FuserDialect MLIRBufferizationDialect
       MLIRControlFlowDialect MLIRFuncDialect MLIRMemRefDialect MLIRPass
       MLIRTensorDialect MLIRTransformUtils)
