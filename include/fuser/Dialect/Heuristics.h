// The parameters of the automatic schedulers.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_DIALECT_HEURISTICS_H
#define FUSER_DIALECT_HEURISTICS_H

#include "fuser/Dialect/FuserDialect.h"

namespace mlir::fuser {

/// The extents into which a scheduler cuts its loops. Each scheduler reads a
/// few of them, and any values that `#fuser.heuristics` accepts give a right
/// result or a diagnostic.
struct Heuristics {
  /// The elements of a vector.
  int64_t lanes = 1;
  /// The multiple of elements on which the vectors of an odd row start.
  int64_t align = 1;
  /// The threads along the contiguous axis.
  int64_t threads = 1;
  /// The threads down the columns of an outer reduction.
  int64_t depth = 1;
  /// The warps of a product's block.
  int64_t warps = 1;
  /// The vectors that a thread has in flight.
  int64_t unroll = 1;
  /// The elements of a sorted or scanned row that a thread holds.
  int64_t items = 1;
  /// The rows of a block, or those of a thread in a pointwise kernel.
  int64_t rows = 1;
  /// The rows that a thread reduces at a time.
  int64_t rowUnroll = 1;
  /// The rows of a product that different threads take.
  int64_t tileRows = 1;
  /// The neighbouring columns of a thread.
  int64_t columns = 1;
  /// The two sides of a transposed tile, and the vectors along them.
  int64_t writeTile = 1, readTile = 1, writeLanes = 1, readLanes = 1;
  /// The blocks that share a reduction: as a cluster, and through memory.
  int64_t cluster = 1, splits = 1;
  /// The blocks that stride over the rows, or that share an ordered row.
  int64_t blocks = 1;
  /// The blocks that must fit one multiprocessor together.
  int64_t minBlocks = 1;
  /// 1 if a row waits in shared memory, and 0 if it does not.
  int64_t shared = 0;
  /// Takes the candidate of this number, from 1, in place of the cheapest.
  int64_t candidate = 0;

  using Parameter = int64_t Heuristics::*;
  /// The parameter with a name such as `row_unroll`; null if there is none.
  static Parameter lookUp(StringRef name);
  static StringRef getName(Parameter parameter);

  /// The values of some of the parameters.
  HeuristicsAttr getAttr(MLIRContext *context,
                         ArrayRef<Parameter> parameters) const;
};

/// Checks the value of a function's `fuser.heuristics`.
LogicalResult verifyOverrides(function_ref<InFlightDiagnostic()> emitError,
                              Attribute overrides);
/// What that value sets for the function's kernel of this number; may be null.
DictionaryAttr getOverrides(Attribute overrides, size_t kernel);

} // namespace mlir::fuser

#endif // FUSER_DIALECT_HEURISTICS_H
