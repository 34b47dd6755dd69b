//===- LinalgBuilder.h - Builds linalg in place of one op -------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FUSER_LIB_CONVERSION_FUSERTOLINALG_LINALGBUILDER_H
#define FUSER_LIB_CONVERSION_FUSERTOLINALG_LINALGBUILDER_H

#include "fuser/Dialect/FuserIndexOps.h"

#include "mlir/Dialect/Utils/StructuredOpsUtils.h"

namespace mlir::fuser {

/// Gives one op the symbolic sizes that its interface works on, with a symbol
/// for each run-time size, and turns the expressions that come back into IR.
class LinalgBuilder : public LaneBuilder, public Sizes {
public:
  explicit LinalgBuilder(Operation *op)
      : LaneBuilder(op->getLoc(), op), op(op) {}

  ExprContext &getContext() const override { return expressions; }
  ArrayRef<Expr> getShape(Value tensor) const override;
  Expr get(OpFoldResult size) const override;

  /// Says what a variable stands for in the code to come.
  void bind(Expr variable, Value value) { values[variable] = value; }
  Value emit(Expr expr);
  Value index(int64_t value) { return integer(getIndexType(), value); }
  /// Whether `0 <= position < extent`.
  Value isWithin(Value position, Value extent);
  void emitCheck(Value lhs, Relation relation, Value rhs, StringRef message);

  /// A tensor of `type`, whose dynamic sizes come from `shape`.
  Value createEmpty(Type type, ArrayRef<Expr> shape);
  Value castTo(Value tensor, Type type);

  /// Takes the loop indices and the operands' elements, and gives the results'.
  using BodyBuilder =
      function_ref<SmallVector<Value>(ValueRange indices, ValueRange elements)>;
  /// Creates a `linalg.generic`. The body is built with this builder.
  ValueRange createGeneric(ValueRange inputs, ValueRange inits,
                           ArrayRef<AffineMap> maps,
                           ArrayRef<utils::IteratorType> iterators,
                           BodyBuilder buildBody);
  /// Computes each element of `inits`, which have one shape, from its indices.
  ValueRange generate(ValueRange inits,
                      function_ref<SmallVector<Value>(ValueRange)> buildBody);

  /// Gives `inside()` where the condition holds, and zero elsewhere.
  Value ifOrZero(Value condition, Type type, function_ref<Value()> inside);

private:
  Expr createSymbol(Value value, Interval range) const;
  Value emit(const Atom &atom);

  Operation *op;
  mutable ExprContext expressions;
  mutable DenseMap<Expr, Value> values;
  mutable DenseMap<Value, ArrayRef<Expr>> shapes;
  mutable DenseMap<Value, Expr> symbols;
};

/// Builds the results of a sort, a top-k, a scan or a scatter.
SmallVector<Value> convertOrderedOp(LinalgBuilder &b, Operation *op,
                                    int64_t axis);
Value convertPut(LinalgBuilder &b, PutOp put);

} // namespace mlir::fuser

#endif // FUSER_LIB_CONVERSION_FUSERTOLINALG_LINALGBUILDER_H
