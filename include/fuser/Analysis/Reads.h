// Follows an element back to the elements that it is computed from.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_ANALYSIS_READS_H
#define FUSER_ANALYSIS_READS_H

#include "fuser/Dialect/FuserInterfaces.h"

namespace mlir::fuser {

/// Returns the op that computes a tensor, looking into a stage, or null if none
/// does.
TensorOpInterface getProducer(Value tensor);
/// Returns whether an element of the op's results depends on a whole axis.
bool isCollective(TensorOpInterface op);
/// Returns the axes of the op's domain that its results have.
SmallVector<int64_t> getKeptAxes(TensorOpInterface op);
/// Returns the other axes of that domain.
SmallVector<int64_t> getReducedAxes(TensorOpInterface op);

bool isTensor(Value value);

/// Returns the point of the op's domain for an element of its results. Each
/// axis that the element depends on as a whole gets a new variable.
SmallVector<Expr> getPointOf(TensorOpInterface op, ArrayRef<Expr> result,
                             const Sizes &sizes);

/// Visits, once each, the elements that `point` of the op's domain reads.
/// Where `visit` returns true it goes on to what that element reads.
void walkReads(TensorOpInterface op, ArrayRef<Expr> point, const Sizes &sizes,
               function_ref<bool(Value tensor, ArrayRef<Expr> index)> visit);

/// Creates a variable for each axis of `extents`.
SmallVector<Expr> createVariables(ArrayRef<Expr> extents);

} // namespace mlir::fuser

#endif // FUSER_ANALYSIS_READS_H
