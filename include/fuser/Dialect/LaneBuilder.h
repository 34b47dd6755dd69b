// Builds elementwise maths on a mix of scalars and vectors.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_DIALECT_LANEBUILDER_H
#define FUSER_DIALECT_LANEBUILDER_H

#include "fuser/Dialect/FuserDialect.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/Builders.h"

namespace mlir::fuser {

/// A scalar stands for the same value in each lane, and stays a scalar until it
/// meets a vector. So what lanes share, such as a row's mean or Welford's
/// count, is computed once.
class LaneBuilder : public ImplicitLocOpBuilder {
public:
  using ImplicitLocOpBuilder::ImplicitLocOpBuilder;

  /// Creates an op whose operands and result have one type.
  template <typename Op, typename... Values>
  Value apply(Values... values) {
    SmallVector<Value> operands = unify({values...});
    return Op::create(*this, operands.front().getType(), operands);
  }
  /// Creates a cast to elements of `type`.
  template <typename Op>
  Value convert(Value value, Type type) {
    return Op::create(*this, withElement(value.getType(), type), value);
  }

  Value constant(TypedAttr value);
  /// Creates a scalar constant with the element type of `type`.
  Value constant(Type type, double value);
  Value integer(Type type, int64_t value);

  Value compare(arith::CmpIPredicate predicate, Value lhs, Value rhs);
  Value compare(arith::CmpFPredicate predicate, Value lhs, Value rhs);
  /// Creates a select. A null condition counts as true.
  Value select(Value condition, Value ifTrue, Value ifFalse);
  /// Creates the conjunction. Null stands for true, both as an operand and as
  /// the result.
  Value both(Value lhs, Value rhs);
  Value negate(Value condition);
  /// Sign-extends or truncates integers.
  Value resize(Value value, Type type);
  Value combine(Combiner kind, Value lhs, Value rhs);
  /// Combines the lanes of a vector. A scalar is returned as it is.
  Value combineLanes(Combiner kind, Value value);

  /// Copies a block of elementwise ops, and returns what it yields.
  SmallVector<Value> inlineBody(Block &body, ValueRange arguments);

  /// Stretches a scalar over the lanes of `like`, if that is a vector.
  Value spread(Value value, Type like);
  SmallVector<Value> unify(ArrayRef<Value> values);
  /// Extracts one lane of a vector. A scalar or null is returned as it is.
  Value getLane(Value value, int64_t lane);

  static Type withElement(Type like, Type element);
};

/// Returns the identity of `kind`: the value that leaves any other unchanged.
TypedAttr getIdentity(Combiner kind, Type type);

} // namespace mlir::fuser

#endif // FUSER_DIALECT_LANEBUILDER_H
