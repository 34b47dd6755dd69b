fuser_add_library(FuserConversionReductions
  SOURCES GridLevel.cpp LowerReductions.cpp ThreadLevels.cpp
  DEPENDS FuserDialectIncGen FuserReductionsPassIncGen
  LINK FuserConversionCollectives MLIRPass)
