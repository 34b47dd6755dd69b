fuser_add_library(FuserConversionSort
  SOURCES KeyCodec.cpp LowerSort.cpp Network.cpp RadixSort.cpp Row.cpp Scan.cpp
          Scatter.cpp Selection.cpp
  DEPENDS FuserDialectIncGen FuserSortPassIncGen
  LINK FuserConversionCollectives MLIRPass)
