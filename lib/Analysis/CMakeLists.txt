fuser_add_library(FuserAnalysis
  SOURCES Bucket.cpp Legality.cpp LoopDomain.cpp LoopNest.cpp Peeling.cpp
          Products.cpp Reads.cpp Rows.cpp SizeAnalysis.cpp SizeMaterializer.cpp
          Storage.cpp Updates.cpp
  LINK FuserDialect MLIRFuncDialect)
