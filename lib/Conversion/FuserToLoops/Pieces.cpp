// Serves shifted, strided, reversed and repeated reads from aligned loads.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

// Each lane's offset is `aligned + constant`, so it lies at a known place in an
// aligned *piece* of memory. With four lanes, a thread's part of the stencil
// `x[i - 1] + x[i] + x[i + 1]` lies in three pieces:
//
//   piece      . . . a | b c d e | f . . .
//   x[i - 1]         a   b c d
//   x[i + 1]               c d e   f
//
// A piece is loaded once, and the lanes are then only a choice of registers.
// --fuser-lower-vectors later shrinks it to the lanes in use, here to `a` and
// `f`. The same serves `x[2 * i]`, `x[i / 2]`, `x[n - 1 - i]` and
// `x[(i + 1) % n]`, since the lanes' offsets are simplified one by one.

#include "Indexer.h"

#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/TypeUtilities.h"

#include <numeric>

using namespace mlir;
using namespace mlir::fuser;

/// Returns the widest piece into which the whole buffer can be divided. Any
/// piece that holds one of the buffer's elements is then safe to read.
static int64_t getPieceLimit(const KernelBuffer &buffer) {
  if (!buffer.isReadOnly || !buffer.span)
    return 1;
  int64_t widest = std::min(buffer.alignment, kMaxAccessBytes) /
                   getElementBytes(buffer.memref.getType());
  return std::gcd(std::max<int64_t>(widest, 1), buffer.span.getKnownFactor());
}

Value Indexer::getPiece(const KernelBuffer &buffer, Expr offset, int64_t width,
                        Value condition) {
  std::tuple key(buffer.memref, offset, condition);
  for (const Scope &scope : llvm::reverse(scopes))
    if (Value known = scope.pieces.lookup(key))
      return known;
  Value piece = read(buffer, {offset, width, width}, condition);
  return scopes.back().pieces[key] = piece;
}

Value Indexer::loadFromPieces(const KernelBuffer &buffer, Expr offset,
                              ArrayRef<Bound> bounds) {
  // A piece that depends on data would be read at the current position, where
  // readers that are built at the anchor could not share it.
  int64_t limit = getPieceLimit(buffer);
  if (limit == 1 || dependsOnData(offset) ||
      llvm::any_of(bounds,
                   [](Bound bound) { return dependsOnData(bound.index); }))
    return nullptr;

  struct Piece {
    int64_t width;
    /// Each pair is a lane of the result and its position in the piece.
    SmallVector<std::pair<int64_t, int64_t>> readers;
  };
  llvm::MapVector<Expr, Piece> pieces;
  bool hasWidePiece = false;
  for (int64_t number : llvm::seq(getLaneCount())) {
    Expr own = atLane(offset, number);
    int64_t constant = own.getConstantTerm();
    int64_t width = std::gcd(getAlignment(own - constant), limit);
    int64_t place = llvm::mod(constant, width);
    Piece &piece = pieces[own - place];
    piece.width = width;
    piece.readers.emplace_back(number, place);
    hasWidePiece |= width > 1;
  }
  if (!hasWidePiece && pieces.size() == static_cast<size_t>(getLaneCount()))
    return nullptr;

  SmallVector<Value> lanes(getLaneCount());
  for (auto &[start, piece] : pieces) {
    auto conditions = llvm::map_to_vector(piece.readers, [&](auto reader) {
      return getCondition(bounds, reader.first);
    });
    Value condition = conditions.front();
    // If the piece's lanes have different conditions, the piece is read
    // wherever it is inside the buffer.
    if (!llvm::all_equal(conditions)) {
      SmallVector<Bound> needed = getMask(bounds).some;
      needed.push_back({start, buffer.span});
      condition = getCondition(needed);
    }
    Value loaded = getPiece(buffer, start, piece.width, condition);
    for (auto [number, place] : piece.readers)
      lanes[number] = b.getLane(loaded, place);
  }
  return vector::FromElementsOp::create(b, getVectorType(lanes[0].getType()),
                                        lanes);
}
