//===- LowerSort.cpp - Lowers the ops that work on a whole row ------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "fuser/Conversion/Sort/Passes.h"

#include "../Collectives/Lowering.h"
#include "Row.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

namespace mlir::fuser {
#define GEN_PASS_DEF_FUSERLOWERSORT
#include "fuser/Conversion/Sort/Passes.h.inc"

/// Checks that the launch around `op` suits it.
template <typename Op>
static LogicalResult verifyLaunch(Op op, RowShape shape) {
  if (failed(verifyPlacement(op, op.getLength())))
    return failure();
  gpu::KernelDim3 block =
      op->template getParentOfType<gpu::LaunchOp>().getBlockSizeOperandValues();
  for (Value size : {block.x, block.y, block.z}) {
    if (getConstantIntValue(size).value_or(0) < 1)
      return op.emitOpError("needs constant, positive block sizes");
    shape.blockThreads *= *getConstantIntValue(size);
  }
  SmallVector<ParallelType> over = getParallelTypes(op.getOver());
  if (llvm::is_contained(over, ParallelType::BlockX))
    shape.threads = *getConstantIntValue(block.x);
  shape.spansBlocks = llvm::any_of(
      over, [](ParallelType type) { return type != ParallelType::BlockX; });
  shape.repeated = isRepeated(op);
  shape.items = op.getItems();
  if (auto vector = dyn_cast<VectorType>(op.getReadType()))
    shape.lanes = vector.getNumElements();
  if (std::is_same_v<Op, SortRowOp> && !shape.algorithm)
    return success();
  if (std::optional<std::string> problem = shape.findProblem())
    return op.emitOpError(*problem);
  return success();
}

static LogicalResult lowerSort(SortRowOp op) {
  RowShape shape;
  shape.algorithm = op.getAlgorithm();
  if (op.getBound())
    shape.bound = int64_t(*op.getBound());
  if (failed(verifyLaunch(op, shape)))
    return failure();

  DeviceBuilder b(op);
  KeyedRow row(b, op);
  auto sort = [&]() -> Vals {
    if (op.getAlgorithm() == SortAlgorithm::Select)
      return {sortBySelection(row)};
    if (op.getAlgorithm() == SortAlgorithm::Network)
      sortByNetwork(row);
    else if (op.getAlgorithm() == SortAlgorithm::Radix)
      sortByRadix(row);
    else
      sortByCounting(row);
    return {b.boolean(true)};
  };
  Val valid = b.ifElse(row.count != 0, sort, b.boolean(true)).front();
  // The next run must not overwrite the shared memory that this one still
  // reads.
  if (row.repeated)
    row.sync();
  op.getValid().replaceAllUsesWith(valid);
  op.erase();
  return success();
}

template <typename Op, void (*Build)(const Row &, Op)>
static LogicalResult lowerWith(Op op) {
  if (failed(verifyLaunch(op, RowShape())))
    return failure();
  DeviceBuilder b(op);
  Build(Row(b, op), op);
  op.erase();
  return success();
}

namespace {
struct LowerSort : impl::FuserLowerSortBase<LowerSort> {
  void runOnOperation() override {
    ModuleOp module = getOperation();
    if (!holdsAnyOf<SortRowOp, ScanRowOp, ScatterRowOp>(module))
      return markAllAnalysesPreserved();
    if (failed(lowerCollectives<SortRowOp>(module, lowerSort)) ||
        failed(lowerCollectives<ScanRowOp>(module,
                                           lowerWith<ScanRowOp, scanRow>)) ||
        failed(lowerCollectives<ScatterRowOp>(
            module, lowerWith<ScatterRowOp, scatterRow>)))
      signalPassFailure();
  }
};
} // namespace

} // namespace mlir::fuser
