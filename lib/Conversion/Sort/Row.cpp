//===- Row.cpp - A row, and the threads that work on it -------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Row.h"

#include "fuser/Dialect/FuserKernelOps.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "mlir/IR/TypeUtilities.h"

namespace mlir::fuser {

Row::Row(DeviceBuilder &b, Operation *op, Region &source, Value length,
         ArrayAttr over, int64_t items)
    : b(b), hostLength(b.wrap(length)), items(items),
      blocks(b, getParallelTypes(over)), repeated(isRepeated(op)),
      source(source) {
  this->length = b.fromIndex(
      length, source.getArgument(0).getType().getIntOrFloatBitWidth());
  Type type = source.front().getTerminator()->getOperand(0).getType();
  element = getElementTypeOrSelf(type);
  lanes = isa<VectorType>(type) ? cast<VectorType>(type).getNumElements() : 1;

  ThreadTeam team(b, getParallelTypes(over));
  threads = team.getMember().bound;
  thread = team.getMember().index;
  rows = team.team.bound;
  row = team.team.index;
}

/// Moves the loads among `ops` to their front, with what their addresses need.
/// The assembler moves none past a branch, such as a division has, so each
/// would wait for the one before it.
static void startLoadsTogether(Block &block, Block::iterator begin,
                               Block::iterator end) {
  auto ops =
      llvm::to_vector(llvm::make_pointer_range(llvm::make_range(begin, end)));
  auto isLoad = [](Operation *op) {
    return isa<LoadOp>(op) && cast<LoadOp>(op).getReadonly();
  };
  DenseSet<Operation *> fixed, early;
  for (Operation *op : ops)
    if ((!isLoad(op) && !isMemoryEffectFree(op)) || op->getNumRegions() > 0 ||
        llvm::any_of(op->getOperands(), [&](Value operand) {
          return fixed.contains(operand.getDefiningOp());
        }))
      fixed.insert(op);
  for (Operation *op : llvm::reverse(ops))
    if (isLoad(op) ? !fixed.contains(op)
                   : llvm::any_of(op->getUsers(), [&](Operation *user) {
                       return early.contains(user);
                     }))
      early.insert(op);
  for (Operation *op : ops)
    if (!early.contains(op))
      op->moveBefore(&block, end);
}

SmallVector<Vals> Row::readTuples(Val position, int64_t count, Val end) const {
  Block &block = *b.getInsertionBlock();
  size_t earlier = std::distance(block.begin(), b.getInsertionPoint());
  SmallVector<Vals> tuples(count);
  for (int64_t i = 0; i < count; i += lanes)
    for (Val vector : b.inlineRegion(source, umin(position + i, end - lanes)))
      for (auto [lane, value] : llvm::enumerate(vector.getLanes()))
        tuples[i + lane].push_back(value);
  startLoadsTogether(block, std::next(block.begin(), earlier),
                     b.getInsertionPoint());
  return tuples;
}

Vals Row::read(Val position, int64_t count, Val end) const {
  return llvm::map_to_vector<3>(readTuples(position, count, end),
                                [](const Vals &tuple) { return tuple[0]; });
}

Val Row::readOne(Val position) const {
  Vals vector = read(position - position % lanes, lanes, length);
  Val value = vector.front();
  for (int64_t lane = 1; lane < lanes; ++lane)
    value = choose(position % lanes == lane, vector[lane], value);
  return value;
}

std::pair<Val, Val> Row::getShare(Val total) const {
  Val each = divideUp(total, blocks.member.extent);
  Val begin = umin(each * blocks.member.index, total);
  return {begin, umin(begin + each, total)};
}

void Row::sync() const {
  if (threads > kWarpSize)
    b.syncBlock();
  else if (threads > 1)
    b.syncWarp();
}

KeyedRow::KeyedRow(DeviceBuilder &b, SortRowOp op)
    : Row(b, op), codec(element, op.getDescending(), op.getIsUnsigned()),
      count(b.fromIndex(op.getCount(), length.getWidth())),
      sink(op.getWrite()) {
  if (op.getBound())
    bound = int64_t(llvm::PowerOf2Ceil(*op.getBound()));
}

void KeyedRow::write(Val rank, Val position, Val key) const {
  rank = rank.resize(length.getWidth());
  position = position.resize(length.getWidth());
  // A key has lost the sign of a zero and the payload of a NaN.
  auto reread = [&] { return Vals{readOne(position)}; };
  Val value = b.ifElse(codec.isAmbiguous(key), reread, codec.decode(key))[0];
  b.inlineRegion(sink, {rank, position, value});
}

/// The inclusive scan of each run of `width` lanes.
static Vals scanLanes(Vals tuple, Val lane, int64_t width, Combine combine) {
  DeviceBuilder &b = lane.getBuilder();
  for (int64_t step = 1; step < width; step *= 2) {
    Vals earlier = b.shuffle(tuple, gpu::ShuffleMode::UP, b.i32(step));
    tuple = choose(lane >= step, combine(earlier, tuple), tuple);
  }
  return tuple;
}

Prefix<Vals> scanThreads(const Row &row, ArrayRef<Val> tuple,
                         ArrayRef<Val> identity, Combine combine,
                         bool repeated) {
  if (row.threads == 1)
    return {Vals(identity), Vals(tuple)};
  DeviceBuilder &b = row.b;
  auto fromLane = [&](ArrayRef<Val> source, Val lane) {
    return b.shuffle(source, gpu::ShuffleMode::IDX, lane);
  };
  int64_t width = std::min(row.threads, kWarpSize);
  Val lane = row.thread % width;
  Vals through = scanLanes(Vals(tuple), lane, width, combine);
  Vals before = choose(lane == 0, identity,
                       b.shuffle(through, gpu::ShuffleMode::UP, b.i32(1)));
  if (row.threads <= kWarpSize)
    return {before, fromLane(through, b.getThread() % kWarpSize | (width - 1))};

  SmallVector<Type> types = getTypes(tuple);
  int64_t warps = row.threads / kWarpSize, slots = warps * row.rows;
  int64_t size = slots * TupleBuffer::getSlotWords(types);
  Buffer words = Buffer::getShared(b, "totals", 32, repeated ? 2 * size : size);
  if (repeated)
    words = words + alternate(b) * size;
  TupleBuffer totals(words, types, b.i32(slots));
  Val first = row.row * warps, warp = row.thread / kWarpSize;
  b.ifThen(lane == kWarpSize - 1, [&] { totals.store(first + warp, through); });
  b.syncBlock();
  Vals scanned = scanLanes(totals.load(first + lane % warps), lane % warps,
                           warps, combine);
  Vals earlier = fromLane(scanned, umax(warp, 1) - 1);
  return {choose(warp == 0, before, combine(earlier, before)),
          fromLane(scanned, b.i32(warps - 1))};
}

Prefix<Val> sumThreads(const Row &row, Val value) {
  auto [before, total] = scanThreads(
      row, value, value.like(0),
      [](ArrayRef<Val> lhs, ArrayRef<Val> rhs) {
        return Vals{lhs[0] + rhs[0]};
      },
      /*repeated=*/false);
  return {before[0], total[0]};
}

} // namespace mlir::fuser
