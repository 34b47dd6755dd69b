// Turns a concatenation into one problem for each of its pieces.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "fuser/Analysis/Bucket.h"
#include "fuser/Analysis/Reads.h"
#include "fuser/Analysis/Storage.h"
#include "fuser/Dialect/FuserOps.h"
#include "fuser/Dialect/FuserPieceOps.h"
#include "fuser/Transforms/Passes.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/TypeUtilities.h"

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
/// A piece with shorter runs would write mostly parts of 32-byte sectors.
static constexpr int64_t kMinRunBytes = 64;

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

/// Whether the kernel that joins the pieces would compute a transcendental
/// function for the elements of a piece, and so for those of all the others.
static bool isDear(CatOp cat) {
  constexpr size_t kMaxOps = 64;
  auto isTranscendental = [](Operation &op) {
    return isa<math::ExpOp, math::Exp2Op, math::ExpM1Op, math::LogOp,
               math::Log2Op, math::Log1pOp, math::TanhOp, math::ErfOp,
               math::ErfcOp, math::SinOp, math::CosOp, math::PowFOp>(op);
  };
  llvm::SetVector<Operation *> cone;
  cone.insert(cat);
  for (size_t next = 0; next < std::min(cone.size(), kMaxOps); ++next) {
    if (isa<MapOp>(cone[next]) &&
        llvm::any_of(cone[next]->getRegion(0).front(), isTranscendental))
      return true;
    for (Value operand : cone[next]->getOperands())
      if (TensorOpInterface op = getProducer(operand);
          op && !isCollective(op) && !isa<ExpandOp, GatherOp>(op))
        cone.insert(op);
  }
  return false;
}

namespace {

/// A `fuser.cat`, seen as the memory that it would fill.
class Candidate {
public:
  Candidate(CatOp cat, const SizeAnalysis &sizes);

  bool isWorthSplitting(Bucket &bucket);
  void askAboutLayout(Bucket &bucket);
  /// Numbers the pieces from `next` on.
  void split(int64_t &next);

private:
  Expr getRun(Value piece) {
    return sizes.getShape(piece)[cat.getAxis()] * step;
  }

  bool hasTwoGrains();

  CatOp cat;
  const SizeAnalysis &sizes;
  SmallVector<OpOperand *> results;
  bool isOnlyReturned;
  SmallVector<int64_t> order;
  /// The elements that one step along the joined axis passes.
  Expr step;
  /// Whether the pieces take turns in memory.
  bool areInterleaved = false;
};

} // namespace

Candidate::Candidate(CatOp cat, const SizeAnalysis &sizes)
    : cat(cat), sizes(sizes),
      isOnlyReturned(succeeded(findResults(cat, results))),
      order(llvm::to_vector(llvm::seq(cat.getType().getRank()))),
      step(sizes.getContext().getConstant(1)) {
  llvm::sort(results, [](OpOperand *a, OpOperand *b) {
    return a->getOperandNumber() < b->getOperandNumber();
  });
  if (!results.empty() && results[0]->get() == cat)
    if (auto given = sizes.getFunction().getResultAttrOfType<DenseI64ArrayAttr>(
            results[0]->getOperandNumber(), FuserDialect::kStrideOrder))
      order.assign(given.asArrayRef());

  ArrayRef<Expr> shape = sizes.getShape(cat);
  bool isInside = false;
  for (int64_t axis : order) {
    if (axis == cat.getAxisAttr().getInt())
      isInside = true;
    else if (isInside)
      step = step * shape[axis];
    else
      areInterleaved |= !shape[axis].is(1);
  }
}

/// The axis of a tensor along which the argument that it comes from is
/// contiguous, if one does.
static int64_t findGrain(Value tensor, const SizeAnalysis &sizes) {
  if (isa<BlockArgument>(tensor))
    return getStorage(tensor, sizes).getContiguousAxis().value_or(kNoAxis);
  TensorOpInterface op = getProducer(tensor);
  if (!isa_and_present<MapOp, CopyOp, PermuteOp, RetypeOp, SliceOp>(op) ||
      !isTensor(op->getOperand(0)))
    return kNoAxis;
  int64_t axis = findGrain(op->getOperand(0), sizes);
  return axis != kNoAxis && isa<PermuteOp>(op) ? op.getAxisMap(0, sizes)[axis]
                                               : axis;
}

/// No tile suits all of such pieces, so one would be transposed beforehand.
bool Candidate::hasTwoGrains() {
  llvm::SmallDenseSet<int64_t> grains;
  for (Value piece : cat.getInputs())
    grains.insert(findGrain(piece, sizes));
  grains.erase(kNoAxis);
  return grains.size() > 1;
}

bool Candidate::isWorthSplitting(Bucket &bucket) {
  // The whole is allocated before its first piece is computed.
  bool isEarly = true;
  for (Expr extent : sizes.getShape(cat))
    extent.walk([&](const Atom &atom) {
      isEarly &= atom.kind != Atom::Symbol || sizes.getDefinition(atom).isEarly;
    });
  size_t count = cat.getNumOperands();
  if (!isEarly || count > kMaxFusedPieces)
    return isEarly;
  auto isLarge = [&] {
    return bucket.isAtLeast(sizes.getElementCount(cat), kMinRereadElements);
  };
  if (count < kMinStoredPieces &&
      !(isOnlyReturned && (isDear(cat) || hasTwoGrains()) && isLarge()))
    return false;
  int64_t shortest = kMinRunBytes / getElementBytes(cat.getType());
  if (areInterleaved &&
      !bucket.isAtLeast(getRun(cat), shortest * int64_t(count)))
    return false;
  return isOnlyReturned || (count >= kMinRereadPieces && isLarge());
}

/// One question covers all the pieces. With one for each, a list of ragged
/// tensors would need a new variant in every call.
void Candidate::askAboutLayout(Bucket &bucket) {
  if (areInterleaved)
    bucket.isAtMost(sizes.getElementCount(cat), INT32_MAX - kMaxAccessBytes);
  int64_t lanes = kMaxAccessBytes / getElementBytes(cat.getType());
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
    else if (use->get() == cat)
      function.removeResultAttr(
          use->getOperandNumber(),
          builder.getStringAttr(FuserDialect::kStrideOrder));
  }
  builder.setInsertionPoint(cat);
  SmallVector<Value> pieces = llvm::map_to_vector(cat.getInputs(), copy);
  cat.replaceAllUsesWith(AssembleOp::create(builder, cat.getLoc(),
                                            cat.getType(), pieces,
                                            cat.getAxis(), order)
                             .getResult());
  cat.erase();
}

/// Converts the pieces, if the whole is only converted.
static void convertPieces(CatOp cat) {
  auto map = dyn_cast_if_present<MapOp>(cat->hasOneUse() ? *cat->user_begin()
                                                         : nullptr);
  if (!map || map->getNumOperands() != 1 || map->getNumResults() != 1 ||
      !llvm::all_of(map->getRegion(0).front().without_terminator(),
                    llvm::IsaPred<CastOpInterface>))
    return;
  OpBuilder builder(cat);
  Type element = getElementTypeOrSelf(map.getType(0));
  for (OpOperand &piece : cat->getOpOperands())
    piece.set(cloneOnto(builder, map, piece.get()));
  cat.getResult().setType(cat.getType().clone(element));
  map->getResult(0).replaceAllUsesWith(cat);
  map.erase();
}

static LogicalResult splitCats(func::FuncOp function) {
  auto findCats = [&] {
    return llvm::filter_to_vector(function.getOps<CatOp>(), [](CatOp cat) {
      SmallVector<OpOperand *> results;
      return cat.getNumOperands() >= kMinStoredPieces ||
             (cat.getNumOperands() > 1 &&
              (isDear(cat) || succeeded(findResults(cat, results))));
    });
  };
  if (!isTensorFunction(function) || findCats().empty())
    return success();
  // The new op has no checks of its own.
  if (failed(normalize(function)))
    return failure();
  mergeEqualOps(function);
  llvm::for_each(llvm::filter_to_vector(findCats(), isDear), convertPieces);
  Bucket::specialize(function);

  SizeAnalysis sizes(function);
  Bucket bucket(sizes);
  SmallVector<Candidate, 0> chosen;
  for (CatOp cat : findCats())
    if (Candidate candidate(cat, sizes); candidate.isWorthSplitting(bucket))
      chosen.emplace_back(std::move(candidate)).askAboutLayout(bucket);
  bucket.commit();
  int64_t next = 0;
  for (Candidate &candidate : chosen)
    candidate.split(next);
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
