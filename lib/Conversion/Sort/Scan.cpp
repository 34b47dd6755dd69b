//===- Scan.cpp - The running combination along a row ---------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A block takes its stretch of the row a tile at a time, and carries the total
// of the earlier tiles. Where blocks share a row, each first totals its
// stretch, and starts from the totals of those before it. Looking back at
// whichever of them has finished would save that read, but the rounding would
// depend on their timing.
//
//===----------------------------------------------------------------------===//

#include "Row.h"

namespace mlir::fuser {

namespace {
class Scan {
public:
  Scan(const Row &row, ScanRowOp op);
  void run();

private:
  Vals combine(ArrayRef<Val> earlier, ArrayRef<Val> later) const;
  Prefix<Vals> scan(ArrayRef<Val> tuple, bool repeated) const;
  /// This thread's items of a tile, each combined with those before it.
  SmallVector<Vals> readItems(Val tile) const;
  /// Combines what `getPart` gives each thread in each turn of a loop.
  Vals total(Val from, Val to, int64_t step,
             function_ref<Vals(Val)> getPart) const;
  Vals totalStretch() const;
  Vals totalEarlierBlocks() const;
  void writeItems(Val tile, ArrayRef<Vals> results) const;

  const Row &row;
  DeviceBuilder &b;
  std::optional<Combiner> kind;
  MutableArrayRef<Region> combiner;
  Region &sink;
  /// A built-in combiner works on 16-bit floats in f32.
  bool isWidened;
  Vals identity;
  Val begin, end;
  int64_t tileSize;
};
} // namespace

Scan::Scan(const Row &row, ScanRowOp op)
    : row(row), b(row.b), kind(op.getKind()), combiner(op.getCombiner()),
      sink(op.getWrite()), isWidened(kind && isa<FloatType>(row.element) &&
                                     row.element.getIntOrFloatBitWidth() < 32),
      tileSize(row.threads * row.items) {
  if (kind) {
    Type type = isWidened ? b.getF32Type() : row.element;
    identity = {b.constant(type, getIdentity(*kind, type))};
  } else {
    for (TypedAttr state : op.getIdentities()->getAsRange<TypedAttr>())
      identity.push_back(b.constant(state.getType(), state));
  }
  auto [first, last] = row.getShare(divideUp(row.length, tileSize));
  begin = first * tileSize;
  end = umin(last * tileSize, row.length);
}

void Scan::run() {
  Vals carried = row.blocks.member.bound > 1 ? totalEarlierBlocks() : identity;
  b.forRange(begin, end, tileSize, carried, [&](Val tile) {
    SmallVector<Vals> items = readItems(tile);
    Prefix<Vals> prefix = scan(items.back(), /*repeated=*/true);
    Vals before = combine(carried, prefix.before);
    for (Vals &item : items)
      item = combine(before, item);
    writeItems(tile, items);
    carried = combine(carried, prefix.total);
  });
}

Vals Scan::combine(ArrayRef<Val> earlier, ArrayRef<Val> later) const {
  if (kind)
    return {b.wrap(
        LaneBuilder(b.getLoc(), b).combine(*kind, earlier[0], later[0]))};
  Vals both(earlier);
  llvm::append_range(both, later);
  return b.inlineRegion(combiner[0], both);
}

Prefix<Vals> Scan::scan(ArrayRef<Val> tuple, bool repeated) const {
  return scanThreads(
      row, tuple, identity,
      [&](ArrayRef<Val> lhs, ArrayRef<Val> rhs) { return combine(lhs, rhs); },
      repeated);
}

/// The items past the end are copies. They follow every real one, and only the
/// last block has any, so they reach no result.
SmallVector<Vals> Scan::readItems(Val tile) const {
  SmallVector<Vals> items =
      row.readTuples(tile + row.thread * row.items, row.items, end);
  if (isWidened)
    for (Vals &item : items)
      item[0] = b.make<arith::ExtFOp>(b.getF32Type(), Value(item[0]));
  for (size_t i = 1; i < items.size(); ++i)
    items[i] = combine(items[i - 1], items[i]);
  return items;
}

/// The built-in combiners commute, so the threads meet only once, at the end.
Vals Scan::total(Val from, Val to, int64_t step,
                 function_ref<Vals(Val)> getPart) const {
  Vals sum = identity;
  b.forRange(from, to, step, sum, [&](Val turn) {
    Vals part = getPart(turn);
    sum = combine(sum, kind ? part : scan(part, /*repeated=*/true).total);
  });
  return kind ? scan(sum, /*repeated=*/false).total : sum;
}

/// Tiles that commute are read in pairs, and backwards, which leaves in L2 what
/// is scanned first.
Vals Scan::totalStretch() const {
  if (!kind)
    return total(begin, end, tileSize,
                 [&](Val tile) { return readItems(tile).back(); });
  Val pairs = divideUp(umax(end, begin) - begin, 2 * tileSize);
  return total(pairs.like(0), pairs, 1, [&](Val done) {
    Val first = begin + (pairs - 1 - done) * (2 * tileSize);
    Vals one = readItems(first).back();
    Vals other = readItems(first + tileSize).back();
    return combine(one, choose(first + tileSize < end, other, identity));
  });
}

Vals Scan::totalEarlierBlocks() const {
  Vals own = totalStretch();

  // Each turn has a total for each row of each block.
  SmallVector<Type> types = getTypes(identity);
  Val slots =
      onHost(b, [&] { return row.blocks.hostMembers * (2 * row.rows); });
  TupleBuffer totals(
      row.blocks.getWorkspace(
          32,
          onHost(b, [&] { return slots * TupleBuffer::getSlotWords(types); })),
      types, onHost(b, [&] { return b.fromIndex(slots); }));
  const Coordinate &block = row.blocks.member;
  Val turn = alternate(b);
  Val first = (turn * row.rows + row.row) * block.extent;
  b.ifThen(row.thread == 0, [&] { totals.store(first + block.index, own); });
  GridBarrier(b, row.blocks).sync(turn);

  return total(b.i32(0), block.index, row.threads, [&](Val start) {
    Val other = start + row.thread;
    return b.ifElse(
        other < block.index, [&] { return totals.load(first + other); },
        identity);
  });
}

void Scan::writeItems(Val tile, ArrayRef<Vals> results) const {
  Val position = tile + row.thread * row.items;
  for (int64_t i = 0; i < row.items; i += row.lanes) {
    b.ifThen(position + i < end, [&] {
      Vals arguments = {position + i};
      for (size_t state = 0; state < identity.size(); ++state) {
        Vals lanes;
        for (const Vals &result : results.slice(i, row.lanes))
          lanes.push_back(isWidened ? b.make<arith::TruncFOp>(
                                          row.element, Value(result[state]))
                                    : result[state]);
        arguments.push_back(b.join(lanes));
      }
      b.inlineRegion(sink, arguments);
    });
  }
}

void scanRow(const Row &row, ScanRowOp op) { Scan(row, op).run(); }

} // namespace mlir::fuser
