//===- Row.h - A row, and the threads that work on it -----------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FUSER_LIB_CONVERSION_SORT_ROW_H
#define FUSER_LIB_CONVERSION_SORT_ROW_H

#include "../Collectives/Team.h"
#include "KeyCodec.h"
#include "fuser/Dialect/FuserRowOps.h"

namespace mlir::fuser {

/// The elements that a row op reads, and the threads of a block that share
/// them. Those are consecutive and, but for counting, a power of two in number.
class Row {
public:
  template <typename Op>
  Row(DeviceBuilder &b, Op op)
      : Row(b, op, op.getRead(), op.getLength(), op.getOver(), op.getItems()) {}

  /// `count` consecutive elements, a multiple of `lanes`. Positions from `end`
  /// on get copies of the last vector before it, so no load needs a branch.
  Vals read(Val position, int64_t count, Val end) const;
  /// The same, where `read` yields several values: a tuple for each element.
  SmallVector<Vals> readTuples(Val position, int64_t count, Val end) const;
  Val readOne(Val position) const;
  /// The part of `total` units that is this block's, as a half-open range.
  std::pair<Val, Val> getShare(Val total) const;
  /// A barrier for the threads of the row.
  void sync() const;

  DeviceBuilder &b;
  /// In the type of positions, and as an index on the host.
  Val length, hostLength;
  Type element;
  /// The elements that one read gives, and that one thread holds.
  int64_t lanes, items;
  /// The threads of the row in this block, and this one among them.
  int64_t threads;
  Val thread;
  /// The rows of this block, and this one among them.
  int64_t rows;
  Val row;
  BlockTeam blocks;
  bool repeated;

private:
  Row(DeviceBuilder &b, Operation *op, Region &source, Value length,
      ArrayAttr over, int64_t items);

  Region &source;
};

/// A row that is put in order.
class KeyedRow : public Row {
public:
  KeyedRow(DeviceBuilder &b, SortRowOp op);

  /// Hands over the element that takes `rank`.
  void write(Val rank, Val position, Val key) const;

  KeyCodec codec;
  /// How many elements are wanted, and a power of two that is not below it.
  Val count;
  std::optional<int64_t> bound;

private:
  Region &sink;
};

template <typename T>
struct Prefix {
  /// The values of the earlier threads combined, and of all threads.
  T before, total;
};

/// Takes the earlier tuple first.
using Combine = function_ref<Vals(ArrayRef<Val>, ArrayRef<Val>)>;

/// Scans one tuple from each thread of the row. `repeated` says that the code
/// may run again with no barrier in between.
Prefix<Vals> scanThreads(const Row &row, ArrayRef<Val> tuple,
                         ArrayRef<Val> identity, Combine combine,
                         bool repeated);
Prefix<Val> sumThreads(const Row &row, Val value);

// The algorithms.
void sortByCounting(const KeyedRow &row);
void sortByNetwork(const KeyedRow &row);
/// Returns whether this block wrote the result.
Val sortBySelection(const KeyedRow &row);
void sortByRadix(const KeyedRow &row);
void scanRow(const Row &row, ScanRowOp op);
void scatterRow(const Row &row, ScatterRowOp op);

} // namespace mlir::fuser

#endif // FUSER_LIB_CONVERSION_SORT_ROW_H
