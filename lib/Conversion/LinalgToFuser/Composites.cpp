//===- Composites.cpp - Finds variances and softmaxes ---------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A producer has taken these apart. The conversion gives each scalar op a map
// of its own, at the least rank, so their parts look alike whoever wrote them.
//
//===----------------------------------------------------------------------===//

#include "Importer.h"

#include "fuser/Builders/Ops.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/Matchers.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::fuser;
using namespace mlir::fuser::importer;

/// The operands of a map that is one op of type `Op`; empty if it is not. A
/// constant is the one in the map's body.
template <typename Op>
static Values matchMap(Value value) {
  auto map = value ? value.getDefiningOp<MapOp>() : nullptr;
  auto op = map && map.getNumResults() == 1
                ? map.getBody().front().back().getOperand(0).getDefiningOp<Op>()
                : nullptr;
  Values operands;
  for (Value operand : op ? op->getOperands() : ValueRange()) {
    auto argument = dyn_cast<BlockArgument>(operand);
    if (!argument && !matchPattern(operand, m_Constant()))
      return {};
    operands.push_back(argument ? map.getOperand(argument.getArgNumber())
                                : operand);
  }
  return operands;
}

template <typename Op>
static Value matchUnary(Value value) {
  Values operands = matchMap<Op>(value);
  return operands.empty() ? Value() : operands[0];
}

static ReduceOp matchReduce(Value value, Combiner kind) {
  auto op = value ? value.getDefiningOp<ReduceOp>() : nullptr;
  if (!op || op.getKind() != kind || op.getNumResults() != 1 ||
      !isa<Float32Type, Float64Type>(getElementTypeOrSelf(value)))
    return nullptr;
  ArrayAttr identities = op.getIdentitiesAttr();
  return !identities ||
                 identities[0] == getIdentity(kind, getElementTypeOrSelf(value))
             ? op
             : nullptr;
}

/// The tensor that `value` repeats along `axes`, or null.
static Value matchStretch(Value value, ArrayRef<int64_t> axes) {
  auto expand = value.getDefiningOp<ExpandOp>();
  auto added =
      expand ? expand.getSource().getDefiningOp<BroadcastOp>() : nullptr;
  return added && expand.getAxes() == axes && added.getAxes() == axes
             ? added.getSource()
             : Value();
}

static void replace(TensorBuilder &b, Value old, Value value) {
  old.replaceAllUsesWith(b.retype(value, old.getType()));
}

//===----------------------------------------------------------------------===//
// Variance
//===----------------------------------------------------------------------===//

static Value matchSquare(Value value) {
  if (Values x = matchMap<arith::MulFOp>(value); !x.empty())
    return x[0] == x[1] ? x[0] : Value();
  APFloat real(0.0);
  if (Values x = matchMap<math::PowFOp>(value); !x.empty())
    return matchPattern(x[1], m_ConstantFloat(&real)) && real.isExactlyValue(2)
               ? x[0]
               : Value();
  Values x = matchMap<math::FPowIOp>(value);
  return !x.empty() && getConstantIntValue(x[1]) == 2 ? x[0] : Value();
}

static Expr getCount(TensorBuilder &b, ReduceOp op) {
  Shape shape = b.getShape(op.getInputs()[0]);
  return b.multiply(llvm::map_to_vector(
      op.getAxes(), [&](int64_t axis) { return shape[axis]; }));
}

/// Whether `value` is the mean of `x` along `axes`.
static bool isMean(TensorBuilder &b, Value value, Value x,
                   ArrayRef<int64_t> axes) {
  Values parts = matchMap<arith::DivFOp>(value);
  ReduceOp sum = parts.empty() ? nullptr : matchReduce(parts[0], Combiner::Add);
  if (!sum || sum.getInputs()[0] != x || sum.getAxes() != axes)
    return false;
  Expr count = getCount(b, sum);
  if (APFloat real(0.0); matchPattern(parts[1], m_ConstantFloat(&real)))
    return count.getConstant() &&
           real.isExactlyValue(static_cast<double>(*count.getConstant()));
  auto converted = parts[1].getDefiningOp<arith::SIToFPOp>();
  return converted && b.isEqual(b.getSize(converted.getIn()), count);
}

/// The one user of a tensor, if that divides it by a scalar.
static Value findQuotient(Value total) {
  Operation *user = total.hasOneUse() ? *total.user_begin() : nullptr;
  Values parts = isa_and_present<MapOp>(user)
                     ? matchMap<arith::DivFOp>(user->getResult(0))
                     : Values();
  return !parts.empty() && !isTensor(parts[1]) ? user->getResult(0) : Value();
}

static Value getDivisor(TensorBuilder &b, Value quotient, Type type) {
  Value divisor = matchMap<arith::DivFOp>(quotient)[1];
  if (TypedAttr constant; matchPattern(divisor, m_Constant(&constant)))
    divisor = b.constant(constant);
  return castScalar(b, divisor, type);
}

/// `sum((x - mean(x))^2)` and the mean take one pass with Welford's update.
static void recognizeVariance(TensorBuilder &b, ReduceOp squares,
                              bool mayNarrow) {
  ArrayRef<int64_t> axes = squares.getAxes();
  Values parts = matchMap<arith::SubFOp>(matchSquare(squares.getInputs()[0]));
  if (parts.empty() || !isMean(b, matchStretch(parts[1], axes), parts[0], axes))
    return;

  // torch-mlir computes the variance of floats in f64, where PyTorch uses
  // Welford's update in f32.
  Value x = parts[0], variance = findQuotient(squares.getResult(0));
  Value result = variance;
  if (Value narrow = matchUnary<arith::ExtFOp>(x);
      mayNarrow && narrow && variance && variance.hasOneUse() &&
      getElementTypeOrSelf(x).isF64()) {
    Value rounded = variance.user_begin()->getNumResults()
                        ? variance.user_begin()->getResult(0)
                        : Value();
    if (matchUnary<arith::TruncFOp>(rounded)) {
      x = narrow;
      result = rounded;
    }
  }

  Values means;
  Operation *first = squares;
  for (Operation *sum : x.getUsers()) {
    if (!isa<ReduceOp>(sum) || sum->getBlock() != squares->getBlock())
      continue;
    for (Operation *user : sum->getUsers()) {
      if (isa<MapOp>(user) && isMean(b, user->getResult(0), x, axes)) {
        means.push_back(user->getResult(0));
        first = sum->isBeforeInBlock(first) ? sum : first;
      }
    }
  }

  b.moveBefore(first);
  Type real = getWideType(getElementTypeOrSelf(x));
  x = b.castTo(x, real);
  build::FusionBuilder builder(b.getLoc(), b);
  build::Tensors states = build::welford(builder.wrap(x), build::Axes(axes));
  Value mean = states[0].getValue();
  if (Expr count = getCount(b, squares); !isAtMost(b.number(1), count)) {
    Value isEmpty = b.compare(arith::CmpIPredicate::eq, b.materialize(count),
                              b.integer(b.getIndexType(), 0));
    mean = b.map({isEmpty, mean}, [&](LaneBuilder &lanes, ValueRange y) {
      return lanes.select(y[0], lanes.constant(real, NAN), y[1]);
    });
  }
  for (Value old : means)
    replace(b, old, mean);
  if (!variance)
    return replace(b, squares.getResult(0), states[1].getValue());
  b.moveBefore(result.getDefiningOp());
  Value divisor = getDivisor(b, variance, real);
  builder.ir.setInsertionPoint(result.getDefiningOp());
  replace(b, result,
          b.castTo(build::share(states[1], builder.wrap(divisor)).getValue(),
                   getElementTypeOrSelf(result)));
}

//===----------------------------------------------------------------------===//
// Softmax
//===----------------------------------------------------------------------===//

/// Looks through a conversion between f32 and a narrower float.
template <typename Op>
static Value skip(Value value) {
  Value source = matchUnary<Op>(value);
  return source && getWideType(getElementTypeOrSelf(source)) ==
                       getWideType(getElementTypeOrSelf(value))
             ? source
             : value;
}

/// A softmax is wide inside and rounds once, and its rows share a reciprocal.
static void recognizeSoftmax(TensorBuilder &b, MapOp map) {
  Values quotient = matchMap<arith::DivFOp>(map.getResult(0));
  Values terms =
      quotient.empty()
          ? Values()
          : matchMap<arith::SubFOp>(matchUnary<math::ExpOp>(quotient[0]));
  auto expand = terms.empty() ? nullptr : terms[1].getDefiningOp<ExpandOp>();
  // Other readers of the exponentials would have to compute them again.
  if (!expand || expand.getAxes().size() != 1 || !quotient[0].hasNUses(2))
    return;
  ArrayRef<int64_t> axes = expand.getAxes();
  auto reduces = [&](Value result, Combiner kind, Value source) {
    ReduceOp op =
        matchReduce(skip<arith::TruncFOp>(matchStretch(result, axes)), kind);
    return op && op.getAxes() == axes &&
           (op.getInputs()[0] == source ||
            skip<arith::ExtFOp>(op.getInputs()[0]) == source);
  };
  if (!reduces(terms[1], Combiner::Max, terms[0]) ||
      !reduces(quotient[1], Combiner::Add, quotient[0]))
    return;
  b.moveBefore(map);
  replace(b, map.getResult(0), b.softmax(terms[0], axes[0]));
}

void importer::recognizeComposites(func::FuncOp function) {
  SmallVector<Operation *> ops;
  function.walk([&](Operation *op) {
    if (isa<CheckOp, MapOp, ReduceOp>(op))
      ops.push_back(op);
  });
  SizeAnalysis sizes(function, SizeAnalysis::Unvisited());
  TensorBuilder b(sizes);
  for (Operation *op : ops) {
    if (op->getBlock() == &function.front())
      sizes.visit(op);
    if (isa<CheckOp>(op))
      continue;
    if (auto map = dyn_cast<MapOp>(op))
      recognizeSoftmax(b, map);
    else if (ReduceOp sum = matchReduce(op->getResult(0), Combiner::Add))
      recognizeVariance(b, sum, !function->hasAttr(FuserDialect::kPrecise));
  }
}
