fuser_add_library(FuserSchedule
  SOURCES AutoSchedule.cpp NewStages.cpp Print.cpp Propagation.cpp Schedule.cpp
          Recomputation.cpp Results.cpp Segment.cpp Segments.cpp SizeParser.cpp
          SplitReductions.cpp StandIns.cpp UpdateInPlace.cpp
          Schedulers/Digits.cpp Schedulers/NamedLoops.cpp Schedulers/Tiling.cpp
          Schedulers/Common.cpp Schedulers/Fallback.cpp Schedulers/Inner.cpp
          Schedulers/InnerOuter.cpp Schedulers/InnerPersistent.cpp
          Schedulers/InnerReduction.cpp Schedulers/Ordered.cpp
          Schedulers/OrderedRows.cpp Schedulers/Outer.cpp
          Schedulers/Pointwise.cpp Schedulers/Rows.cpp Schedulers/Transpose.cpp
          Schedulers/Product.cpp Schedulers/Products.cpp Schedulers/Windows.cpp
  DEPENDS FuserScheduleIncGen
  LINK FuserAnalysis FuserTransforms MLIRPass)
