fuser_add_library(FuserDevice
  SOURCES CudaDevice.cpp CudaDriver.cpp CudaKernels.cpp Error.cpp TicketPool.cpp
  LINK ${CMAKE_DL_LIBS}
  LLVM_COMPONENTS Support
)
