fuser_add_library(FuserToGPU
  SOURCES Buffers.cpp FuserToGPU.cpp Overlay.cpp
  DEPENDS FuserToGPUPassIncGen
  LINK FuserDialect MLIRGPUDialect MLIRNVVMDialect MLIRTransformUtils)
