// Runs a kernel with grid-wide barriers as a series of plain launches.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

// The end of a launch is a barrier for the whole grid. So the kernel becomes a
// coroutine: at a barrier each thread notes where it is and exits, and the next
// launch skips to that place.
//
//   a = load ...            if (target == 0) { a = load ...; frame[0] = a }
//                           else             { a = frame[0] }
//   barrier                 if (target == 0) exit
//                           if (target == 1) target = 0
//   store a ...             store a ...
//
// `target` is the barrier to skip to, or 0 once the thread runs. A *stretch* is
// the ops of a block up to one that is or holds a barrier. What later code
// needs of a stretch waits in the thread's frame, unless arithmetic can compute
// it again. A loop around a barrier keeps its counter there too.

#include "../Collectives/Lowering.h"
#include "Barriers.h"
#include "Frames.h"
#include "fuser/Conversion/Export/Passes.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/UB/IR/UBOps.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

namespace mlir::fuser {
#define GEN_PASS_DEF_FUSERCUTBARRIERS
#include "fuser/Conversion/Export/Passes.h.inc"

/// Where the launch's number does not tell, this word of a frame holds the
/// barrier at which the thread stopped.
constexpr int64_t kPlaceWord = 0, kFinished = INT32_MAX;

namespace {
class Cutter {
public:
  /// `b` is at the top of the kernel, after its buffers.
  Cutter(DeviceBuilder &b, const Barriers &barriers, scf::ForOp launches)
      : b(b), barriers(barriers), launches(launches), frames(b, launches) {}

  void run(ArrayRef<Operation *> ops);

private:
  Val getTarget() { return b.make<LoadOp>(b.getI32Type(), target, b.i32(0)); }
  void setTarget(Val number) { StoreOp::create(b, number, target, b.i32(0)); }

  void clearKeptSharedMemory();
  void cut(ArrayRef<Operation *> ops, ValueRange arguments);
  void skipStretch(ArrayRef<Operation *> ops, ValueRange given);
  void suspend(Operation *barrier);
  ValueRange enter(Operation *holder);

  DeviceBuilder &b;
  const Barriers &barriers;
  scf::ForOp launches;
  Frames frames;
  Value target;
};
} // namespace

static SmallVector<Operation *> getOps(Block &block) {
  return llvm::to_vector(llvm::make_pointer_range(block));
}

/// A buffer is saved whole, even if the kernel has filled only a part. Tools
/// that look for reads of unwritten memory would report the rest.
void Cutter::clearKeptSharedMemory() {
  DenseSet<Operation *> cleared;
  for (Operation *barrier : barriers.getAll())
    for (AllocOp buffer : barriers.getKept(barrier))
      if (isShared(buffer) && cleared.insert(buffer).second)
        frames.clear(buffer);
  if (!cleared.empty())
    b.syncBlock();
}

/// Runs `ops` only once the thread has reached its target. `given` are values
/// from just before them that are right only then: the results of the last op
/// that held a barrier, or what a loop carries.
void Cutter::skipStretch(ArrayRef<Operation *> ops, ValueRange given) {
  Block *parent = b.getInsertionBlock();
  DenseSet<Operation *> skipped(ops.begin(), ops.end());
  auto isLater = [&](Operation *user) {
    return !skipped.contains(parent->findAncestorOpInBlock(*user));
  };

  DenseSet<Value> lost(given.begin(), given.end());
  for (Operation *op : ops)
    if (op->getNumRegions() != 0 || !isMemoryEffectFree(op) ||
        llvm::any_of(op->getOperands(),
                     [&](Value operand) { return lost.contains(operand); }))
      lost.insert_range(op->getResults());
  for (Operation *op : llvm::reverse(ops))
    if (llvm::any_of(op->getUsers(), isLater) &&
        !lost.contains(op->getResult(0)))
      skipped.erase(op);
  auto moved = llvm::filter_to_vector(
      ops, [&](Operation *op) { return skipped.contains(op); });

  SmallVector<Value> values(given);
  for (Operation *op : moved)
    llvm::append_range(values, op->getResults());
  SmallVector<SmallVector<OpOperand *>> uses;
  llvm::erase_if(values, [&](Value value) {
    return llvm::none_of(value.getUsers(), isLater);
  });
  for (Value value : values) {
    uses.emplace_back();
    for (OpOperand &use : value.getUses())
      if (isLater(use.getOwner()))
        uses.back().push_back(&use);
  }

  SmallVector<Type> types(ValueRange(values).getTypes());
  int64_t first = frames.reserve(types);
  Vals results = b.ifElse(
      getTarget() == 0,
      [&] {
        for (Operation *op : moved)
          op->moveBefore(b.getInsertionBlock(), b.getInsertionPoint());
        frames.save(first, values);
        return b.wrapAll(values);
      },
      [&] { return frames.restore(first, types); });
  for (auto [result, operands] : llvm::zip_equal(results, uses))
    for (OpOperand *use : operands)
      use->set(result);
}

void Cutter::suspend(Operation *barrier) {
  Val number = b.i32(barriers.getRange(barrier).first);
  ArrayRef<AllocOp> buffers = barriers.getKept(barrier);
  bool keepsShared = llvm::any_of(buffers, isShared);
  b.ifThen(getTarget() == 0, [&] {
    if (keepsShared && holdsAnyOf<NVVM::CpAsyncOp>(launches)) {
      NVVM::CpAsyncCommitGroupOp::create(b);
      NVVM::CpAsyncWaitGroupOp::create(b, 0);
    }
    if (keepsShared)
      b.syncBlock();
    for (AllocOp buffer : buffers)
      frames.save(buffer);
    if (!barriers.areUnconditional())
      frames.save(kPlaceWord, Value(number));
    NVVM::Exit::create(b);
  });
  b.ifThen(getTarget() == number, [&] {
    for (AllocOp buffer : buffers)
      frames.restore(buffer);
    if (keepsShared)
      b.syncBlock();
    setTarget(b.i32(0));
  });
  barrier->erase();
}

/// Runs a loop or a branch only if the thread runs or has its target inside.
/// Returns what stands for its results.
ValueRange Cutter::enter(Operation *holder) {
  Barriers::Range range = barriers.getRange(holder);
  Val number = getTarget();
  auto entered = scf::IfOp::create(
      b, holder->getResultTypes(),
      (number == 0) | ((number >= range.first) & (number <= range.last)),
      /*addThenBlock=*/true, /*addElseBlock=*/true);
  holder->replaceAllUsesWith(entered);
  b.setInsertionPointToEnd(entered.elseBlock());
  scf::YieldOp::create(
      b, llvm::map_to_vector(holder->getResultTypes(), [&](Type type) -> Value {
        return ub::PoisonOp::create(b, type);
      }));
  b.setInsertionPointToEnd(entered.thenBlock());
  holder->moveBefore(scf::YieldOp::create(b, holder->getResults()));

  auto loop = dyn_cast<scf::ForOp>(holder);
  if (!loop) {
    for (Region &branch : holder->getRegions())
      for (Block &block : branch)
        cut(getOps(block), {});
    return entered.getResults();
  }
  Value counter = loop.getInductionVar();
  int64_t first = frames.reserve(counter.getType());
  b.setInsertionPoint(loop);
  loop.setLowerBound(b.ifElse(
      number != 0, [&] { return frames.restore(first, counter.getType()); },
      b.wrap(loop.getLowerBound()))[0]);
  SmallVector<Operation *> ops = getOps(*loop.getBody());
  b.setInsertionPointToStart(loop.getBody());
  frames.save(first, counter);
  cut(ops, loop.getRegionIterArgs());
  return entered.getResults();
}

/// A thread that enters a block runs by the end of the last op that holds a
/// barrier, so the ops after that one stay as they are.
void Cutter::cut(ArrayRef<Operation *> ops, ValueRange arguments) {
  ValueRange given = arguments;
  size_t start = 0;
  for (auto [index, op] : llvm::enumerate(ops)) {
    if (!barriers.getRange(op))
      continue;
    b.setInsertionPoint(op);
    skipStretch(ops.slice(start, index - start), given);
    start = index + 1;
    given = {};
    if (barriers.isBarrier(op))
      suspend(op);
    else
      given = enter(op);
  }
}

void Cutter::run(ArrayRef<Operation *> ops) {
  target = AllocOp::create(b, MemRefType::get(1, b.getI32Type()),
                           MemoryType::Local, "target", Value());

  Val number = b.fromIndex(launches.getInductionVar());
  if (!barriers.areUnconditional()) {
    // The count of launches is only a bound, so some may find nothing to do.
    frames.reserve(b.getI32Type());
    number = b.ifElse(
        number != 0, [&] { return frames.restore(kPlaceWord, b.getI32Type()); },
        number)[0];
    b.ifThen(number == kFinished, [&] { NVVM::Exit::create(b); });
    OpBuilder::InsertionGuard guard(b);
    b.setInsertionPoint(ops.back());
    frames.save(kPlaceWord, Value(b.i32(kFinished)));
  }
  setTarget(number);
  clearKeptSharedMemory();
  cut(ops, {});
}

static LogicalResult cutBarriers(gpu::LaunchOp launch) {
  FailureOr<Barriers> barriers = Barriers::extract(launch);
  if (failed(barriers))
    return failure();
  ImplicitLocOpBuilder host(launch.getLoc(), launch);
  Value count = barriers->buildCount(host).value_or(nullptr);
  if (!count)
    return failure();
  Value zero = arith::ConstantIndexOp::create(host, 0);
  Value one = arith::ConstantIndexOp::create(host, 1);
  auto launches = scf::ForOp::create(
      host, zero, host.createOrFold<arith::AddIOp>(count, one), one);
  launch->moveBefore(launches.getBody()->getTerminator());
  launch->removeAttr(FuserDialect::kCooperative);

  // A buffer lasts for the whole kernel, so its op must not be skipped.
  Block &body = launch.getBody().front();
  SmallVector<AllocOp> buffers;
  body.walk([&](AllocOp buffer) { buffers.push_back(buffer); });
  for (AllocOp buffer : llvm::reverse(buffers))
    buffer->moveBefore(&body, body.begin());
  SmallVector<Operation *> ops(
      ArrayRef(getOps(body)).drop_front(buffers.size()));
  DeviceBuilder b(ops.front());
  Cutter(b, *barriers, launches).run(ops);
  eraseUnusedOps(*launches->getBlock());
  return success();
}

namespace {
struct CutBarriers : impl::FuserCutBarriersBase<CutBarriers> {
  void runOnOperation() override {
    SmallVector<gpu::LaunchOp> cooperative;
    getOperation().walk([&](gpu::LaunchOp launch) {
      if (launch->hasAttr(FuserDialect::kCooperative))
        cooperative.push_back(launch);
    });
    if (cooperative.empty())
      return markAllAnalysesPreserved();
    for (gpu::LaunchOp launch : cooperative)
      if (failed(cutBarriers(launch)))
        return signalPassFailure();
  }
};
} // namespace

} // namespace mlir::fuser
