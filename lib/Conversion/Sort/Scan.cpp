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
  Val combine(Val lhs, Val rhs) const;
  Prefix scan(Val value, bool repeated) const;
  Vals readItems(Val position) const;
  Val totalEarlierBlocks() const;
  void writeItems(Val position, ArrayRef<Val> results) const;

  const Row &row;
  DeviceBuilder &b;
  Combiner kind;
  Region &sink;
  /// The type in which elements are combined.
  Type wide;
  Val identity, begin, end;
  int64_t tileSize;
};
} // namespace

Scan::Scan(const Row &row, ScanRowOp op)
    : row(row), b(row.b), kind(op.getKind()), sink(op.getWrite()),
      wide(row.element), tileSize(row.threads * row.items) {
  if (isa<FloatType>(wide) && wide.getIntOrFloatBitWidth() < 32)
    wide = b.getF32Type();
  identity = b.constant(wide, getIdentity(kind, wide));
  auto [first, last] = row.getShare(divideUp(row.length, tileSize));
  begin = first * tileSize;
  end = umin(last * tileSize, row.length);
}

void Scan::run() {
  Val carried = row.blocks.member.bound > 1 ? totalEarlierBlocks() : identity;
  b.forRange(begin, end, tileSize, &carried, [&](Val tile) {
    Val position = tile + row.thread * row.items;
    Vals items = readItems(position);
    for (size_t i = 1; i < items.size(); ++i)
      items[i] = combine(items[i - 1], items[i]);
    Prefix prefix = scan(items.back(), /*repeated=*/true);
    Val before = combine(carried, prefix.before);
    for (Val &item : items)
      item = combine(before, item);
    writeItems(position, items);
    carried = combine(carried, prefix.total);
  });
}

Val Scan::combine(Val lhs, Val rhs) const {
  return b.wrap(LaneBuilder(b.getLoc(), b).combine(kind, lhs, rhs));
}

Prefix Scan::scan(Val value, bool repeated) const {
  return scanThreads(
      row, value, identity, [&](Val lhs, Val rhs) { return combine(lhs, rhs); },
      repeated);
}

/// The items past the end are copies. They follow every real one, and only the
/// last block has any, so they reach no result.
Vals Scan::readItems(Val position) const {
  Vals items = row.read(position, row.items, end);
  if (wide != row.element)
    for (Val &item : items)
      item = b.make<arith::ExtFOp>(wide, Value(item));
  return items;
}

Val Scan::totalEarlierBlocks() const {
  Val total = identity;
  b.forRange(begin, end, tileSize, &total, [&](Val tile) {
    for (Val item : readItems(tile + row.thread * row.items))
      total = combine(total, item);
  });
  total = scan(total, /*repeated=*/false).total;

  // Each turn has a total for each row of each block.
  Val slots =
      onHost(b, [&] { return row.blocks.hostMembers * (2 * row.rows); });
  TupleBuffer totals(
      row.blocks.getWorkspace(
          32,
          onHost(b, [&] { return slots * TupleBuffer::getSlotWords(wide); })),
      wide, onHost(b, [&] { return b.fromIndex(slots); }));
  const Coordinate &block = row.blocks.member;
  Val turn = alternate(b);
  Val first = (turn * row.rows + row.row) * block.extent;
  b.ifThen(row.thread == 0, [&] { totals.store(first + block.index, total); });
  GridBarrier(b, row.blocks).sync(turn);

  Val earlier = identity;
  b.forRange(row.thread, block.index, row.threads, &earlier, [&](Val other) {
    earlier = combine(earlier, totals.load(first + other).front());
  });
  return scan(earlier, /*repeated=*/false).total;
}

void Scan::writeItems(Val position, ArrayRef<Val> results) const {
  for (int64_t i = 0; i < row.items; i += row.lanes) {
    b.ifThen(position + i < end, [&] {
      Vals lanes(results.slice(i, row.lanes));
      if (wide != row.element)
        for (Val &lane : lanes)
          lane = b.make<arith::TruncFOp>(row.element, Value(lane));
      b.inlineRegion(sink, {position + i, b.join(lanes)});
    });
  }
}

void scanRow(const Row &row, ScanRowOp op) { Scan(row, op).run(); }

} // namespace mlir::fuser
