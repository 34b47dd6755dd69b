// Brings tensor IR into the form that the other passes read.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "fuser/Transforms/Passes.h"

#include "SizeChecks.h"
#include "fuser/Analysis/Reads.h"
#include "fuser/Dialect/FuserOps.h"
#include "fuser/Dialect/FuserScheduleOps.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/Dominance.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/IR/Matchers.h"
#include "mlir/IR/TypeUtilities.h"
#include "mlir/Transforms/CSE.h"

namespace mlir::fuser {
#define GEN_PASS_DEF_FUSERNORMALIZE
#include "fuser/Transforms/Passes.h.inc"
} // namespace mlir::fuser

using namespace mlir;
using namespace mlir::fuser;

bool fuser::isTensorFunction(func::FuncOp function) {
  return function.getBody().hasOneBlock() &&
         function.getOps<KernelOp>().empty() &&
         !function->hasAttr(FuserDialect::kReport);
}

void fuser::eraseDeadOps(Block &block) {
  for (Operation &op : llvm::make_early_inc_range(llvm::reverse(block)))
    if (isOpTriviallyDead(&op))
      op.erase();
}

Value fuser::cloneOnto(OpBuilder &builder, Operation *map, Value tensor) {
  Operation *copy = builder.clone(*map);
  copy->setLoc(getUnnamedLoc(map));
  copy->setOperand(0, tensor);
  Value result = copy->getResult(0);
  result.setType(
      cast<RankedTensorType>(tensor.getType())
          .clone(cast<ShapedType>(result.getType()).getElementType()));
  return result;
}

void fuser::mergeEqualOps(func::FuncOp function) {
  IRRewriter rewriter(function.getContext());
  DominanceInfo dominance;
  eliminateCommonSubExpressions(rewriter, dominance, function);
  eraseDeadOps(function.front());
}

static bool isElement(Type type) {
  return isa<Float8E4M3FNType, Float8E5M2Type, Float16Type, BFloat16Type,
             Float32Type, Float64Type>(type) ||
         (type.isSignlessInteger() &&
          llvm::is_contained({1U, 8U, 16U, 32U, 64U},
                             type.getIntOrFloatBitWidth()));
}

/// Whether an op can be part of a kernel, by its types.
static bool hasFusibleTypes(Operation *op) {
  auto isFusible = [](Type type) {
    auto tensor = dyn_cast<RankedTensorType>(type);
    return tensor ? isElement(tensor.getElementType()) && !tensor.getEncoding()
                  : isElement(type) || type.isIndex();
  };
  return llvm::all_of(op->getOperandTypes(), isFusible) &&
         llvm::all_of(op->getResultTypes(), isFusible);
}

static void replace(Operation *op, ValueRange values) {
  for (auto [from, to] : llvm::zip_equal(op->getResults(), values)) {
    Value value = to;
    value.setType(from.getType());
    from.replaceAllUsesWith(value);
  }
  op->erase();
}

Location fuser::getUnnamedLoc(Operation *op) {
  auto named = dyn_cast<NameLoc>(op->getLoc());
  return named ? named.getChildLoc() : op->getLoc();
}

static void convertToMap(OpBuilder &builder, Operation *op) {
  MapOp map = createMap(builder, op->getLoc(), op->getOperands(),
                        [&](LaneBuilder &b, ValueRange elements) {
                          Operation *scalar = b.clone(*op);
                          scalar->setOperands(elements);
                          for (Value result : scalar->getResults())
                            result.setType(getElementTypeOrSelf(result));
                          return SmallVector<Value>(scalar->getResults());
                        });
  replace(op, map.getResults());
}

static void expandContiguityCheck(OpBuilder &builder, CheckContiguousOp op) {
  LaneBuilder b(op.getLoc(), builder);
  Value source = op.getSource();
  Type index = b.getIndexType();
  auto dim = [&](int64_t axis) -> Value {
    return DimOp::create(b, index, source, axis);
  };
  Value one = b.integer(index, 1);
  Value count = one;
  for (int64_t axis : op.getOrder())
    count = b.apply<arith::MulIOp>(count, dim(axis));

  // The stride of an axis that is never stepped along does not matter.
  Value dense = one;
  for (int64_t axis : llvm::reverse(op.getOrder())) {
    Value steps = b.compare(arith::CmpIPredicate::sgt,
                            b.apply<arith::MinSIOp>(dim(axis), count), one);
    Value stride =
        b.select(steps, StrideOp::create(b, index, source, axis), dense);
    if (llvm::is_contained(op.getAxes(), axis))
      CheckOp::create(
          b, stride, Relation::Equal, dense,
          "axis " + std::to_string(axis) + " of " + getTensorName(source) +
              " is declared contiguous, but its stride is {0}, not {1}");
    dense = b.apply<arith::MulIOp>(stride, dim(axis));
  }
  op.erase();
}

static bool isNarrowFloat(Value value) {
  auto type = dyn_cast<FloatType>(getElementTypeOrSelf(value));
  return type && type.getWidth() < 32;
}

/// Accumulates narrow floats in f32, and rounds once at the end.
static void widenReduction(OpBuilder &builder, Operation *op) {
  Type wide = builder.getF32Type();
  Location loc = getUnnamedLoc(op);
  for (OpOperand &operand : op->getOpOperands())
    if (isNarrowFloat(operand.get()))
      operand.set(createMap(builder, loc, operand.get(),
                            [&](LaneBuilder &b, ValueRange x) {
                              return SmallVector{
                                  b.convert<arith::ExtFOp>(x[0], wide)};
                            })
                      .getResult(0));
  OpBuilder::InsertionGuard guard(builder);
  builder.setInsertionPointAfter(op);
  for (Value result :
       llvm::make_filter_range(op->getResults(), isNarrowFloat)) {
    auto type = cast<ShapedType>(result.getType());
    result.setType(type.clone(wide));
    MapOp rounded =
        createMap(builder, loc, result, [&](LaneBuilder &b, ValueRange x) {
          return SmallVector{
              b.convert<arith::TruncFOp>(x[0], type.getElementType())};
        });
    result.replaceAllUsesExcept(rounded.getResult(0), rounded);
  }
}

static void mergeInitialState(OpBuilder &builder, WelfordOp op) {
  SmallVector<Value> states(op.getInit());
  llvm::append_range(states, op.getResults());
  op.getInitMutable().clear();
  OpBuilder::InsertionGuard guard(builder);
  builder.setInsertionPointAfter(op);
  MapOp merged = createMap(
      builder, getUnnamedLoc(op), states, [&](LaneBuilder &b, ValueRange x) {
        return op.buildCombine(b, x.take_front(3), x.drop_front(3));
      });
  for (auto [from, to] :
       llvm::zip_equal(op.getResults(), merged.getResults())) {
    to.setType(from.getType());
    from.replaceAllUsesExcept(to, merged);
  }
}

static void normalizeOp(Operation *op) {
  OpBuilder builder(op);
  if (auto check = dyn_cast<CheckContiguousOp>(op)) {
    expandContiguityCheck(builder, check);
    return;
  }
  if (op->getNumResults() == 0 || !isTensor(op->getResult(0)) ||
      !hasFusibleTypes(op))
    return;

  SplatElementsAttr splat;
  if (matchPattern(op, m_Constant(&splat))) {
    Value value = arith::ConstantOp::create(builder, op->getLoc(),
                                            splat.getSplatValue<TypedAttr>());
    replace(op, FullOp::create(builder, op->getLoc(), splat.getType(), value,
                               ValueRange(), splat.getType().getShape())
                    .getResult());
  } else if (OpTrait::hasElementwiseMappableTraits(op) &&
             isa<arith::ArithDialect, math::MathDialect>(op->getDialect())) {
    convertToMap(builder, op);
  } else if (auto welford = dyn_cast<WelfordOp>(op)) {
    widenReduction(builder, op);
    if (!welford.getInit().empty())
      mergeInitialState(builder, welford);
  } else if (auto reduce = dyn_cast<ReduceOp>(op);
             reduce && reduce.getKind() && !reduce.getIdentities()) {
    widenReduction(builder, op);
  }
}

namespace {

struct Normalize : fuser::impl::FuserNormalizeBase<Normalize> {
  void runOnOperation() override {
    for (auto function : getOperation().getOps<func::FuncOp>())
      if (failed(normalize(function)))
        return signalPassFailure();
  }
};

} // namespace

LogicalResult fuser::normalize(func::FuncOp function) {
  if (!function.getBody().hasOneBlock() ||
      function->hasAttr(FuserDialect::kReport))
    return success();
  for (Operation &op : llvm::make_early_inc_range(function.front()))
    normalizeOp(&op);
  if (failed(writeSizeChecks(function)))
    return failure();
  eraseDeadOps(function.front());
  return success();
}
