// Removes the conditions of reads.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "Support.h"

#include "mlir/Dialect/SCF/IR/SCF.h"

namespace mlir::fuser {
#define GEN_PASS_DEF_FUSERLOWERPREDICATES
#include "fuser/Conversion/FuserToLoops/Passes.h.inc"
} // namespace mlir::fuser

using namespace mlir;
using namespace mlir::fuser;

static ReadOp createUnconditional(OpBuilder &builder, ReadOp read,
                                  ValueRange offsets) {
  return ReadOp::create(builder, read.getLoc(), read.getType(),
                        read.getBuffer(), offsets, /*condition=*/nullptr,
                        read.getWidthAttr(), read.getReadonly(),
                        read.getExchange());
}

namespace {

/// A thread with nothing to read reads the buffer's start. Unlike a branch,
/// that keeps all of a thread's loads in one block, and so in flight together.
struct SelectOffset : OpRewritePattern<ReadOp> {
  using OpRewritePattern::OpRewritePattern;

  LogicalResult matchAndRewrite(ReadOp read,
                                PatternRewriter &rewriter) const override {
    if (!read.getOrStart())
      return rewriter.notifyMatchFailure(read, "the start may not exist");
    LaneBuilder b(read.getLoc(), rewriter);
    auto offsets = llvm::map_to_vector(read.getOffsets(), [&](Value offset) {
      return b.select(read.getCondition(), offset,
                      b.integer(offset.getType(), 0));
    });
    rewriter.replaceOp(read, createUnconditional(b, read, offsets));
    return success();
  }
};

struct BranchAroundRead : OpRewritePattern<ReadOp> {
  using OpRewritePattern::OpRewritePattern;

  LogicalResult matchAndRewrite(ReadOp read,
                                PatternRewriter &rewriter) const override {
    auto branch = scf::IfOp::create(
        rewriter, read.getLoc(), read.getCondition(),
        [&](OpBuilder &b, Location loc) {
          Value value = createUnconditional(b, read, read.getOffsets());
          scf::YieldOp::create(b, loc, value);
        },
        [&](OpBuilder &b, Location loc) {
          Value zero =
              arith::ConstantOp::create(b, loc, b.getZeroAttr(read.getType()));
          scf::YieldOp::create(b, loc, zero);
        });
    rewriter.replaceOp(read, branch);
    return success();
  }
};

struct LowerPredicates
    : fuser::impl::FuserLowerPredicatesBase<LowerPredicates> {
  void runOnOperation() override {
    ConversionTarget target(getContext());
    target.addDynamicallyLegalOp<ReadOp>(
        [](ReadOp read) { return !read.getCondition(); });
    RewritePatternSet patterns(&getContext());
    patterns.add<SelectOffset>(&getContext(), /*benefit=*/2);
    patterns.add<BranchAroundRead>(&getContext());
    FailureOr<bool> changed =
        convertAccesses(getOperation(), target, std::move(patterns));
    if (failed(changed))
      signalPassFailure();
    else if (!*changed)
      markAllAnalysesPreserved();
  }
};

} // namespace
