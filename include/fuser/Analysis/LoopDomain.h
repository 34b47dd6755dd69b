// Maps between a stage's loops and its op's domain.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_ANALYSIS_LOOPDOMAIN_H
#define FUSER_ANALYSIS_LOOPDOMAIN_H

#include "fuser/Dialect/FuserScheduleOps.h"

namespace mlir::fuser {

/// Interprets the splits and merges of one stage as functions on indices.
class LoopDomain {
public:
  struct Loop {
    /// This is null if the stage has no `domain` region.
    Value iter;
    Expr extent;
    ParallelType type;
    IterKind kind;
  };

  /// A point describes one iteration of the loops.
  struct Point {
    /// This is the index in the op's domain.
    SmallVector<Expr> domain;
    /// This is the index in the stage's results.
    SmallVector<Expr> result;
    /// Where these hold, the results have this element.
    SmallVector<Bound> bounds;
    /// Where these hold too, the iteration adds to a reduction.
    SmallVector<Bound> reductionBounds;
  };

  LoopDomain(StageOp stage, const Sizes &sizes);

  ArrayRef<Loop> getLoops() const { return loops; }
  Expr getExtent(Value iter) const { return extents.lookup(iter); }

  /// Returns the point at the given value of each loop, which may be past its
  /// extent.
  Point getPoint(ArrayRef<Expr> loopIndices) const {
    return getPoint(loopIndices, nullptr);
  }
  /// Returns the value of each loop in the iteration that computes an element
  /// of the results. The entries for loops that reduce are null.
  SmallVector<Expr> getLoopIndices(ArrayRef<Expr> result) const;

  // A vectorized row of odd length is a run of whole vectors and a few more
  // elements: at its end and, if `align` shifts it, at its start. Lowering may
  // *peel* it, and visit the two kinds separately.

  /// Returns the loops that walk along such a row. There are none if the row is
  /// transformed by anything but splits.
  ArrayRef<unsigned> getPeelableLoops() const { return peelable; }
  /// Works like `getPoint`, but a vector is in bounds only if all of its lanes
  /// are.
  Point getWholeVector(ArrayRef<Expr> loopIndices) const;
  /// Returns the elements at the row's ends that one thread handles. Among the
  /// row's loops, only the indices of those bound to coordinates are read.
  SmallVector<Point, 1> getEnds(ArrayRef<Expr> loopIndices) const;

private:
  /// Computes the position in the peeled row from the position in the loops and
  /// the row's shift.
  using Placement = function_ref<Expr(Expr index, Expr shift)>;

  void findPeelableLoops();
  Point getPoint(ArrayRef<Expr> loopIndices, Placement place) const;
  Expr getShift(AlignOp align, Expr row) const;

  mutable StageOp stage;
  SmallVector<IterKind> kinds;
  SmallVector<Loop> loops;
  DenseMap<Value, Expr> extents;
  /// These are the row before `align` shifts it, and the axis that is cut into
  /// vectors.
  Value peeled, shifted;
  SmallVector<unsigned> peelable;
};

} // namespace mlir::fuser

#endif // FUSER_ANALYSIS_LOOPDOMAIN_H
