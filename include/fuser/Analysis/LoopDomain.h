// Maps between a stage's loops and its op's domain.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_ANALYSIS_LOOPDOMAIN_H
#define FUSER_ANALYSIS_LOOPDOMAIN_H

#include "fuser/Dialect/FuserScheduleOps.h"

namespace mlir::fuser {

/// The transforms of one stage, read as functions on indices.
class LoopDomain {
public:
  struct Loop {
    /// Null where the stage has only its default domain.
    Value iter;
    Expr extent;
    ParallelType type;
    IterKind kind;
  };

  /// One iteration of the loops.
  struct Point {
    /// The index in the op's domain.
    SmallVector<Expr> domain;
    /// The index in the stage's results.
    SmallVector<Expr> result;
    /// Where these hold, the results have this element.
    SmallVector<Bound> bounds;
    /// Where these hold too, the iteration adds to a reduction.
    SmallVector<Bound> reductionBounds;
  };

  LoopDomain(StageOp stage, const Sizes &sizes);

  ArrayRef<Loop> getLoops() const { return loops; }
  Expr getExtent(Value iter) const { return extents.lookup(iter); }

  /// The point at the given value of each loop, which may be past its extent.
  Point getPoint(ArrayRef<Expr> loopIndices) const;
  /// The value of each loop that computes an element of the results; null for
  /// the loops that reduce.
  SmallVector<Expr> getLoopIndices(ArrayRef<Expr> result) const;

private:
  Expr getShift(AlignOp align, Expr row) const;

  mutable StageOp stage;
  SmallVector<IterKind> kinds;
  SmallVector<Loop> loops;
  DenseMap<Value, Expr> extents;
};

} // namespace mlir::fuser

#endif // FUSER_ANALYSIS_LOOPDOMAIN_H
