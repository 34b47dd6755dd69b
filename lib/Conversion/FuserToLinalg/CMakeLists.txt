fuser_add_library(FuserConversionFuserToLinalg
  SOURCES FuserToLinalg.cpp LinalgBuilder.cpp OrderedOps.cpp
  DEPENDS FuserDialectIncGen FuserToLinalgPassIncGen
  LINK FuserDialect MLIRControlFlowDialect MLIRLinalgDialect MLIRPass MLIRSCFDialect
       MLIRTensorDialect MLIRVectorDialect)
