//===- LinalgToFuser.cpp - Linalg into the fuser dialect ------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "StructuredOps.h"
#include "TensorBuilder.h"

#include "fuser/Conversion/LinalgToFuser/Passes.h"

#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/Matchers.h"
#include "mlir/Interfaces/FunctionInterfaces.h"
#include "llvm/ADT/TypeSwitch.h"

namespace mlir::fuser {
#define GEN_PASS_DEF_CONVERTLINALGTOFUSER
#include "fuser/Conversion/LinalgToFuser/Passes.h.inc"
} // namespace mlir::fuser

using namespace mlir;
using namespace mlir::fuser;

// Each `convert` returns what replaces its op, or null to leave the op alone.

static Value convert(TensorBuilder &b, linalg::SoftmaxOp op) {
  auto type = dyn_cast<FloatType>(op.getInputOperandType().getElementType());
  if (!type || op.getOutputOperandType().getElementType() != type)
    return {};
  auto map = [&](ValueRange inputs, auto compute) -> Value {
    return createMap(b, b.getLoc(), inputs,
                     [&](LaneBuilder &lanes, ValueRange x) {
                       return SmallVector<Value>{compute(lanes, x)};
                     })
        .getResult(0);
  };
  auto castTo = [&](Value tensor, Type element) {
    if (getElementTypeOrSelf(tensor) == element)
      return tensor;
    return map(tensor, [&](LaneBuilder &lanes, ValueRange x) {
      return convertScalarToDtype(lanes, lanes.getLoc(), x[0], element, false);
    });
  };
  auto axis = static_cast<int64_t>(op.getDimension());
  SmallVector<OpFoldResult> sizes = b.getSizes(op.getInput());
  auto overRow = [&](Value tensor, StringRef combiner) {
    return b.stretch(b.reduce(tensor, axis, combiner), axis, sizes);
  };

  Value x = castTo(op.getInput(), type.isF64() ? type : b.getF32Type());
  Value exp = map(
      {x, overRow(x, "arith.maximumf")}, [](LaneBuilder &lanes, ValueRange x) {
        return lanes.apply<math::ExpOp>(lanes.apply<arith::SubFOp>(x[0], x[1]));
      });
  return castTo(b.combine("arith.divf", exp, overRow(exp, "arith.addf")), type);
}

static Value convert(TensorBuilder &b, tensor::DimOp op) {
  std::optional<int64_t> axis = op.getConstantIndex();
  if (!axis || *axis < 0 || *axis >= op.getSource().getType().getRank())
    return {};
  return getValueOrCreateConstantIndexOp(b, b.getLoc(),
                                         b.getSize(op.getSource(), *axis));
}

static Value convert(TensorBuilder & /*b*/, tensor::CastOp op) {
  return op.getSource();
}

/// The axes of the wider shape that a reassociation adds or drops, if it does
/// nothing else. A broadcast or a squeeze shows more than a reshape does.
static std::optional<SmallVector<int64_t>>
findUnitAxes(ArrayRef<int64_t> wide, ArrayRef<ReassociationIndices> groups) {
  auto units = llvm::to_vector(llvm::seq<int64_t>(wide.size()));
  for (const ReassociationIndices &group : groups) {
    const int64_t *kept =
        llvm::find_if(group, [&](int64_t axis) { return wide[axis] != 1; });
    llvm::erase(units, kept == group.end() ? group.front() : *kept);
  }
  if (llvm::any_of(units, [&](int64_t axis) { return wide[axis] != 1; }))
    return std::nullopt;
  return units;
}

static Value convert(TensorBuilder &b, tensor::ExpandShapeOp op) {
  if (std::optional<SmallVector<int64_t>> units = findUnitAxes(
          op.getResultType().getShape(), op.getReassociationIndices()))
    return b.broadcast(op.getSrc(), *units);
  return b.reshape(op.getSrc(), op.getMixedOutputShape());
}

static Value convert(TensorBuilder &b, tensor::CollapseShapeOp op) {
  if (std::optional<SmallVector<int64_t>> units = findUnitAxes(
          op.getSrcType().getShape(), op.getReassociationIndices()))
    return b.squeeze(op.getSrc(), *units);
  SmallVector<OpFoldResult> from = b.getSizes(op.getSrc()), to;
  for (const ReassociationIndices &group : op.getReassociationIndices())
    to.push_back(b.multiply(ArrayRef(from).slice(group.front(), group.size())));
  return b.reshape(op.getSrc(), to);
}

static Value convert(TensorBuilder &b, tensor::ReshapeOp op) {
  SmallVector<OpFoldResult> sizes;
  if (auto list = op.getShape().getDefiningOp<tensor::FromElementsOp>()) {
    for (Value size : list.getElements())
      sizes.push_back(b.resize(size, b.getIndexType()));
  } else if (DenseIntElementsAttr list;
             matchPattern(op.getShape(), m_Constant(&list))) {
    for (const APInt &size : list)
      sizes.push_back(b.getIndexAttr(size.getSExtValue()));
  } else {
    return {};
  }
  return b.reshape(op.getSource(), sizes);
}

static Value convert(TensorBuilder &b, tensor::ExtractSliceOp op) {
  SmallVector<int64_t> axes, steps, dropped;
  SmallVector<OpFoldResult> offsets, sizes;
  for (auto [axis, offset, size, stride, extent] :
       llvm::enumerate(op.getMixedOffsets(), op.getMixedSizes(),
                       op.getMixedStrides(), b.getSizes(op.getSource()))) {
    std::optional<int64_t> step = getConstantIntValue(stride);
    if (!step || *step == 0)
      return {};
    if (op.getDroppedDims().test(axis))
      dropped.push_back(axis);
    auto dim = llvm::dyn_cast_if_present<Value>(size)
                   ? cast<Value>(size).getDefiningOp<DimOp>()
                   : nullptr;
    bool isWhole =
        isEqualConstantIntOrValue(size, extent) ||
        (dim && dim.getSource() == op.getSource() && dim.getAxis() == axis);
    if (isWhole && isZeroInteger(offset) && *step == 1)
      continue;
    axes.push_back(axis);
    offsets.push_back(offset);
    sizes.push_back(size);
    steps.push_back(*step);
  }
  return b.squeeze(b.slice(op.getSource(), axes, offsets, sizes, steps),
                   dropped);
}

static Value convert(TensorBuilder &b, tensor::PadOp op) {
  Value value = op.getConstantPaddingValue();
  if (!value)
    return {};
  if (value.getParentRegion() == &op.getRegion())
    value = b.clone(*value.getDefiningOp())->getResult(0);

  SmallVector<int64_t> axes;
  SmallVector<OpFoldResult> lows, highs;
  for (auto [axis, low, high] :
       llvm::enumerate(op.getMixedLowPad(), op.getMixedHighPad())) {
    if (isZeroInteger(low) && isZeroInteger(high))
      continue;
    axes.push_back(axis);
    lows.push_back(low);
    highs.push_back(high);
  }
  auto [staticLows, lowValues] = decomposeMixedValues(lows);
  auto [staticHighs, highValues] = decomposeMixedValues(highs);
  return PadOp::create(b, op.getType(), op.getSource(), value, axes, lowValues,
                       staticLows, highValues, staticHighs);
}

static Value convert(TensorBuilder &b, tensor::ConcatOp op) {
  return CatOp::create(b, op.getType(), op.getInputs(), op.getDim());
}

static Value convert(TensorBuilder &b, tensor::SplatOp op) {
  return b.full(op.getInput(), getMixedValues(op.getType().getShape(),
                                              op.getDynamicSizes(), b));
}

/// An assertion that two sizes are equal is a fact that size analysis can use.
static void convertAssertion(cf::AssertOp op) {
  auto compare = op.getArg().getDefiningOp<arith::CmpIOp>();
  if (!compare || compare.getPredicate() != arith::CmpIPredicate::eq ||
      !compare.getLhs().getType().isIndex())
    return;
  TensorBuilder b(op);
  CheckOp::create(b, compare.getLhs(), Relation::Equal, compare.getRhs(),
                  (op.getMsg() + ": {0} and {1}").str());
  op.erase();
}

static void convertOtherOp(Operation *op) {
  if (auto assertion = dyn_cast<cf::AssertOp>(op))
    return convertAssertion(assertion);
  if (op->getNumResults() != 1 || op->getNumOperands() == 0 ||
      !isSupportedType(op->getResult(0).getType()) ||
      !isSupportedType(op->getOperand(0).getType()))
    return;

  TensorBuilder b(op);
  Value value =
      TypeSwitch<Operation *, Value>(op)
          .Case<linalg::SoftmaxOp, tensor::CastOp, tensor::CollapseShapeOp,
                tensor::ConcatOp, tensor::DimOp, tensor::ExpandShapeOp,
                tensor::ExtractSliceOp, tensor::PadOp, tensor::ReshapeOp,
                tensor::SplatOp>([&](auto known) { return convert(b, known); })
          .Default(Value());
  if (!value)
    return;
  Type type = op->getResult(0).getType();
  op->getResult(0).replaceAllUsesWith(
      value.getType() == type ? value : b.retype(value, type));
  op->erase();
}

/// Whether a fill only gives other linalg ops their destination. It then stays
/// with them, or dies with them.
static bool onlyInitializes(linalg::FillOp fill) {
  return llvm::all_of(fill->getUses(), [](OpOperand &use) {
    auto user = dyn_cast<linalg::LinalgOp>(use.getOwner());
    return user && user.isDpsInit(&use);
  });
}

static void eraseDeadOps(Block &block) {
  for (Operation &op : llvm::make_early_inc_range(llvm::reverse(block)))
    if (isOpTriviallyDead(&op))
      op.erase();
}

namespace {
struct ConvertLinalgToFuserPass
    : fuser::impl::ConvertLinalgToFuserBase<ConvertLinalgToFuserPass> {
  using Base::Base;

  void convertIfPossible(linalg::LinalgOp op) {
    StringRef obstacle = findObstacle(op, contractions);
    if (obstacle.empty()) {
      convertStructuredOp(op);
    } else if (strict) {
      op->emitOpError("cannot be converted: ") << obstacle;
      signalPassFailure();
    } else if (explain) {
      emitRemark(op.getLoc()) << op->getName() << " stays: " << obstacle;
    }
  }

  void convertBlock(Block &block) {
    for (Operation &op : llvm::make_early_inc_range(block)) {
      if (isa<linalg::FillOp>(op))
        continue;
      if (auto structured = dyn_cast<linalg::LinalgOp>(op))
        convertIfPossible(structured);
      else
        convertOtherOp(&op);
    }
    // Fills come last, as the ops above look at what they are filled with.
    for (auto fill : llvm::make_early_inc_range(block.getOps<linalg::FillOp>()))
      if (!onlyInitializes(fill))
        convertIfPossible(fill);
    eraseDeadOps(block);
  }

  void runOnOperation() override {
    getOperation()->walk([&](FunctionOpInterface function) {
      for (Block &block : function.getFunctionBody())
        convertBlock(block);
    });
  }
};
} // namespace
