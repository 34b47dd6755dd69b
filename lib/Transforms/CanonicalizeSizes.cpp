// Gives each class of equal extents one value.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "fuser/Transforms/Passes.h"

#include "fuser/Analysis/Reads.h"
#include "fuser/Analysis/SizeAnalysis.h"
#include "fuser/Dialect/FuserIndexOps.h"
#include "fuser/Dialect/FuserOps.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/AsmState.h"
#include "mlir/IR/OperationSupport.h"

namespace mlir::fuser {
#define GEN_PASS_DEF_FUSERCANONICALIZESIZES
#define GEN_PASS_DEF_FUSERPRINTSIZECLASSES
#include "fuser/Transforms/Passes.h.inc"
} // namespace mlir::fuser

using namespace mlir;
using namespace mlir::fuser;

/// The checks, and all that they read. These establish the classes, so they
/// must keep seeing each argument's own extents.
static DenseSet<Operation *> findCheckedOps(Block &body) {
  DenseSet<Operation *> checked;
  for (Operation &op : llvm::reverse(body)) {
    if (isa<CheckOp, GuardOp>(op))
      checked.insert(&op);
    if (checked.contains(&op))
      for (Value operand : op.getOperands())
        if (!isTensor(operand))
          checked.insert(operand.getDefiningOp());
  }
  return checked;
}

static void replaceSizes(Block &body, const SizeAnalysis &sizes) {
  DenseSet<Operation *> checked = findCheckedOps(body);
  SizeMaterializer materializer(sizes);
  for (Operation &op : body) {
    if (checked.contains(&op))
      continue;
    OpBuilder builder(&op);
    for (OpOperand &operand : op.getOpOperands()) {
      Value size = operand.get();
      if (size.getType().isIndex() &&
          (isa<TensorOpInterface>(op) || size.getDefiningOp<DimOp>()))
        operand.set(materializer.get(builder, size.getLoc(), sizes.get(size)));
    }
  }
}

/// Moves what needs only the arguments to the top, where equal ops are merged.
static void hoistScalars(Block &body, const SizeAnalysis &sizes) {
  DenseMap<size_t, SmallVector<Operation *, 1>> seen;
  Operation *last = nullptr;
  for (Operation &op : llvm::make_early_inc_range(body.without_terminator())) {
    auto isEarly = [&](Value value) { return sizes.isEarly(value); };
    bool isCheck = isa<CheckOp, GuardOp, GuardLayoutOp>(op);
    if (isCheck ? !llvm::all_of(op.getOperands(), isEarly)
                : op.getNumResults() != 1 || !isEarly(op.getResult(0)))
      continue;
    auto &equals = seen[OperationEquivalence::computeHash(
        &op, OperationEquivalence::directHashValue,
        OperationEquivalence::ignoreHashValue,
        OperationEquivalence::IgnoreLocations)];
    auto *twin = llvm::find_if(equals, [&](Operation *other) {
      return OperationEquivalence::isEquivalentTo(
          other, &op, OperationEquivalence::exactValueMatch, nullptr,
          OperationEquivalence::IgnoreLocations);
    });
    if (!isCheck && twin != equals.end()) {
      op.replaceAllUsesWith(*twin);
      continue;
    }
    equals.push_back(&op);
    if (last)
      op.moveAfter(last);
    else
      op.moveBefore(&body, body.begin());
    last = &op;
  }
}

static void refineTypes(Block &body, const SizeAnalysis &sizes) {
  for (TensorOpInterface op :
       llvm::to_vector(body.getOps<TensorOpInterface>())) {
    for (Value result : op->getResults()) {
      auto type = cast<RankedTensorType>(result.getType());
      SmallVector<int64_t> shape(type.getShape());
      for (auto [size, extent] : llvm::zip_equal(shape, sizes.getShape(result)))
        if (extent.getConstant().value_or(-1) >= 0)
          size = extent.getConstantTerm();
      // This op spells one type for its operand and its result.
      if (auto print = dyn_cast<PrintOp>(*op))
        shape = llvm::to_vector(print.getSource().getType().getShape());
      // Only fuser ops are known to accept a more static type.
      auto isForeign = [](OpOperand &use) {
        return !isa<TensorOpInterface, DimOp>(use.getOwner());
      };
      if (shape == type.getShape() || isa<PlaceOp>(op) ||
          (isa<RetypeOp>(op) && llvm::any_of(result.getUses(), isForeign)))
        continue;
      result.setType(type.clone(shape));
      OpBuilder builder(op->getBlock(), std::next(op->getIterator()));
      result.replaceUsesWithIf(
          RetypeOp::create(builder, op.getLoc(), type, result), isForeign);
    }
  }
}

namespace {

struct CanonicalizeSizes
    : fuser::impl::FuserCanonicalizeSizesBase<CanonicalizeSizes> {
  void runOnOperation() override {
    for (auto function : getOperation().getOps<func::FuncOp>()) {
      if (!isTensorFunction(function))
        continue;
      if (failed(normalize(function)) || failed(canonicalize(function)))
        return signalPassFailure();
    }
  }

  /// A size in its new form may need a check in that form, so this goes on
  /// until normalizing adds nothing.
  static LogicalResult canonicalize(func::FuncOp function) {
    constexpr int kMaxRounds = 4;
    Block &body = function.front();
    for (int round = 0; round < kMaxRounds; ++round) {
      {
        SizeAnalysis sizes(function);
        replaceSizes(body, sizes);
        hoistScalars(body, sizes);
        refineTypes(body, sizes);
      }
      eraseDeadOps(body);
      size_t count = body.getOperations().size();
      if (failed(normalize(function)))
        return failure();
      if (body.getOperations().size() == count)
        break;
    }
    return success();
  }
};

struct PrintSizeClasses
    : fuser::impl::FuserPrintSizeClassesBase<PrintSizeClasses> {
  void runOnOperation() override {
    for (auto function : getOperation().getOps<func::FuncOp>())
      if (function.getBody().hasOneBlock())
        print(function);
    markAllAnalysesPreserved();
  }

  static void print(func::FuncOp function) {
    SizeAnalysis sizes(function);
    AsmState state(function);
    llvm::MapVector<Expr, std::string> classes;
    auto add = [&](ValueRange values) {
      for (Value value : llvm::make_filter_range(values, isTensor)) {
        for (auto [axis, extent] : llvm::enumerate(sizes.getShape(value))) {
          if (extent.is(1))
            continue;
          llvm::raw_string_ostream members(classes[extent]);
          members << ' ';
          value.printAsOperand(members, state);
          members << '[' << axis << ']';
        }
      }
    };
    add(function.getArguments());
    for (Operation &op : function.front())
      add(op.getResults());
    for (auto &[extent, members] : classes)
      emitRemark(function.getLoc()) << extent.str() << ":" << members;
  }
};

} // namespace
