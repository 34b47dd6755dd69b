fuser_add_library(FuserExternalModels
  SOURCES Inlining.cpp
  LINK FuserDialect MLIRTransformUtils)
