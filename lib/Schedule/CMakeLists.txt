fuser_add_library(FuserSchedule
  SOURCES AutoSchedule.cpp Candidates.cpp Kernels.cpp NewStages.cpp Print.cpp
          Propagation.cpp Recomputation.cpp Results.cpp Schedule.cpp Segment.cpp
          SegmentPrices.cpp Segments.cpp SizeParser.cpp
          SplitReductions.cpp StandIns.cpp
          Transposing.cpp UpdateInPlace.cpp
          Cost/Instructions.cpp Cost/Model.cpp Cost/Sweep.cpp Cost/TypicalSizes.cpp
          Cost/Work.cpp
          Schedulers/Common.cpp Schedulers/Digits.cpp Schedulers/Fallback.cpp
          Schedulers/Inner.cpp Schedulers/InnerOuter.cpp
          Schedulers/InnerPersistent.cpp Schedulers/InnerReduction.cpp
          Schedulers/NamedLoops.cpp Schedulers/Ordered.cpp
          Schedulers/OrderedRows.cpp Schedulers/Outer.cpp
          Schedulers/Pointwise.cpp Schedulers/Product.cpp
          Schedulers/Invariant.cpp Schedulers/ProductLoops.cpp
          Schedulers/Products.cpp Schedulers/Records.cpp Schedulers/Rows.cpp Schedulers/Tiling.cpp
          Schedulers/Transpose.cpp Schedulers/Windows.cpp
  DEPENDS FuserScheduleIncGen
  LINK FuserAnalysis FuserTransforms MLIRPass)
