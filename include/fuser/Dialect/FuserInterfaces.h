// What analyses and lowerings know about a tensor op.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_DIALECT_FUSERINTERFACES_H
#define FUSER_DIALECT_FUSERINTERFACES_H

#include "fuser/Dialect/FuserDialect.h"
#include "fuser/Dialect/LaneBuilder.h"
#include "fuser/Support/Expr.h"
#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/IR/OpDefinition.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

namespace mlir::fuser {

/// In an axis map, this marks an operand axis that corresponds to no axis of
/// the domain.
inline constexpr int64_t kNoAxis = -1;

/// Provides the symbolic sizes of the values around an op.
class Sizes {
public:
  virtual ~Sizes() = default;
  virtual ExprContext &getContext() const = 0;
  virtual ArrayRef<Expr> getShape(Value tensor) const = 0;
  /// Returns the value of an index, or of an integer attribute.
  virtual Expr get(OpFoldResult size) const = 0;

  Expr getElementCount(Value tensor) const {
    return getContext().getProduct(getShape(tensor));
  }
};

/// Takes the conditions that an op puts on run-time sizes.
class SizeChecker {
public:
  explicit SizeChecker(const Sizes &sizes) : sizes(sizes) {}
  virtual ~SizeChecker() = default;
  /// The message names the two values as `{0}` and `{1}`.
  virtual void check(Expr lhs, Relation relation, Expr rhs,
                     const Twine &message) = 0;
  void checkNonNegative(Expr size, const Twine &message) {
    check(sizes.getContext().getConstant(0), Relation::AtMost, size, message);
  }

  const Sizes &sizes;
};

/// Describes the element of an operand that one point of a domain reads.
struct Access {
  SmallVector<Expr> indices;
  /// Where one of these fails the operand has no such element, as in padding.
  SmallVector<Bound, 1> conditions;
};

/// Builds the elements of an op's results at one point of its domain.
class ElementBuilder {
public:
  ElementBuilder(LaneBuilder &lanes, const Sizes &sizes, ArrayRef<Expr> point)
      : lanes(lanes), sizes(sizes), point(point) {}
  virtual ~ElementBuilder() = default;

  /// Reads the element of an operand that the point accesses. A scalar is
  /// returned as it is.
  virtual Value read(unsigned operand) = 0;
  /// Builds the condition that this element exists. It is null if the element
  /// always does.
  virtual Value exists(unsigned operand) = 0;
  /// Reads the same element, but at a computed position along `axis`. If that
  /// is out of range, the result is zero and the fault flag is raised.
  virtual Value readAt(unsigned operand, int64_t axis, Value position) = 0;
  /// Combines, in order, the elements at the positions from `begin` up to `end`
  /// along `axis`. Positions outside the axis are skipped.
  virtual Value reduceAt(unsigned operand, int64_t axis, Value begin, Value end,
                         Combiner kind) = 0;
  /// Builds an index as an integer of `type`.
  virtual Value getIndex(Expr index, Type type) = 0;
  /// Asserts `condition`, if the point is inside the domain.
  virtual void require(Value condition, StringRef message) = 0;
  /// Prints `value` with the point, if the point is inside the domain.
  virtual void print(StringRef label, Value value) = 0;

  LaneBuilder &lanes;
  const Sizes &sizes;
  const ArrayRef<Expr> point;
};

/// Describes one element of each input of a reduction.
struct Item {
  SmallVector<Value, 3> inputs;
  /// This says whether the element counts, or null if it always does.
  Value valid;
};

/// Gives each thread of a team the combination of one value from each.
using OverTeam = function_ref<Value(Combiner, Value)>;

/// The op's result is its first operand's elements, rearranged.
template <typename Op>
class View : public OpTrait::TraitBase<Op, View> {};

namespace detail {
SmallVector<int64_t> getIdentityMap(Value operand);
SmallVector<Expr> getMappedDomain(Operation *op, const Sizes &sizes);
Access getMappedAccess(Operation *op, unsigned operand, ArrayRef<Expr> index,
                       const Sizes &sizes);
} // namespace detail

} // namespace mlir::fuser

#include "fuser/Dialect/FuserInterfaces.h.inc"

#endif // FUSER_DIALECT_FUSERINTERFACES_H
