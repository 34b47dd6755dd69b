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

#include "../Collectives/DeviceBuilder.h"
#include "../Collectives/Lowering.h"
#include "Barriers.h"
#include "fuser/Conversion/Export/Passes.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/UB/IR/UBOps.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

#include <numeric>

namespace mlir::fuser {
#define GEN_PASS_DEF_FUSERCUTBARRIERS
#include "fuser/Conversion/Export/Passes.h.inc"

/// A thread has 255 registers, so a longer local buffer is in memory anyway.
constexpr int64_t kMaxUnrolledCopy = 256;
/// Where the launch's number does not tell, this word of a frame holds the
/// barrier at which the thread stopped.
constexpr int64_t kPlaceWord = 0, kFinished = INT32_MAX;

namespace {
class Cutter {
public:
  Cutter(gpu::LaunchOp launch, const Barriers &barriers, scf::ForOp launches)
      : launch(launch), barriers(barriers), launches(launches),
        host(launch.getLoc(), launches), b(barriers.getAll().front()) {}

  void run();

private:
  Value allocate(Type element, Value count);
  void locateThread();
  /// Sets aside words of the frame, and returns the first.
  int64_t reserve(TypeRange types);
  void save(int64_t first, ValueRange values);
  Vals restore(int64_t first, TypeRange types);
  Value getSize(AllocOp buffer);
  void forEachPiece(AllocOp buffer, function_ref<void(Val, Type)> visit);
  void copy(AllocOp buffer, bool isSaving);
  void clearKeptSharedMemory();

  Val getTarget() { return b.make<LoadOp>(b.getI32Type(), target, b.i32(0)); }
  void setTarget(Val number) { StoreOp::create(b, number, target, b.i32(0)); }

  void cut(ArrayRef<Operation *> ops, ValueRange arguments);
  void skipStretch(ArrayRef<Operation *> ops, ValueRange given);
  void suspend(Operation *barrier);
  ValueRange enter(Operation *holder);

  gpu::LaunchOp launch;
  const Barriers &barriers;
  scf::ForOp launches;
  ImplicitLocOpBuilder host;
  DeviceBuilder b;

  /// The block's and the thread's numbers in the grid, and how many of each
  /// there are on the host. A word of all threads' frames lies together.
  Val block, thread;
  Value blocks, blockSize, threads;
  Value frame, target;
  int64_t words = 0;
  DenseMap<Operation *, Value> copies;
};
} // namespace

static SmallVector<Operation *> getOps(Block &block) {
  return llvm::to_vector(llvm::make_pointer_range(block));
}

//===----------------------------------------------------------------------===//
// Memory between launches
//===----------------------------------------------------------------------===//

Value Cutter::allocate(Type element, Value count) {
  Value memory =
      gpu::AllocOp::create(host, MemRefType::get(ShapedType::kDynamic, element),
                           Type(), ValueRange(), count, ValueRange())
          .getMemref();
  OpBuilder::InsertionGuard guard(host);
  host.setInsertionPointAfter(launches);
  gpu::DeallocOp::create(host, Type(), ValueRange(), memory);
  return memory;
}

void Cutter::locateThread() {
  auto getVolume = [&](gpu::KernelDim3 sizes) {
    return host.createOrFold<arith::MulIOp>(
        host.createOrFold<arith::MulIOp>(sizes.x, sizes.y), sizes.z);
  };
  gpu::KernelDim3 id = launch.getBlockIds();
  gpu::KernelDim3 grid = launch.getGridSizeOperandValues();
  blocks = getVolume(grid);
  blockSize = getVolume(launch.getBlockSizeOperandValues());
  threads = host.createOrFold<arith::MulIOp>(blocks, blockSize);
  block = b.fromIndex((b.wrap(id.z) * b.wrap(grid.y) + b.wrap(id.y)) *
                              b.wrap(grid.x) +
                          b.wrap(id.x),
                      64);
  thread = block * b.fromIndex(blockSize, 64) + b.getThread();
}

/// An index or a pointer is kept as 64 bits.
static Type getBitsType(Type type) {
  return isa<IndexType, LLVM::LLVMPointerType>(type)
             ? IntegerType::get(type.getContext(), 64)
             : type;
}

int64_t Cutter::reserve(TypeRange types) {
  return std::exchange(
      words, words + countWords(llvm::map_to_vector(types, getBitsType)));
}

void Cutter::save(int64_t first, ValueRange values) {
  Vals bits;
  for (Value value : values)
    bits.push_back(value.getType().isIndex() ? b.fromIndex(value, 64)
                   : isa<LLVM::LLVMPointerType>(value.getType())
                       ? b.make<LLVM::PtrToIntOp>(b.getI64Type(), value)
                       : b.wrap(value));
  for (Val word : packWords(bits))
    StoreOp::create(b, word, frame,
                    thread + b.fromIndex(threads, 64) * first++);
}

Vals Cutter::restore(int64_t first, TypeRange types) {
  if (types.empty())
    return {};
  SmallVector<Type> stored = llvm::map_to_vector(types, getBitsType);
  Vals packed;
  for (int64_t word : llvm::seq(first, first + countWords(stored)))
    packed.push_back(b.make<LoadOp>(b.getI32Type(), frame,
                                    thread + b.fromIndex(threads, 64) * word));
  Vals values = unpackWords(packed, stored);
  for (auto [value, type] : llvm::zip_equal(values, types))
    if (type.isIndex())
      value = b.make<arith::IndexCastOp>(type, Value(value));
    else if (isa<LLVM::LLVMPointerType>(type))
      value = b.make<LLVM::IntToPtrOp>(type, Value(value));
  return values;
}

static bool isShared(AllocOp buffer) {
  return buffer.getMemory() == MemoryType::Shared;
}

Value Cutter::getSize(AllocOp buffer) {
  if (Value size = buffer.getSize())
    return size;
  return arith::ConstantIndexOp::create(host, buffer.getType().getDimSize(0));
}

/// Gives the index and the type of each piece that falls to this thread.
void Cutter::forEachPiece(AllocOp buffer, function_ref<void(Val, Type)> visit) {
  MemRefType type = buffer.getType();
  int64_t size = type.getDimSize(0);
  int64_t lanes = isShared(buffer) && type.hasStaticShape()
                      ? std::gcd(size, kMaxAccessBytes / getElementBytes(type))
                      : 1;
  Type piece = lanes > 1 ? VectorType::get(lanes, type.getElementType())
                         : type.getElementType();
  auto visitAt = [&](Val index) { visit(index, piece); };
  if (isShared(buffer))
    b.forRange(b.getThread() * lanes, b.fromIndex(getSize(buffer)),
               b.fromIndex(blockSize) * lanes, visitAt);
  else if (size > kMaxUnrolledCopy)
    b.forRange(b.i32(0), size, 1, visitAt);
  else
    for (int64_t index : llvm::seq(size))
      visitAt(b.i32(index));
}

void Cutter::copy(AllocOp buffer, bool isSaving) {
  Value size = getSize(buffer);
  Value &outside = copies[buffer];
  if (!outside)
    outside = allocate(buffer.getType().getElementType(),
                       host.createOrFold<arith::MulIOp>(
                           size, isShared(buffer) ? blocks : threads));
  forEachPiece(buffer, [&](Val index, Type piece) {
    Val place = isShared(buffer) ? block * b.fromIndex(size, 64) + index
                                 : thread + b.fromIndex(threads, 64) * index;
    if (isSaving)
      StoreOp::create(b, b.make<LoadOp>(piece, buffer, index), outside, place);
    else
      StoreOp::create(b, b.make<LoadOp>(piece, outside, place), buffer, index);
  });
}

/// A buffer is saved whole, even if the kernel has filled only a part. Tools
/// that look for reads of unwritten memory would report the rest.
void Cutter::clearKeptSharedMemory() {
  SetVector<Operation *> buffers;
  for (Operation *barrier : barriers.getAll())
    buffers.insert_range(
        llvm::make_filter_range(barriers.getKept(barrier), isShared));
  for (Operation *op : buffers) {
    auto buffer = cast<AllocOp>(op);
    forEachPiece(buffer, [&](Val index, Type piece) {
      StoreOp::create(b, b.make<arith::ConstantOp>(b.getZeroAttr(piece)),
                      buffer, index);
    });
  }
  if (!buffers.empty())
    b.syncBlock();
}

//===----------------------------------------------------------------------===//
// Skipping
//===----------------------------------------------------------------------===//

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
  int64_t first = reserve(types);
  Vals results = b.ifElse(
      getTarget() == 0,
      [&] {
        for (Operation *op : moved)
          op->moveBefore(b.getInsertionBlock(), b.getInsertionPoint());
        save(first, values);
        return b.wrapAll(values);
      },
      [&] { return restore(first, types); });
  for (auto [result, operands] : llvm::zip_equal(results, uses))
    for (OpOperand *use : operands)
      use->set(result);
}

void Cutter::suspend(Operation *barrier) {
  Val number = b.i32(barriers.getRange(barrier).first);
  ArrayRef<AllocOp> buffers = barriers.getKept(barrier);
  bool keepsShared = llvm::any_of(buffers, isShared);
  b.ifThen(getTarget() == 0, [&] {
    if (keepsShared && holdsAnyOf<NVVM::CpAsyncOp>(launch)) {
      NVVM::CpAsyncCommitGroupOp::create(b);
      NVVM::CpAsyncWaitGroupOp::create(b, 0);
    }
    if (keepsShared)
      b.syncBlock();
    for (AllocOp buffer : buffers)
      copy(buffer, /*isSaving=*/true);
    if (!barriers.areUnconditional())
      save(kPlaceWord, Value(number));
    NVVM::Exit::create(b);
  });
  b.ifThen(getTarget() == number, [&] {
    for (AllocOp buffer : buffers)
      copy(buffer, /*isSaving=*/false);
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
  int64_t first = reserve(counter.getType());
  b.setInsertionPoint(loop);
  loop.setLowerBound(b.ifElse(
      number != 0, [&] { return restore(first, counter.getType()); },
      b.wrap(loop.getLowerBound()))[0]);
  SmallVector<Operation *> ops = getOps(*loop.getBody());
  b.setInsertionPointToStart(loop.getBody());
  save(first, counter);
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

void Cutter::run() {
  Block &body = launch.getBody().front();
  SmallVector<AllocOp> buffers;
  body.walk([&](AllocOp buffer) { buffers.push_back(buffer); });
  for (AllocOp buffer : llvm::reverse(buffers))
    buffer->moveBefore(&body, body.begin());
  SmallVector<Operation *> all = getOps(body);
  ArrayRef<Operation *> ops = ArrayRef(all).drop_front(buffers.size());

  b.setInsertionPoint(ops.front());
  locateThread();
  auto frameWords = arith::ConstantIndexOp::create(host, 0);
  frame = allocate(b.getI32Type(),
                   arith::MulIOp::create(host, threads, frameWords));
  target = AllocOp::create(b, MemRefType::get(1, b.getI32Type()),
                           MemoryType::Local, "target", Value());

  Val number = b.fromIndex(launches.getInductionVar());
  if (!barriers.areUnconditional()) {
    // The count of launches is only a bound, so some may find nothing to do.
    reserve(b.getI32Type());
    number = b.ifElse(
        number != 0, [&] { return restore(kPlaceWord, b.getI32Type()); },
        number)[0];
    b.ifThen(number == kFinished, [&] { NVVM::Exit::create(b); });
    OpBuilder::InsertionGuard guard(b);
    b.setInsertionPoint(body.getTerminator());
    save(kPlaceWord, Value(b.i32(kFinished)));
  }
  setTarget(number);
  clearKeptSharedMemory();
  cut(ops, {});
  frameWords.setValueAttr(b.getIndexAttr(words));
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
  Cutter(launch, *barriers, launches).run();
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
