fuser_add_library(FuserConversionLinalgToFuser
  SOURCES Composites.cpp Domain.cpp Indices.cpp LinalgToFuser.cpp Nests.cpp Prepare.cpp
          Reads.cpp ScalarCode.cpp Scalars.cpp Scatters.cpp Searches.cpp
          Sorts.cpp StructuredOps.cpp TensorBuilder.cpp
          TensorOps.cpp Producers/ControlFlow.cpp Producers/Indexing.cpp Producers/Producers.cpp
          Producers/StableHLO.cpp Producers/StandIns.cpp Producers/TMTensor.cpp
          Producers/Windows.cpp
  DEPENDS FuserDialectIncGen LinalgToFuserPassIncGen
  LINK FuserAnalysis FuserBuilders
       MLIRAffineDialect MLIRArithUtils MLIRControlFlowDialect MLIRGPUDialect
       MLIRLinalgDialect MLIRPass MLIRSCFDialect MLIRTensorDialect MLIRTransforms)
