fuser_add_library(FuserTransformOps
  SOURCES ScheduleOps.cpp Upstream.cpp
  DEPENDS FuserTransformOpsIncGen
  LINK FuserSchedule MLIRArithTransforms MLIRArithValueBoundsOpInterfaceImpl
       MLIRControlFlowTransforms MLIRLinalgTransformOps MLIRSCFTransformOps
       MLIRTensorInferTypeOpInterfaceImpl MLIRTensorTransformOps
       MLIRTransformDebugExtension MLIRTransformDialect
       MLIRTransformDialectTransforms MLIRTransformLoopExtension)
