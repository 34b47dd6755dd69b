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
//
// In rows of odd length the place in a piece is known only at run time. Lanes
// that are narrower than a word are then shifted out of the pieces' words.

#include "Indexer.h"

#include "fuser/Dialect/FuserLoopOps.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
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

Value Indexer::loadShifted(const KernelBuffer &buffer, const Run &run) {
  // Pieces of two words take few requests, and one select for each word.
  constexpr int64_t kWordBytes = 4, kPieceBytes = 8;
  Type element = getElementTypeOrSelf(buffer.memref);
  int64_t bytes = getElementBytes(element);
  int64_t piece = std::min(buffer.alignment, kPieceBytes) / bytes;
  int64_t perWord = kWordBytes / bytes;
  if (run.width >= perWord || element.isInteger(1) || piece < perWord ||
      run.count * bytes % kPieceBytes != 0 || !buffer.reach ||
      buffer.leadingRun < piece)
    return nullptr;

  auto number = [&](int64_t value) { return b.integer(indexType, value); };
  Type word = b.getI32Type();
  Value base = getScalar(run.base);
  Value first = b.apply<arith::AndIOp>(base, number(-piece));
  auto pieceType = VectorType::get({piece}, element);
  auto toWords = [&](Value lanes) -> Value {
    return vector::BitCastOp::create(
        b, VectorType::get({piece / perWord}, word), lanes);
  };
  // What follows the last whole piece is read element by element, once. Any
  // other piece outside the buffer holds no lane that counts.
  Expr end =
      divide(buffer.reach, buffer.reach.getContext().getConstant(piece)).first *
      piece;
  auto readTail = [&] {
    auto lanes = llvm::map_to_vector(llvm::seq(piece), [&](int64_t i) {
      return getPiece(buffer, clamped(end + i, buffer.reach), 1, nullptr);
    });
    return toWords(vector::FromElementsOp::create(b, pieceType, lanes));
  };
  Value tail =
      end == buffer.reach ? nullptr : buildEarly(/*isLate=*/false, readTail);
  SmallVector<Value> words;
  for (int64_t start = 0; start <= run.count; start += piece) {
    Value wanted = b.apply<arith::AddIOp>(first, number(start));
    Value offset = b.combine(Combiner::UMin, wanted, getScalar(end - piece));
    Value loaded =
        toWords(ReadOp::create(b, pieceType, buffer.memref, offset,
                               /*condition=*/nullptr,
                               /*width=*/nullptr, /*readonly=*/true));
    if (tail)
      loaded = b.select(b.compare(arith::CmpIPredicate::eq, wanted, offset),
                        loaded, tail);
    for (int64_t part : llvm::seq(piece / perWord))
      words.push_back(b.getLane(loaded, part));
  }

  int64_t count = run.count / perWord;
  if (piece > perWord) {
    Value skips =
        b.compare(arith::CmpIPredicate::ne,
                  b.apply<arith::AndIOp>(base, number(perWord)), number(0));
    for (int64_t part : llvm::seq(count + 1))
      words[part] = b.select(skips, words[part + 1], words[part]);
  }
  // A funnel shift takes its distance modulo the word's width.
  Value bits =
      b.apply<arith::MulIOp>(b.resize(base, word), b.integer(word, 8 * bytes));
  for (int64_t part : llvm::seq(count))
    words[part] = LLVM::FshrOp::create(b, words[part + 1], words[part], bits);
  Value joined = vector::FromElementsOp::create(
      b, VectorType::get({count}, word), ArrayRef(words).take_front(count));
  return vector::BitCastOp::create(b, getVectorType(element), joined);
}
