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
  Point getPoint(ArrayRef<Expr> loopIndices) const {
    return getPoint(loopIndices, nullptr);
  }
  /// The value of each loop that computes an element of the results; null for
  /// the loops that reduce.
  SmallVector<Expr> getLoopIndices(ArrayRef<Expr> result) const;

  // A vectorized row of odd length is a run of whole vectors and a few more
  // elements: at its end and, if `align` shifts it, at its start. Lowering may
  // *peel* it, and visit the two kinds separately.

  /// The loops that walk along such a row, if it is only split; else none.
  ArrayRef<unsigned> getPeelableLoops() const { return peelable; }
  /// As `getPoint`, but a vector is in bounds only if all of its lanes are.
  Point getWholeVector(ArrayRef<Expr> loopIndices) const;
  /// The elements at the row's ends that fall to one thread. Of the indices of
  /// the row's loops, only the coordinates matter.
  SmallVector<Point, 1> getEnds(ArrayRef<Expr> loopIndices) const;

private:
  /// Gives the position in the peeled row, from the one in the loops
  /// and the shift.
  using Placement = function_ref<Expr(Expr index, Expr shift)>;

  void findPeelableLoops();
  Point getPoint(ArrayRef<Expr> loopIndices, Placement place) const;
  Expr getShift(AlignOp align, Expr row) const;

  mutable StageOp stage;
  SmallVector<IterKind> kinds;
  SmallVector<Loop> loops;
  DenseMap<Value, Expr> extents;
  /// The row, before any shift, and the axis that is cut into vectors.
  Value peeled, shifted;
  SmallVector<unsigned> peelable;
};

} // namespace mlir::fuser

#endif // FUSER_ANALYSIS_LOOPDOMAIN_H
