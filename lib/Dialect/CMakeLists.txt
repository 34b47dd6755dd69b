fuser_add_library(FuserDialect
  SOURCES Combiners.cpp Dialect.cpp ElementOps.cpp Heuristics.cpp
          IndexOps.cpp Interfaces.cpp KernelOps.cpp KnownAttributes.cpp
          LaneBuilder.cpp OpSupport.cpp Ops.cpp OrderOps.cpp PieceOps.cpp
          ReductionOps.cpp RowOps.cpp ScheduleOps.cpp ShapeOps.cpp
          ShiftOps.cpp SizeOps.cpp SearchOps.cpp SoftmaxOps.cpp ForeignOps.cpp
  DEPENDS FuserDialectIncGen
  LINK FuserSupport MLIRArithDialect MLIRFunctionInterfaces MLIRIR
       MLIRMathDialect MLIRVectorDialect MLIRViewLikeInterface)
