// Allows coarse maths in the ops whose results are all rounded to 16 bits.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

// The decision is made once for each op, before the ops are merged or cut into
// kernels, and from nothing but what the op feeds. So every copy of an op gives
// the same bits, and an unrelated output changes nothing.

#include "fuser/Transforms/Passes.h"

#include "fuser/Dialect/FuserOps.h"
#include "fuser/Dialect/FuserScheduleOps.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/Iterators.h"
#include "mlir/IR/TypeUtilities.h"

namespace mlir::fuser {
#define GEN_PASS_DEF_FUSERRELAXPRECISION
#include "fuser/Transforms/Passes.h.inc"
} // namespace mlir::fuser

using namespace mlir;
using namespace mlir::fuser;

static bool isNarrowFloat(Value value) {
  auto type = dyn_cast<FloatType>(getElementTypeOrSelf(value));
  return type && type.getWidth() <= 16;
}

/// Whether a small error in an operand is a small error in the results. A step,
/// such as `floor` or a comparison, would turn it into a whole unit.
static bool isSmooth(Operation *op) {
  if (isa<math::FloorOp, math::CeilOp, math::TruncOp, math::RoundOp,
          math::RoundEvenOp, arith::RemFOp>(op))
    return false;
  if (isa<TensorOpInterface>(op))
    return !isa<PrintOp>(op) &&
           (op->getNumRegions() == 0 || op->getRegion(0).empty());
  return isa_and_present<arith::ArithDialect, math::MathDialect>(
      op->getDialect());
}

/// Whether the op has a coarse form. Of divisions, that is only the one in a
/// function such as `1 / (1 + exp(-x))`. A mean must still cancel equal values.
static bool hasCoarseForm(Operation *op) {
  if (auto division = dyn_cast<arith::DivFOp>(op))
    return bitEnumContainsAll(division.getFastmath(),
                              arith::FastMathFlags::arcp) &&
           division.getRhs().getDefiningOp<arith::AddFOp>();
  return isa<math::ExpOp, math::Exp2Op, math::LogOp, math::Log2Op, math::TanhOp,
             math::ErfOp>(op);
}

namespace {
/// Finds the floats of which only the leading bits matter.
class Tolerance {
public:
  /// The users of a value must be visited before the op that defines it.
  void visit(Operation *op) {
    for (Region &region : op->getRegions())
      for (Value argument : region.getArguments())
        visit(argument);
    for (Value result : op->getResults())
      visit(result);
  }
  bool isTolerant(Value value) const { return tolerant.contains(value); }

private:
  void visit(Value value) {
    bool isFloat = isa<FloatType>(getElementTypeOrSelf(value));
    if (llvm::all_of(value.getUses(),
                     [&](OpOperand &use) { return isFloat && tolerates(use); }))
      tolerant.insert(value);
  }

  bool tolerates(OpOperand &use) {
    Operation *user = use.getOwner();
    unsigned number = use.getOperandNumber();
    if (isa<DimOp>(user) ||
        (isa<arith::TruncFOp>(user) && isNarrowFloat(user->getResult(0))))
      return true;
    if (isa<MapOp, KernelOp>(user))
      return isTolerant(user->getRegion(0).getArgument(number));
    if (isa<YieldOp>(user)) {
      Operation *parent = user->getParentOp();
      if (!isa<MapOp, KernelOp, StageOp>(parent))
        return false;
      // The parent comes after its region in the walk.
      visit(parent->getResult(number));
      return isTolerant(parent->getResult(number));
    }
    // A count does not depend on the values that it counts.
    ValueRange results = user->getResults().drop_back(isa<WelfordOp>(user));
    return isSmooth(user) && llvm::all_of(results, [&](Value result) {
             return isTolerant(result);
           });
  }

  DenseSet<Value> tolerant;
};

struct RelaxPrecision : fuser::impl::FuserRelaxPrecisionBase<RelaxPrecision> {
  void runOnOperation() override {
    for (auto function : getOperation().getOps<func::FuncOp>())
      if (function.getBody().hasOneBlock() &&
          !function->hasAttr(FuserDialect::kPrecise))
        relax(function);
  }

  static void relax(func::FuncOp function) {
    Tolerance tolerance;
    function.walk<WalkOrder::PostOrder, ReverseIterator>([&](Operation *op) {
      tolerance.visit(op);
      if (isa<WelfordOp>(op) && tolerance.isTolerant(op->getResult(0)) &&
          tolerance.isTolerant(op->getResult(1)))
        op->setAttr(FuserDialect::kCoarse, UnitAttr::get(op->getContext()));
      if (!hasCoarseForm(op) || !isa<MapOp>(op->getParentOp()) ||
          !(isNarrowFloat(op->getResult(0)) ||
            tolerance.isTolerant(op->getResult(0))))
        return;
      op->setAttr(cast<arith::ArithFastMathInterface>(op).getFastMathAttrName(),
                  arith::FastMathFlagsAttr::get(op->getContext(),
                                                arith::FastMathFlags::afn));
    });
  }
};
} // namespace
