fuser_add_library(FuserConversionLinalgToFuser
  SOURCES Composites.cpp ControlFlow.cpp Domain.cpp Indices.cpp LinalgToFuser.cpp Nests.cpp
          Prepare.cpp ProducerDialects.cpp Reads.cpp ScalarCode.cpp Scatters.cpp Sorts.cpp
          StableHLO.cpp StructuredOps.cpp TensorBuilder.cpp TensorOps.cpp TMTensor.cpp
  DEPENDS FuserDialectIncGen LinalgToFuserPassIncGen
  LINK FuserAnalysis MLIRAffineDialect MLIRArithUtils MLIRControlFlowDialect MLIRGPUDialect
       MLIRLinalgDialect MLIRPass MLIRSCFDialect MLIRTensorDialect MLIRTransforms)
