fuser_add_library(FuserConversionLinalgToFuser
  SOURCES LinalgToFuser.cpp StructuredOps.cpp TensorBuilder.cpp
  DEPENDS FuserDialectIncGen LinalgToFuserPassIncGen
  LINK FuserDialect MLIRArithUtils MLIRControlFlowDialect MLIRLinalgDialect MLIRPass
       MLIRTensorDialect)
