fuser_add_library(FuserExport
  SOURCES AddFallback.cpp Conditions.cpp LowerHost.cpp
  DEPENDS FuserExportPassIncGen
  LINK FuserDialect MLIRArithDialect MLIRControlFlowDialect MLIRFuncDialect
       MLIRGPUDialect MLIRLLVMDialect MLIRMathDialect MLIRMemRefDialect
       MLIRPass MLIRSCFDialect MLIRTransforms)
