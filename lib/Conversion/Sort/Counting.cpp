//===- Counting.cpp - Orders a row under any schedule ---------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// An element's rank is the number of elements that come before it. Counting
// them takes quadratic time, but no memory and no barrier, so it works in the
// loops that suit no other algorithm.
//
//===----------------------------------------------------------------------===//

#include "Row.h"

namespace mlir::fuser {

void sortByCounting(const KeyedRow &row) {
  DeviceBuilder &b = row.b;
  const Coordinate &block = row.blocks.member;
  Val first =
      block.index.resize(row.length.getWidth()) * row.threads + row.thread;
  b.forRange(first, row.length, block.extent * row.threads, [&](Val position) {
    Val key = row.codec.encode(row.readOne(position));
    Val rank = position.like(0), start = rank;
    b.whileDo(
        {&rank, &start},
        [&] { return (start < row.length) & (rank < row.count); },
        [&] {
          for (Val value : row.read(start, row.lanes, row.length)) {
            Val other = row.codec.encode(value);
            rank = rank + choose(start < position, other <= key, other < key);
            start = start + 1;
          }
        });
    b.ifThen(rank < row.count, [&] { row.write(rank, position, key); });
  });
}

} // namespace mlir::fuser
