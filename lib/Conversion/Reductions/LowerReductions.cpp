// Lowers fuser.all_reduce.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "fuser/Conversion/Reductions/Passes.h"

#include "../Collectives/Lowering.h"
#include "Levels.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

namespace mlir::fuser {
#define GEN_PASS_DEF_FUSERLOWERREDUCTIONS
#include "fuser/Conversion/Reductions/Passes.h.inc"

/// Returns whether each result is a commutative op of the two states in its
/// place.
static bool isSymmetric(Block &combiner) {
  ValueRange results = combiner.getTerminator()->getOperands();
  return llvm::all_of(llvm::enumerate(results), [&](auto result) {
    Operation *op = result.value().getDefiningOp();
    Value lhs = combiner.getArgument(result.index());
    Value rhs = combiner.getArgument(result.index() + results.size());
    // `maxnumf` and `minnumf` may return either of two zeros.
    return op && op->hasTrait<OpTrait::IsCommutative>() &&
           !isa<arith::MaxNumFOp, arith::MinNumFOp>(op) &&
           llvm::is_contained(op->getOperands(), lhs) &&
           llvm::is_contained(op->getOperands(), rhs);
  });
}

Reduction::Reduction(DeviceBuilder &b, AllReduceOp op)
    : types(op.getStates().getTypes()),
      symmetric(isSymmetric(op.getCombiner().front())), b(b),
      identities(op.getIdentities()), combiner(op.getCombiner()) {}

Vals Reduction::getIdentity() const {
  Vals identity;
  for (auto [type, lane] : llvm::zip_equal(types, identities))
    identity.push_back(b.constant(type, cast<TypedAttr>(lane)));
  return identity;
}

Vals Reduction::combine(ArrayRef<Val> lhs, ArrayRef<Val> rhs) const {
  Vals operands(lhs);
  llvm::append_range(operands, rhs);
  return b.inlineRegion(combiner, operands);
}

static LogicalResult lower(AllReduceOp op) {
  SmallVector<ParallelType> over = getParallelTypes(op.getOver());
  if (failed(verifyPlacement(op, op.getRounds())))
    return failure();
  bool spansGrid = llvm::any_of(over, isGridCoordinate);
  if (spansGrid && op.getLastBlock() && isRepeated(op) && !op.getRound())
    return op.emitOpError("is inside a loop, so it needs a `round` to keep "
                          "the tickets of its runs apart");

  DeviceBuilder b(op);
  Reduction reduction(b, op);
  ThreadTeam threads(b, over);
  GridResult result{b.wrapAll(op.getStates()), b.boolean(true)};
  if (spansGrid) {
    // The blocks of a cluster take part like any others: going through the
    // workspace once is quicker than a cluster barrier before it.
    BlockTeam blocks(b, over);
    if (op.getLastBlock())
      blocks.separateRounds(op.getRound(), op.getRounds());
    result = reduceOverGrid(b, reduction, threads, blocks, result.state,
                            /*broadcast=*/!op.getLastBlock());
  } else {
    int64_t blocks = llvm::is_contained(over, ParallelType::Cluster)
                         ? getClusterSize(b.getLaunch()).value_or(1)
                         : 1;
    result.state = ThreadReducer(b, reduction, threads, blocks)
                       .reduce(result.state, isRepeated(op));
  }
  result.state.push_back(result.valid);
  op->replaceAllUsesWith(getValues(result.state));
  op.erase();
  return success();
}

namespace {
struct LowerReductions : impl::FuserLowerReductionsBase<LowerReductions> {
  void runOnOperation() override {
    if (!holdsAnyOf<AllReduceOp>(getOperation()))
      return markAllAnalysesPreserved();
    if (failed(lowerCollectives<AllReduceOp>(getOperation(), lower)))
      signalPassFailure();
  }
};
} // namespace

} // namespace mlir::fuser
