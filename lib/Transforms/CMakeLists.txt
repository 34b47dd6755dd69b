fuser_add_library(FuserTransforms
  SOURCES Axes.cpp CanonicalizeSizes.cpp CatPieces.cpp HoistRowMoves.cpp
          LegalizeTopk.cpp NarrowTopk.cpp Normalize.cpp
          OnlineSoftmax.cpp ReduceStrength.cpp RelaxPrecision.cpp
          SimplifyReductions.cpp SizeChecks.cpp SplitCat.cpp
  DEPENDS FuserTransformsIncGen
  LINK FuserAnalysis FuserBuilders
       MLIRGPUDialect MLIRPass MLIRSCFDialect MLIRTransforms)
