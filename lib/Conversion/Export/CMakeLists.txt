fuser_add_library(FuserExport
  SOURCES AddFallback.cpp AsyncForm.cpp Barriers.cpp Conditions.cpp Constants.cpp
          CutBarriers.cpp Frames.cpp LowerHost.cpp SpreadRows.cpp
  DEPENDS FuserExportPassIncGen
  LINK FuserConversionCollectives FuserSchedule MLIRArithDialect
       MLIRControlFlowDialect MLIRFuncDialect MLIRGPUDialect MLIRLLVMDialect
       MLIRMathDialect MLIRMemRefDialect MLIRPass MLIRSCFDialect MLIRTransforms)
