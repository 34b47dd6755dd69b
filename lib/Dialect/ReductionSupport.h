// What the reductions share.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_LIB_DIALECT_REDUCTIONSUPPORT_H
#define FUSER_LIB_DIALECT_REDUCTIONSUPPORT_H

#include "OpSupport.h"

namespace mlir::fuser {

using States = SmallVector<Value>;

/// The inputs must have one shape, and the results that shape without `axes`.
LogicalResult verifyReducedShapes(Operation *op, ValueRange inputs,
                                  ArrayRef<int64_t> axes);
/// The same, and each input must have the element type of its result.
LogicalResult verifyReduction(Operation *op, ValueRange inputs,
                              ArrayRef<int64_t> axes);
SmallVector<IterKind> getKinds(Value input, ArrayRef<int64_t> axes);
SmallVector<Type> getMergedTypes(ValueRange partials, ArrayRef<int64_t> axes);

/// Applies `Op` with flags that say how much it may round.
template <typename Op, typename... Values>
Value applyWith(LaneBuilder &b, arith::FastMathFlags flags, Values... values) {
  Value result = b.apply<Op>(values...);
  result.getDefiningOp<Op>().setFastmath(flags);
  return result;
}

/// A product that may be fused into the sum that reads it.
Value multiplyLoosely(LaneBuilder &b, Value lhs, Value rhs);
/// Combines items that are states already.
States combineStates(ReductionOpInterface op, LaneBuilder &b,
                     ArrayRef<Item> items, IntegerType countType);
/// Combines one value of each valid item with a built-in combiner.
Value combineValues(LaneBuilder &b, ArrayRef<Item> items, Combiner kind,
                    Type type, function_ref<Value(const Item &)> lift);

} // namespace mlir::fuser

#endif // FUSER_LIB_DIALECT_REDUCTIONSUPPORT_H
