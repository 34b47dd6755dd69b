fuser_add_library(FuserGPUToNVVM
  SOURCES ExpandMath.cpp Float8.cpp FloatMath.cpp GPUToNVVM.cpp IntegerMath.cpp
          PackedBytes.cpp PackedMath.cpp
  DEPENDS FuserGPUToNVVMPassIncGen
  LINK FuserDialect MLIRArithToLLVM MLIRControlFlowToLLVM
       MLIRGPUToNVVMTransforms MLIRMathToLLVM MLIRSCFToControlFlow MLIRUBToLLVM
       MLIRVectorToLLVM)
