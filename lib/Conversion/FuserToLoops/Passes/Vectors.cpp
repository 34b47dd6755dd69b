// Cuts reads and writes into the aligned accesses that the hardware has.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "Support.h"

#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/TypeUtilities.h"

namespace mlir::fuser {
#define GEN_PASS_DEF_FUSERLOWERVECTORS
#include "fuser/Conversion/FuserToLoops/Passes.h.inc"
} // namespace mlir::fuser

using namespace mlir;
using namespace mlir::fuser;

/// Returns the type of `width` lanes of an access. One lane is a scalar.
static Type getPieceType(Type accessed, int64_t width) {
  Type element = getElementTypeOrSelf(accessed);
  return width == 1 ? element : VectorType::get({width}, element);
}

static Value advance(LaneBuilder &b, Value offset, int64_t elements) {
  return elements == 0 ? offset
                       : b.apply<arith::AddIOp>(
                             offset, b.integer(offset.getType(), elements));
}

/// Calls `visit` with the offset, the first lane and the width of each piece.
template <typename Op>
static void forEachPiece(LaneBuilder &b, Op access, Type type,
                         function_ref<void(Value, int64_t, int64_t)> visit) {
  int64_t run = getLaneCount(type) / access.getOffsets().size();
  int64_t width = access.getWidth().value_or(run);
  for (auto [number, offset] : llvm::enumerate(access.getOffsets()))
    for (int64_t start = 0; start < run; start += width)
      visit(advance(b, offset, start), number * run + start, width);
}

namespace {

/// Loads only the aligned part of a vector that holds the lanes in use. That is
/// one element at each end of a stencil's window, for example.
struct TrimRead : OpRewritePattern<ReadOp> {
  using OpRewritePattern::OpRewritePattern;

  LogicalResult matchAndRewrite(ReadOp read,
                                PatternRewriter &rewriter) const override {
    int64_t lanes = getLaneCount(read.getType());
    if (read.getCondition() || !read.getReadonly() || !isOnePiece(read) ||
        !llvm::isPowerOf2_64(lanes) || read->use_empty())
      return rewriter.notifyMatchFailure(read, "not one piece of an input");
    SmallVector<std::pair<Operation *, int64_t>> readers;
    for (Operation *user : read->getUsers()) {
      auto extract = dyn_cast<vector::ExtractOp>(user);
      if (!extract || extract.getNumIndices() != 1 ||
          extract.getStaticPosition().front() < 0)
        return rewriter.notifyMatchFailure(read, "any lane may be used");
      readers.emplace_back(user, extract.getStaticPosition().front());
    }
    // The lanes of an aligned part differ only in their low bits.
    int64_t first = readers.front().second;
    int64_t width = 1;
    for (int64_t lane : llvm::make_second_range(readers))
      while ((lane ^ first) >= width)
        width *= 2;
    if (width == lanes)
      return rewriter.notifyMatchFailure(read, "both halves are used");
    first -= first % width;

    LaneBuilder b(read.getLoc(), rewriter);
    Value part = LoadOp::create(
        b, getPieceType(read.getType(), width), read.getBuffer(),
        advance(b, read.getOffsets().front(), first), /*readonly=*/true);
    for (auto [reader, lane] : readers) {
      b.setInsertionPoint(reader);
      rewriter.replaceOp(reader, b.getLane(part, lane - first));
    }
    rewriter.eraseOp(read);
    return success();
  }
};

struct SplitRead : OpRewritePattern<ReadOp> {
  using OpRewritePattern::OpRewritePattern;

  LogicalResult matchAndRewrite(ReadOp read,
                                PatternRewriter &rewriter) const override {
    if (read.getCondition())
      return rewriter.notifyMatchFailure(read, "the read has a condition");
    LaneBuilder b(read.getLoc(), rewriter);
    Type type = read.getType();
    auto load = [&](Type piece, Value offset) -> Value {
      return LoadOp::create(b, piece, read.getBuffer(), offset,
                            read.getReadonly());
    };
    // The back end splits a load at the widest access by itself.
    if (isOnePiece(read) ||
        (read.getOffsets().size() == 1 &&
         *read.getWidth() * getElementBytes(type) == kMaxAccessBytes)) {
      rewriter.replaceOp(read, load(type, read.getOffsets().front()));
      return success();
    }
    SmallVector<Value> lanes;
    forEachPiece(b, read, type, [&](Value offset, int64_t, int64_t width) {
      Value piece = load(getPieceType(type, width), offset);
      for (int64_t lane : llvm::seq(width))
        lanes.push_back(b.getLane(piece, lane));
    });
    rewriter.replaceOp(read,
                       isa<VectorType>(type)
                           ? vector::FromElementsOp::create(b, type, lanes)
                           : lanes.front());
    return success();
  }
};

struct SplitWrite : OpRewritePattern<WriteOp> {
  using OpRewritePattern::OpRewritePattern;

  LogicalResult matchAndRewrite(WriteOp write,
                                PatternRewriter &rewriter) const override {
    LaneBuilder b(write.getLoc(), rewriter);
    Value value = write.getValue();
    auto getPiece = [&](int64_t first, int64_t width) -> Value {
      if (isOnePiece(write))
        return value;
      auto lanes = llvm::map_to_vector(
          llvm::seq(first, first + width),
          [&](int64_t lane) { return b.getLane(value, lane); });
      return width == 1 ? lanes.front()
                        : vector::FromElementsOp::create(
                              b, getPieceType(value.getType(), width), lanes);
    };
    forEachPiece(b, write, value.getType(),
                 [&](Value offset, int64_t first, int64_t width) {
                   StoreOp::create(b, getPiece(first, width), write.getBuffer(),
                                   offset);
                 });
    rewriter.eraseOp(write);
    return success();
  }
};

struct LowerVectors : fuser::impl::FuserLowerVectorsBase<LowerVectors> {
  void runOnOperation() override {
    ConversionTarget target(getContext());
    target.addIllegalOp<ReadOp, WriteOp>();
    RewritePatternSet patterns(&getContext());
    patterns.add<TrimRead>(&getContext(), /*benefit=*/2);
    patterns.add<SplitRead, SplitWrite>(&getContext());
    FailureOr<bool> changed =
        convertAccesses(getOperation(), target, std::move(patterns));
    if (failed(changed))
      signalPassFailure();
    else if (!*changed)
      markAllAnalysesPreserved();
  }
};

} // namespace
