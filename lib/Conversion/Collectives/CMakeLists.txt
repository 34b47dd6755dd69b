fuser_add_library(FuserConversionCollectives
  SOURCES Buffer.cpp Cluster.cpp DeviceBuilder.cpp Lowering.cpp Team.cpp
  DEPENDS FuserDialectIncGen
  LINK FuserDialect MLIRGPUDialect MLIRLLVMDialect MLIRNVVMDialect MLIRSCFDialect
       MLIRVectorDialect)
