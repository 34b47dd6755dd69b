// What the ops' verifiers, parsers and printers share.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_LIB_DIALECT_OPSUPPORT_H
#define FUSER_LIB_DIALECT_OPSUPPORT_H

#include "fuser/Dialect/FuserInterfaces.h"

namespace mlir::fuser {

inline ArrayRef<int64_t> getStaticShape(Value tensor) {
  return cast<ShapedType>(tensor.getType()).getShape();
}
inline int64_t getRank(Value tensor) {
  return cast<ShapedType>(tensor.getType()).getRank();
}

/// Returns whether `order` is a permutation of the axes of a tensor of this
/// rank.
inline bool listsEachAxis(ArrayRef<int64_t> order, size_t rank) {
  auto axes = llvm::seq(static_cast<int64_t>(rank));
  return std::is_permutation(order.begin(), order.end(), axes.begin(),
                             axes.end());
}

/// Each axis must be below `rank`, and appear once.
LogicalResult verifyAxes(Operation *op, ArrayRef<int64_t> axes, int64_t rank);
/// The value's type must agree with `expected` wherever both are static.
LogicalResult verifyShape(Operation *op, const Twine &what, Value value,
                          ArrayRef<int64_t> expected);
inline LogicalResult verifyResult(Operation *op, ArrayRef<int64_t> expected) {
  return verifyShape(op, "the result", op->getResult(0), expected);
}
/// A mixed list must have `count` entries, and an operand for each dynamic one.
LogicalResult verifyMixedList(Operation *op, StringRef what,
                              ArrayRef<int64_t> entries, ValueRange operands,
                              size_t count);
/// A body must take `arguments` and yield `results`.
LogicalResult verifyScalarBody(Operation *op, Region &body, TypeRange arguments,
                               TypeRange results);

ParseResult parseParallelTypes(OpAsmParser &parser, ArrayAttr &types);
void printParallelTypes(OpAsmPrinter &printer, Operation *op, ArrayAttr types);

/// Returns the name of a value in a message: its own, or `fallback`.
std::string describe(Value value, StringRef fallback = "the operand");

/// Returns the entries of `list` whose positions are not in `axes`.
template <typename T>
SmallVector<T> dropAxes(ArrayRef<T> list, ArrayRef<int64_t> axes) {
  SmallVector<T> kept;
  for (auto [axis, entry] : llvm::enumerate(list))
    if (!llvm::is_contained(axes, static_cast<int64_t>(axis)))
      kept.push_back(entry);
  return kept;
}

/// `list`, with `entries` at the positions `axes`.
template <typename T>
SmallVector<T> withAxes(ArrayRef<T> list, ArrayRef<int64_t> axes,
                        ArrayRef<T> entries) {
  SmallVector<T> changed(list);
  for (auto [axis, entry] : llvm::zip_equal(axes, entries))
    changed[axis] = entry;
  return changed;
}

/// Returns the identity map, but for `axes`.
SmallVector<int64_t> getMapWithout(Value operand, ArrayRef<int64_t> axes);
/// Returns the access of an op that reads its first operand, along `axis`,
/// where its second operand says.
Access getDataAccess(TensorOpInterface op, unsigned operand, int64_t axis,
                     ArrayRef<Expr> index, const Sizes &sizes);
SmallVector<Expr> getMixed(const Sizes &sizes, ArrayRef<int64_t> entries,
                           ValueRange operands);

} // namespace mlir::fuser

#endif // FUSER_LIB_DIALECT_OPSUPPORT_H
