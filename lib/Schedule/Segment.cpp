// Moves the ops on tensors into kernels.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "Segments.h"
#include "fuser/Analysis/Reads.h"
#include "fuser/Analysis/Storage.h"
#include "fuser/Dialect/FuserOps.h"
#include "fuser/Schedule/Passes.h"
#include "fuser/Schedule/Scheduler.h"
#include "fuser/Transforms/Passes.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/IRMapping.h"
#include "llvm/ADT/StringSet.h"

namespace mlir::fuser {
#define GEN_PASS_DEF_FUSERSEGMENT
#include "fuser/Schedule/Passes.h.inc"
} // namespace mlir::fuser

using namespace mlir;
using namespace mlir::fuser;

/// A name that says what a kernel computes, such as `welford_rsqrt`.
static std::string getKernelName(const Segment &segment) {
  constexpr size_t kMaxWords = 4;
  llvm::SetVector<StringRef> notable, plain;
  for (Operation *op : segment.ops) {
    StringRef name = op->getName().stripDialect();
    auto reduce = dyn_cast<ReduceOp>(op);
    if (std::optional<Combiner> kind = reduce ? reduce.getKind() : std::nullopt)
      name = kind == Combiner::Add ? "sum" : stringifyCombiner(*kind);
    if (!isa<MapOp>(op)) {
      (op->hasTrait<View>() ? plain : notable).insert(name);
      continue;
    }
    for (Operation &inner : op->getRegion(0).front().without_terminator())
      if (!isa<arith::ConstantOp, CastOpInterface>(inner))
        (isa<math::MathDialect>(inner.getDialect()) ? notable : plain)
            .insert(inner.getName().stripDialect());
  }
  ArrayRef<StringRef> words = (notable.empty() ? plain : notable).getArrayRef();
  return words.empty() ? "cast" : llvm::join(words.take_front(kMaxWords), "_");
}

namespace {

class KernelBuilder {
public:
  explicit KernelBuilder(func::FuncOp function)
      : nextNumber(getFirstFreeNumber(function)) {
    for (Value argument : function.getArguments())
      names.insert(getTensorName(argument));
  }

  /// Copies a segment's ops into a new kernel.
  KernelOp build(const Segment &segment);
  /// Makes the ops outside the kernels read the kernels' results.
  void redirectUses();

private:
  /// The op's own name, unless a copy of it in another kernel has that.
  std::string createName(Operation *op) {
    std::string name = getTensorName(op->getResult(0));
    while (name.empty() || !names.insert(name).second)
      name = "T" + std::to_string(nextNumber++);
    return name;
  }

  llvm::MapVector<Value, Value> stored;
  llvm::StringSet<> names;
  int64_t nextNumber;
};

} // namespace

KernelOp KernelBuilder::build(const Segment &segment) {
  Location loc = segment.ops.back()->getLoc();
  if (auto named = dyn_cast<NameLoc>(loc))
    loc = named.getChildLoc();
  OpBuilder builder(segment.position);
  auto kernel = KernelOp::create(
      builder, loc, TypeRange(ValueRange(segment.outputs.getArrayRef())),
      getKernelName(segment), ValueRange(), StringAttr(),
      segment.why.empty() ? StringAttr() : builder.getStringAttr(segment.why),
      IntegerAttr());
  Block *body = builder.createBlock(&kernel.getBody());

  IRMapping inside;
  for (Operation *op : segment.ops) {
    for (Value operand : op->getOperands()) {
      if (inside.contains(operand))
        continue;
      if (auto constant = operand.getDefiningOp<arith::ConstantOp>();
          constant && !isTensor(operand)) {
        builder.clone(*constant, inside);
        continue;
      }
      Value input = stored.contains(operand) ? stored[operand] : operand;
      kernel.getInputsMutable().append(input);
      inside.map(operand, body->addArgument(input.getType(), input.getLoc()));
    }
    StageOp stage =
        StageOp::wrap(builder, builder.clone(*op, inside), createName(op));
    inside.map(op->getResults(), stage.getResults());
  }
  YieldOp::create(builder, loc,
                  llvm::map_to_vector(segment.outputs, [&](Value output) {
                    return inside.lookup(output);
                  }));
  for (auto [output, result] :
       llvm::zip_equal(segment.outputs, kernel.getResults()))
    stored.try_emplace(output, result);
  return kernel;
}

void KernelBuilder::redirectUses() {
  for (auto [original, result] : stored)
    original.replaceAllUsesWith(result);
  stored.clear();
}

/// Gives a result a tensor of its own where it would otherwise share memory
/// with another result or with an argument that is about to be overwritten, or
/// where its place or its strides are prescribed.
static void copyConstrainedResults(func::FuncOp function) {
  Operation *ret = function.front().getTerminator();
  auto isConstrained = [&](OpOperand &use) {
    return function.getResultAttr(use.getOperandNumber(),
                                  FuserDialect::kAlias) ||
           function.getResultAttr(use.getOperandNumber(),
                                  FuserDialect::kStrideOrder);
  };
  DenseSet<Value> taken;
  for (unsigned result : llvm::seq(function.getNumResults()))
    if (auto alias = function.getResultAttrOfType<IntegerAttr>(
            result, FuserDialect::kAlias))
      taken.insert(function.getArgument(alias.getInt()));
  OpBuilder builder(ret);
  for (OpOperand &use : ret->getOpOperands()) {
    Value value = use.get();
    Value base = value;
    while (base.getDefiningOp() && base.getDefiningOp()->hasTrait<View>())
      base = base.getDefiningOp()->getOperand(0);
    bool isComputed = getProducer(base) != nullptr;
    if (taken.contains(base) ||
        (isConstrained(use) && (value != base || !isComputed)))
      use.set(CopyOp::create(builder, value.getLoc(), value.getType(), value));
    else if (isComputed)
      taken.insert(base);
  }
}

/// Where a kernel cannot safely overwrite an argument, it writes a temporary,
/// and a last kernel copies that.
static void deferUnsafeUpdates(func::FuncOp function, KernelBuilder &kernels,
                               bool whole) {
  Operation *ret = function.front().getTerminator();
  SmallVector<OpOperand *> unsafe;
  for (OpOperand &use : ret->getOpOperands())
    if (function.getResultAttr(use.getOperandNumber(), FuserDialect::kAlias))
      unsafe.push_back(&use);
  if (unsafe.empty())
    return;

  // Deferring one update can make another unsafe, so it is all or none.
  SizeAnalysis sizes(function);
  if (!whole && llvm::all_of(unsafe, [&](OpOperand *use) {
        auto result = dyn_cast<OpResult>(use->get());
        return result && result.hasOneUse() && canWriteInPlace(result, sizes);
      }))
    return;
  OpBuilder builder(ret);
  llvm::MapVector<std::pair<ArrayRef<Expr>, ArrayRef<Expr>>, Segment> segments;
  for (OpOperand *use : unsafe) {
    Value value = use->get();
    Storage storage = getStorage(value, sizes);
    Segment &segment =
        segments[{storage.shape, sizes.getContext().getList(storage.strides)}];
    use->set(CopyOp::create(builder, value.getLoc(), value.getType(), value));
    segment.ops.insert(use->get().getDefiningOp());
    segment.outputs.insert(use->get());
    segment.why = "it overwrites an input that earlier kernels still read";
    segment.position = ret;
  }
  for (const Segment &segment : segments.values())
    kernels.build(segment);
  kernels.redirectUses();
}

/// Erases the ops that the kernels replace. The views that are returned stay,
/// after the kernels that now give their sources.
static void eraseOriginals(Block &body) {
  Operation *next = body.getTerminator();
  auto originals =
      llvm::to_vector_of<Operation *>(body.getOps<TensorOpInterface>());
  for (Operation *op : llvm::reverse(originals)) {
    if (op->use_empty()) {
      op->erase();
    } else {
      op->moveBefore(next);
      next = op;
    }
  }
}

LogicalResult fuser::segment(func::FuncOp function, bool whole) {
  if (!function.getBody().hasOneBlock() ||
      function->hasAttr(FuserDialect::kReport))
    return success();
  // Kernels rely on the checks, whichever passes came before.
  if (failed(normalize(function)))
    return failure();
  {
    SizeAnalysis sizes(function);
    Bucket bucket(sizes);
    bucket.specialize();
    bucket.commit();
  }
  if (!isTensorFunction(function))
    return success();
  if (!whole)
    mergeEqualOps(function);
  copyConstrainedResults(function);

  KernelBuilder kernels(function);
  for (const Segment &segment :
       findSegments(function, SizeAnalysis(function), whole))
    kernels.build(segment);
  kernels.redirectUses();
  eraseOriginals(function.front());
  deferUnsafeUpdates(function, kernels, whole);
  eraseDeadOps(function.front());
  return success();
}

namespace {

struct SegmentPass : fuser::impl::FuserSegmentBase<SegmentPass> {
  using FuserSegmentBase::FuserSegmentBase;

  void runOnOperation() override {
    for (auto function : getOperation().getOps<func::FuncOp>())
      if (failed(segment(function, whole)))
        return signalPassFailure();
  }
};

} // namespace
