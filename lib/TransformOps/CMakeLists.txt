fuser_add_library(FuserTransformOps
  SOURCES ScheduleOps.cpp
  DEPENDS FuserTransformOpsIncGen
  LINK FuserSchedule MLIRTransformDialect MLIRTransformDialectTransforms)
