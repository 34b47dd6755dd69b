// Rewrites reductions so that they need no kernel of their own.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "fuser/Transforms/Passes.h"

#include "fuser/Analysis/Bucket.h"
#include "fuser/Analysis/Reads.h"
#include "fuser/Analysis/Rows.h"
#include "fuser/Builders/Ops.h"
#include "fuser/Dialect/BatchInvariance.h"
#include "fuser/Dialect/FuserOps.h"
#include "fuser/Dialect/FuserOrderOps.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

namespace mlir::fuser {
#define GEN_PASS_DEF_FUSERSIMPLIFYREDUCTIONS
#include "fuser/Transforms/Passes.h.inc"
} // namespace mlir::fuser

using namespace mlir;
using namespace mlir::fuser;
using build::Axes;
using build::FusionBuilder;
using build::Tensor;

/// A thread loads so many elements for each lane without spilling.
static constexpr int64_t kMaxUnrolled = 8;
/// A smaller tensor takes no longer than a launch, however it is reduced.
static constexpr int64_t kManyElements = 1 << 19;

static bool isLarge(ReduceOp op, const SizeAnalysis &sizes, Bucket &bucket) {
  return bucket.isAtLeast(sizes.getElementCount(op.getInputs().front()),
                          kManyElements);
}

/// Whether it has a built-in combiner, and that one's own identity.
static bool isPlain(ReduceOp op) {
  return op && op.getKind() && op.getNumResults() == 1 &&
         !op.getIdentitiesAttr();
}

static void replace(Value old, Tensor value, FusionBuilder &b) {
  llvm::cantFail(b.takeError());
  old.replaceAllUsesWith(
      b.ir.createOrFold<RetypeOp>(old.getType(), value.getValue()));
}

//===----------------------------------------------------------------------===//
// Short reductions
//===----------------------------------------------------------------------===//

/// The ops whose rows a kernel holds anyway: those that follow a sort or a
/// scan, and those whose results are spread over a row again.
static DenseSet<Operation *> findHeldRows(Block &body) {
  DenseSet<Operation *> sorted, spread;
  for (TensorOpInterface op : body.getOps<TensorOpInterface>())
    if (getOrderedAxis(op) || llvm::any_of(op->getOperands(), [&](Value x) {
          return sorted.contains(x.getDefiningOp());
        }))
      sorted.insert(op);
  for (Operation &op : llvm::reverse(body))
    if (llvm::any_of(op.getUsers(), [&](Operation *user) {
          auto reader = dyn_cast<TensorOpInterface>(user);
          return isa<ExpandOp>(user) ||
                 (reader && !isCollective(reader) && spread.contains(user));
        }))
      spread.insert(&op);
  sorted.insert_range(spread);
  return sorted;
}

/// The number of elements for each result if it is a small constant, or else 0.
static int64_t countTerms(ReduceOp op, const SizeAnalysis &sizes) {
  int64_t count = 1;
  for (int64_t axis : op.getAxes()) {
    int64_t extent =
        sizes.getShape(op.getInputs().front())[axis].getConstant().value_or(0);
    if (extent > kMaxUnrolled || (count *= extent) > kMaxUnrolled)
      return 0;
  }
  return count;
}

/// A last axis of two to four elements holds coordinates or colours, and will
/// not vary. As a constant it can be unrolled.
static void pinShortRows(func::FuncOp function) {
  constexpr int64_t kMostCoordinates = 4;
  SizeAnalysis sizes(function);
  Bucket bucket(sizes);
  for (ReduceOp op : function.getOps<ReduceOp>()) {
    ArrayRef<Expr> shape = sizes.getShape(op.getInputs().front());
    if (op.getAxes().size() == 1 &&
        op.getAxes()[0] + 1 == static_cast<int64_t>(shape.size()) &&
        bucket.isAtMost(shape.back(), kMostCoordinates) &&
        isLarge(op, sizes, bucket))
      bucket.roundUp(shape.back(), {0, 1, 2, 3, kMostCoordinates});
  }
  bucket.commit();
}

/// Makes the reduction a map of slices, which joins whatever is around it.
static void unroll(ReduceOp op, ArrayRef<int64_t> extents, int64_t count) {
  FusionBuilder b(op.getLoc(), OpBuilder(op));
  SmallVector<Value> slices;
  for (int64_t term : llvm::seq(count)) {
    SmallVector<build::Window> windows;
    int64_t rest = term;
    for (auto [axis, extent] : llvm::zip_equal(op.getAxes(), extents)) {
      windows.push_back({axis, rest % extent, 1});
      rest /= extent;
    }
    for (Value input : op.getInputs())
      slices.push_back(
          squeeze(slice(b.wrap(input), windows), Axes(op.getAxes()))
              .getValue());
  }
  llvm::cantFail(b.takeError());
  auto reduction = cast<ReductionOpInterface>(*op);
  MapOp map = createMap(
      b.ir, op.getLoc(), slices, [&](LaneBuilder &lanes, ValueRange x) {
        SmallVector<Item> items(count);
        for (auto [number, element] : llvm::enumerate(x))
          items[number / op.getNumResults()].inputs.push_back(element);
        IntegerType counts = lanes.getI64Type();
        auto identities = llvm::map_to_vector(
            reduction.getIdentity(counts),
            [&](TypedAttr identity) { return lanes.constant(identity); });
        return reduction.buildCombine(
            lanes, identities, reduction.buildStates(lanes, items, counts));
      });
  for (auto [old, result] : llvm::zip_equal(op.getResults(), map.getResults()))
    old.replaceAllUsesWith(b.ir.createOrFold<RetypeOp>(old.getType(), result));
}

//===----------------------------------------------------------------------===//
// Reductions beside other reductions
//===----------------------------------------------------------------------===//

namespace {
/// What a reduction's operands are computed from.
struct Sources {
  Sources() = default;
  Sources(ReduceOp op, const SizeAnalysis &sizes);

  /// The arguments of its own size. There are none if it waits for another
  /// collective, or lies at the end of a long chain.
  SmallVector<Value> streams;
  SmallVector<TensorOpInterface> awaited;
};
} // namespace

Sources::Sources(ReduceOp op, const SizeAnalysis &sizes) {
  constexpr size_t kMaxValues = 128;
  llvm::SetVector<Value> cone(llvm::from_range, op.getInputs());
  for (size_t next = 0; next < std::min(cone.size(), kMaxValues); ++next) {
    Value tensor = cone[next];
    TensorOpInterface producer = getProducer(tensor);
    if (producer && isCollective(producer))
      awaited.push_back(producer);
    else if (producer)
      cone.insert_range(
          llvm::make_filter_range(producer->getOperands(), isTensor));
    else if (sizes.getElementCount(tensor) == sizes.getElementCount(cone[0]))
      streams.push_back(tensor);
  }
  if (cone.size() > kMaxValues || !awaited.empty())
    streams.clear();
}

namespace {
/// Finds the reductions in whose kernels another can start.
class Siblings {
public:
  Siblings(Block &body, const SizeAnalysis &sizes, Bucket &bucket)
      : sizes(sizes), bucket(bucket) {
    for (ReduceOp op : body.getOps<ReduceOp>()) {
      if (op.getAxes().empty() || op->use_empty())
        continue;
      sources[op] = Sources(op, sizes);
      sources[op].streams.push_back(op.getInputs().front());
      for (Value source : sources[op].streams)
        readers[source].push_back(op);
    }
  }

  /// The fewest of the axes of `op` that another reduction has, which reads the
  /// same data, or normalizes it for `op`. Empty if there is no such reduction.
  Axes findPartial(ReduceOp op) {
    // A longer row lies in several blocks, which would have to meet again.
    constexpr int64_t kLongestRow = 32768;
    Axes best;
    // Each question is a guard, so those come last.
    auto consider = [&](TensorOpInterface other, bool isAwaited) {
      Axes axes = getReducedAxes(other);
      if (!axes.empty() &&
          axes.size() < (best.empty() ? op.getAxes().size() : best.size()) &&
          canStart(op, other, axes) &&
          (!isAwaited ||
           bucket.isAtMost(getRowLength(other, sizes), kLongestRow)))
        best = axes;
    };
    const Sources &own = sources[op];
    for (Value source : own.streams)
      for (TensorOpInterface other : readers.lookup(source))
        consider(other, /*isAwaited=*/false);
    for (TensorOpInterface other : own.awaited)
      consider(other, /*isAwaited=*/true);
    return best;
  }

private:
  bool canStart(ReduceOp op, TensorOpInterface other, const Axes &axes) const {
    // Partial results of so many terms add little traffic.
    constexpr int64_t kManyTerms = 64;
    Value terms = op.getInputs().front(), others = other->getOperand(0);
    auto reduce = dyn_cast<ReduceOp>(*other);
    if (sizes.getShape(terms) != sizes.getShape(others) ||
        (reduce && countTerms(reduce, sizes)) ||
        !llvm::all_of(axes, [&](int64_t axis) {
          return llvm::is_contained(op.getAxes(), axis);
        }))
      return false;
    if (terms == others && isPlain(reduce) && reduce.getKind() == op.getKind())
      return true;
    return isLarge(op, sizes, bucket) &&
           bucket.isAtLeast(getRowLength(other, sizes), kManyTerms);
  }

  const SizeAnalysis &sizes;
  Bucket &bucket;
  DenseMap<Operation *, Sources> sources;
  DenseMap<Value, SmallVector<TensorOpInterface>> readers;
};
} // namespace

static void reduceInTwoSteps(ReduceOp op, const Axes &first) {
  Axes rest;
  for (int64_t axis : op.getAxes())
    if (!llvm::is_contained(first, axis))
      rest.push_back(axis - llvm::count_if(first, [&](int64_t gone) {
                       return gone < axis;
                     }));
  OpBuilder builder(op);
  auto partial = cast<ReduceOp>(builder.clone(*op));
  partial->setLoc(getUnnamedLoc(op));
  RankedTensorType::Builder type(
      cast<RankedTensorType>(op.getInputs().front().getType()));
  for (int64_t axis : llvm::reverse(first))
    type.dropDim(axis);
  partial.setAxes(first);
  partial.getResult(0).setType(RankedTensorType(type));
  op.setAxes(rest);
  op->setOperand(0, partial.getResult(0));
}

namespace {
/// A sum of all but one axis, as the gradient of a bias is. It is the same sum
/// of any view that keeps that axis.
struct ColumnSum {
  Value source;
  int64_t kept;
  /// The conversions between the source and the sum, the last one first.
  SmallVector<MapOp> maps;
};
} // namespace

/// Looks through views for a tensor with the shape of another reduction's
/// operand, whose kernel may then take the sum along.
static std::optional<ColumnSum>
findBeforeViews(ReduceOp op, const DenseSet<ArrayRef<Expr>> &reducedShapes,
                const SizeAnalysis &sizes) {
  ColumnSum sum{op.getInputs().front(), 0, {}};
  ArrayRef<Expr> own = sizes.getShape(sum.source);
  if (op.getKind() != Combiner::Add || own.size() != op.getAxes().size() + 1)
    return std::nullopt;
  while (llvm::is_contained(op.getAxes(), sum.kept))
    ++sum.kept;
  while (auto producer = sum.source.getDefiningOp<TensorOpInterface>()) {
    if (!isa<MapOp, CopyOp, PermuteOp, ReshapeOp, RetypeOp>(producer) ||
        producer->getNumOperands() == 0 || producer->getNumResults() != 1 ||
        (isa<MapOp>(producer) && producer->getNumOperands() > 1))
      break;
    SmallVector<int64_t> map = producer.getAxisMap(0, sizes);
    if (!llvm::is_contained(map, sum.kept))
      break;
    sum.source = producer->getOperand(0);
    sum.kept = llvm::find(map, sum.kept) - map.begin();
    if (auto conversion = dyn_cast<MapOp>(*producer))
      sum.maps.push_back(conversion);
    ArrayRef<Expr> shape = sizes.getShape(sum.source);
    if (shape != own && sum.kept + 1 == static_cast<int64_t>(shape.size()) &&
        reducedShapes.contains(shape))
      return sum;
  }
  return std::nullopt;
}

static void sumBeforeViews(ReduceOp op, const ColumnSum &sum) {
  FusionBuilder b(op.getLoc(), OpBuilder(op));
  Value terms = sum.source;
  for (MapOp map : llvm::reverse(sum.maps))
    terms = cloneOnto(b.ir, map, terms);
  replace(op.getResult(0),
          reduce(Combiner::Add, b.wrap(terms), build::getAxes(0, sum.kept)), b);
}

/// All choices are made before any rewrite, while the analysis is valid.
static void simplify(func::FuncOp function) {
  Block &body = function.front();
  SmallVector<std::function<void()>> rewrites;
  {
    SizeAnalysis sizes(function);
    Bucket bucket(sizes);
    DenseSet<Operation *> held = findHeldRows(body);
    Siblings siblings(body, sizes, bucket);
    DenseSet<ArrayRef<Expr>> reducedShapes;
    for (ReduceOp op : body.getOps<ReduceOp>())
      if (!op.getAxes().empty())
        reducedShapes.insert(sizes.getShape(op.getInputs().front()));
    for (ReduceOp op : body.getOps<ReduceOp>()) {
      ArrayRef<Expr> shape = sizes.getShape(op.getInputs().front());
      if (int64_t count = countTerms(op, sizes);
          count && !op.getAxes().empty() &&
          (count == 1 || !held.contains(op)) && isLarge(op, sizes, bucket)) {
        auto extents = llvm::map_to_vector(op.getAxes(), [&](int64_t axis) {
          return shape[axis].getConstantTerm();
        });
        rewrites.push_back([=] { unroll(op, extents, count); });
      } else if (!isPlain(op)) {
        continue;
      } else if (Axes first = siblings.findPartial(op);
                 !first.empty() && isLarge(op, sizes, bucket)) {
        rewrites.push_back([=] { reduceInTwoSteps(op, first); });
      } else if (auto sum = findBeforeViews(op, reducedShapes, sizes);
                 sum && isLarge(op, sizes, bucket)) {
        rewrites.push_back([=] { sumBeforeViews(op, *sum); });
      }
    }
    bucket.commit();
  }
  // A rewrite may read the result of an earlier reduction, which must then
  // still be the one to replace.
  for (const std::function<void()> &rewrite : llvm::reverse(rewrites))
    rewrite();
  eraseDeadOps(body);
  if (!rewrites.empty())
    mergeEqualOps(function);
}

namespace {
struct SimplifyReductions
    : fuser::impl::FuserSimplifyReductionsBase<SimplifyReductions> {
  void runOnOperation() override {
    for (auto function : getOperation().getOps<func::FuncOp>()) {
      // These rewrites change the order of a sum with the size of its batch.
      if (function.getOps<ReduceOp>().empty() || !isTensorFunction(function) ||
          isBatchInvariant(function))
        continue;
      mergeEqualOps(function);
      pinShortRows(function);
      simplify(function);
    }
  }
};
} // namespace
