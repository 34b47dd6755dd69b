// Turns a concatenation into one problem for each of its pieces.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "CatPieces.h"
#include "fuser/Analysis/Bucket.h"
#include "fuser/Analysis/Reads.h"
#include "fuser/Analysis/Storage.h"
#include "fuser/Dialect/FuserOps.h"
#include "fuser/Dialect/FuserPieceOps.h"
#include "fuser/Transforms/Passes.h"

namespace mlir::fuser {
#define GEN_PASS_DEF_FUSERSPLITCAT
#include "fuser/Transforms/Passes.h.inc"
} // namespace mlir::fuser

using namespace mlir;
using namespace mlir::fuser;

/// Inside a kernel, each element costs a load and a choice for every piece.
/// From so many pieces on, that is slower than separate copies; slower than
/// those and another pass to read them; and too much code at any size.
static constexpr size_t kMinStoredPieces = 8, kMinRereadPieces = 16;
static constexpr size_t kMaxFusedPieces = 32;
/// Fewer elements take about as long as the launch of another pass.
static constexpr int64_t kMinRereadElements = 1 << 20;
/// A piece with shorter runs would write mostly parts of cache lines. Where two
/// kernels each write part of a sector, the memory must read it for both.
static constexpr int64_t kMinRunBytes = 64, kMinRaggedBytes = 512;

/// The results of the function that are `tensor`, or views of it. Fails if
/// something else reads its elements.
static LogicalResult findResults(Value tensor,
                                 SmallVectorImpl<OpOperand *> &results) {
  bool isOnlyReturned = true;
  for (OpOperand &use : tensor.getUses()) {
    Operation *user = use.getOwner();
    if (isa<func::ReturnOp>(user))
      results.push_back(&use);
    else if (user->hasTrait<View>())
      isOnlyReturned &= succeeded(findResults(user->getResult(0), results));
    else
      isOnlyReturned &= isa<DimOp>(user);
  }
  return success(isOnlyReturned);
}

namespace {

/// A `fuser.cat`, seen as the memory that it would fill.
class Candidate {
public:
  /// With an epilogue, it is that one's result which fills the memory.
  Candidate(CatOp cat, const SizeAnalysis &sizes,
            std::optional<Epilogue> epilogue = std::nullopt);

  bool isWorthSplitting(Bucket &bucket);
  void askAboutLayout(Bucket &bucket);
  /// Numbers the pieces from `next` on.
  void split(int64_t &next);

private:
  Expr getRun() { return sizes.getShape(whole)[axis] * step; }

  bool savesWork(Bucket &bucket);

  CatOp cat;
  const SizeAnalysis &sizes;
  std::optional<Epilogue> epilogue;
  Value whole;
  int64_t axis;
  SmallVector<OpOperand *> results;
  bool isOnlyReturned;
  SmallVector<int64_t> order;
  /// The elements that one step along the joined axis passes.
  Expr step;
  /// Whether the pieces take turns in memory.
  bool areInterleaved = false;
};

} // namespace

Candidate::Candidate(CatOp cat, const SizeAnalysis &sizes,
                     std::optional<Epilogue> epilogue)
    : cat(cat), sizes(sizes), epilogue(epilogue),
      whole(epilogue ? epilogue->getResult() : cat.getResult()),
      axis(epilogue ? epilogue->getAxis() : cat.getAxisAttr().getInt()),
      isOnlyReturned(succeeded(findResults(whole, results))),
      order(llvm::to_vector(
          llvm::seq(cast<ShapedType>(whole.getType()).getRank()))),
      step(sizes.getContext().getConstant(1)) {
  llvm::sort(results, [](OpOperand *a, OpOperand *b) {
    return a->getOperandNumber() < b->getOperandNumber();
  });
  if (!results.empty() && results[0]->get() == whole)
    if (auto given = sizes.getFunction().getResultAttrOfType<DenseI64ArrayAttr>(
            results[0]->getOperandNumber(), FuserDialect::kStrideOrder))
      order.assign(given.asArrayRef());

  ArrayRef<Expr> shape = sizes.getShape(whole);
  bool isInside = false;
  for (int64_t other : order) {
    if (other == axis)
      isInside = true;
    else if (isInside)
      step = step * shape[other];
    else
      areInterleaved |= !shape[other].is(1);
  }
}

bool Candidate::savesWork(Bucket &bucket) {
  int64_t grain = sizes.getShape(whole) == sizes.getShape(cat)
                      ? order.back()
                      : cat.getType().getRank() - 1;
  if (!results.empty() && hasTwoGrains(cat, grain, sizes))
    return true;
  // Another reader could join the cat's kernel, but not those of the pieces.
  if (!isOnlyReturned)
    return false;
  if (llvm::any_of(cat.getInputs(), isDear))
    return true;
  // Rows that start within a word would move by halves of one, which is slower
  // than a second read.
  int64_t word = std::max<int64_t>(4 / getElementBytes(whole.getType()), 1);
  return llvm::any_of(cat.getInputs(),
                      [&](Value piece) { return isHeld(piece, sizes); }) &&
         (!areInterleaved || bucket.getFactor(getRun(), word) == word);
}

bool Candidate::isWorthSplitting(Bucket &bucket) {
  // The whole is allocated before its first piece is computed.
  bool isEarly = true;
  for (Expr extent : sizes.getShape(whole))
    extent.walk([&](const Atom &atom) {
      isEarly &= atom.kind != Atom::Symbol || sizes.getDefinition(atom).isEarly;
    });
  size_t count = cat.getNumOperands();
  if (!isEarly || (!epilogue && count > kMaxFusedPieces))
    return isEarly;
  auto isLarge = [&] {
    return bucket.isAtLeast(sizes.getElementCount(cat), kMinRereadElements);
  };
  if (epilogue ? !(savesWork(bucket) && isLarge()) : count < kMinStoredPieces)
    return false;
  int64_t bytes = getElementBytes(whole.getType());
  bool sharesSectors = llvm::any_of(cat.getInputs(), [&](Value piece) {
    Expr run = sizes.getShape(piece)[cat.getAxis()] * step * bytes;
    return run.getConstant().value_or(0) % kSectorBytes != 0;
  });
  int64_t shortest = (sharesSectors ? kMinRaggedBytes : kMinRunBytes) / bytes;
  if (areInterleaved && !bucket.isAtLeast(getRun(), shortest * int64_t(count)))
    return false;
  return epilogue || isOnlyReturned || (count >= kMinRereadPieces && isLarge());
}

/// One question covers all the pieces. With one for each, a list of ragged
/// tensors would need a new variant in every call.
void Candidate::askAboutLayout(Bucket &bucket) {
  if (areInterleaved)
    bucket.isAtMost(sizes.getElementCount(whole), INT32_MAX - kMaxAccessBytes);
  int64_t lanes = kMaxAccessBytes / getElementBytes(whole.getType());
  int64_t lacking = lanes / bucket.getFactor(step, lanes);
  ExprContext &context = sizes.getContext();
  llvm::SetVector<Expr> lengths;
  for (Value piece : cat.getInputs())
    lengths.insert(sizes.getShape(piece)[cat.getAxis()]);
  SmallVector<Term> rests;
  for (Expr length : lengths)
    llvm::append_range(
        rests, divide(length, context.getConstant(lacking)).second.getTerms());
  if (bucket.isAtMost(context.getSum(rests), 0))
    for (Expr length : lengths)
      bucket.isWholeMultiple(length, lacking);
}

void Candidate::split(int64_t &next) {
  OpBuilder builder(cat);
  auto copy = [&](Value tensor) -> Value {
    auto op =
        CopyOp::create(builder, tensor.getLoc(), tensor.getType(), tensor);
    op->setAttr(kPieceAttrName, builder.getI64IntegerAttr(next++));
    return op.getResult();
  };
  // The whole is new memory, which can serve one result.
  func::FuncOp function = sizes.getFunction();
  for (OpOperand *use : results) {
    builder.setInsertionPoint(use->getOwner());
    if (use != results.front() ||
        function.getResultAttr(use->getOperandNumber(), FuserDialect::kAlias))
      use->set(copy(use->get()));
    else if (use->get() == whole)
      function.removeResultAttr(
          use->getOperandNumber(),
          builder.getStringAttr(FuserDialect::kStrideOrder));
  }
  builder.setInsertionPoint(whole.getDefiningOp());
  SmallVector<Value> pieces = cat.getInputs();
  if (epilogue)
    pieces = epilogue->applyToPieces(builder);
  whole.replaceAllUsesWith(
      AssembleOp::create(builder, cat.getLoc(), whole.getType(),
                         llvm::map_to_vector(pieces, copy), axis, order));
}

static LogicalResult splitCats(func::FuncOp function) {
  if (!isTensorFunction(function) || function.getOps<CatOp>().empty())
    return success();
  // The new op has no checks of its own.
  if (failed(normalize(function)))
    return failure();
  mergeEqualOps(function);
  Bucket::specialize(function);

  SizeAnalysis sizes(function);
  Bucket bucket(sizes);
  SmallVector<Candidate, 0> chosen;
  DenseSet<Operation *> taken;
  for (CatOp cat : function.getOps<CatOp>()) {
    if (taken.contains(cat))
      continue;
    Epilogue epilogue(cat, sizes);
    // Two cats may lead to one result.
    if (Candidate candidate(cat, sizes, epilogue);
        !taken.contains(epilogue.getOps().back()) &&
        candidate.isWorthSplitting(bucket)) {
      taken.insert_range(epilogue.getOps());
      chosen.emplace_back(std::move(candidate)).askAboutLayout(bucket);
    } else if (Candidate bare(cat, sizes); bare.isWorthSplitting(bucket)) {
      chosen.emplace_back(std::move(bare)).askAboutLayout(bucket);
    }
  }
  bucket.commit();
  int64_t next = 0;
  for (Candidate &candidate : chosen)
    candidate.split(next);
  if (!chosen.empty())
    mergeEqualOps(function);
  return success();
}

namespace {

struct SplitCat : fuser::impl::FuserSplitCatBase<SplitCat> {
  void runOnOperation() override {
    for (auto function : getOperation().getOps<func::FuncOp>())
      if (failed(splitCats(function)))
        return signalPassFailure();
  }
};

} // namespace
