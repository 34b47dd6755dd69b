fuser_add_library(FuserToGPU
  SOURCES Buffers.cpp FuserToGPU.cpp
  DEPENDS FuserToGPUPassIncGen
  LINK FuserDialect MLIRGPUDialect MLIRNVVMDialect MLIRTransformUtils)
