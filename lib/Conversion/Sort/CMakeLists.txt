fuser_add_library(FuserConversionSort
  SOURCES Counting.cpp KeyCodec.cpp LowerSort.cpp Network.cpp NetworkSort.cpp
          RadixSort.cpp Row.cpp Scan.cpp Scatter.cpp Selection.cpp
  DEPENDS FuserDialectIncGen FuserSortPassIncGen
  LINK FuserConversionCollectives MLIRPass)
