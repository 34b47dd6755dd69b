// Lets the tensor cores add up the terms of a product.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

// `mma.sync` multiplies and adds 16-bit factors without widening them first. It
// cares only that both factors list their terms in the same order, so a thread
// passes its vectors just as it loads them. The schedule is an ordinary one,
// and says which thread owns which sum. Three arrangements suit the
// instruction:
//
// - The threads of a warp share one sum. Each gives its own terms, and the sums
//   of the groups of four appear on the diagonal of the result.
// - A warp owns a tile: 8 rows on block_y, and 4 pairs of columns on block_x.
//   Each thread then loads only a quarter of a vector's terms, of its own row
//   and of one of the 8 columns.
// - A warp owns a strip of a matrix that is contiguous along its columns: 8
// rows
//   on block_y, and 4 vectors of columns on block_x. A thread loads an eighth
//   of the strip's width for a quarter of the terms. Each of those columns goes
//   to an instruction of its own, which leaves every thread its own vector of
//   sums.

#include "KernelEmitter.h"

#include "fuser/Analysis/Products.h"
#include "fuser/Analysis/Reads.h"
#include "fuser/Analysis/Storage.h"
#include "fuser/Dialect/FuserSoftmaxOps.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/Support/SaveAndRestore.h"

#include <numeric>

using namespace mlir;
using namespace mlir::fuser;

/// A word of 32 bits holds so many weights of 4 bits.
static constexpr int64_t kMaxPacking = 8;
/// One load brings so many terms of 16 bits.
static constexpr int64_t kMaxRun = 8;

namespace mlir::fuser {

class TensorCoreEmitter {
public:
  TensorCoreEmitter(KernelEmitter &emitter, const StagePlan &plan,
                    Product product)
      : emitter(emitter), b(emitter.b), indexer(emitter.indexer),
        context(emitter.context), plan(plan), product(std::move(product)),
        indices(emitter.getIndices(plan)),
        vector(llvm::find(plan.indices, plan.lane) - plan.indices.begin()) {}

  /// The thread's share of the terms in hand; nothing if the loops do not suit.
  std::optional<Item> emit() {
    if (llvm::any_of(plan.path, std::mem_fn(&LoopNode::isUnswitched)))
      return std::nullopt;
    if (getKind(vector) != IterKind::Reduction)
      return isStrip() ? std::optional(emitStrip()) : std::nullopt;
    if (product.isSoftmax || !(isDiagonal() || isTile()))
      return std::nullopt;
    return Item{{isDiagonal() ? emitDiagonal() : emitTile()}};
  }

private:
  /// Elements of a factor that follow each other along one loop. `at` holds the
  /// loop indices of the first.
  struct Run {
    Value factor;
    SmallVector<Expr> at;
    size_t loop;
    int64_t length;
  };
  /// The pairs of terms that a thread gives for the instruction's 16 rows.
  struct Rows {
    SmallVector<Value> upper, lower;
  };

  IterKind getKind(size_t loop) const {
    return plan.domain.getLoops()[loop].kind;
  }
  Expr getCoordinate(ParallelType type) const {
    return emitter.nest.getCoordinate(type);
  }
  size_t getLoop(ParallelType type) const {
    return llvm::find(plan.indices, getCoordinate(type)) - plan.indices.begin();
  }
  bool isDiagonal() const;
  bool movesOnly(Expr variable, ArrayRef<int64_t> axes) const;
  bool hasRowsOnGroups() const;
  bool isTile() const;
  std::optional<size_t> findStripLoop() const;
  bool isStrip() const;
  Value emitDiagonal();
  Value emitTile();
  Item emitStrip();
  Item weigh(ArrayRef<Value> scores, Rows &rows);

  LoopDomain::Point enter(const Run &run, int64_t step, int64_t first);
  int64_t findPacking(const Run &run);
  Value read(const Run &run, int64_t step, int64_t first);
  void appendPairs(Value terms, SmallVectorImpl<Value> &pairs);
  Value multiply(const Rows &rows, ArrayRef<Value> column);
  Value multiply(const Run &lhs, const Run &rhs);

  KernelEmitter &emitter;
  LaneBuilder &b;
  Indexer &indexer;
  ExprContext &context;
  const StagePlan &plan;
  Product product;
  SmallVector<Expr> indices;
  /// The position of the vectorized loop.
  size_t vector;
};

} // namespace mlir::fuser

//===----------------------------------------------------------------------===//
// The factors
//===----------------------------------------------------------------------===//

/// Makes the lanes stand for every `step`th term of the run, from `first` on.
LoopDomain::Point TensorCoreEmitter::enter(const Run &run, int64_t step,
                                           int64_t first) {
  Expr &lane = emitter.termLanes[run.length / step];
  if (!lane)
    lane =
        context.createVariable("lane", context.getConstant(run.length / step));
  indexer.lane = lane;
  SmallVector<Expr> at = run.at;
  at[run.loop] = at[run.loop] + lane * step + first;
  return plan.domain.getPoint(at);
}

/// How many consecutive terms come from one element in memory. Every so manyth
/// term is unpacked alike, and makes a vector of whole elements.
int64_t TensorCoreEmitter::findPacking(const Run &run) {
  for (int64_t step = 1; step <= kMaxPacking && run.length % (2 * step) == 0;
       step *= 2) {
    bool isContiguous = true;
    walkReads(getProducer(run.factor), enter(run, step, 0).domain,
              emitter.sizes, [&](Value tensor, ArrayRef<Expr> index) {
                if (emitter.nest.getPlan(tensor))
                  return true;
                Expr offset = getStorage(tensor, emitter.sizes)
                                  .getOffset(index, context.getConstant(0));
                isContiguous &= !indexer.varies(offset) ||
                                !indexer.varies(offset - indexer.lane);
                return false;
              });
    if (isContiguous)
      return step;
  }
  return 1;
}

/// A vector of a factor's terms, which add nothing past the end of the sum.
Value TensorCoreEmitter::read(const Run &run, int64_t step, int64_t first) {
  LoopDomain::Point point = enter(run, step, first);
  Value terms = emitter.getElement(run.factor, point.domain);
  VectorType type = indexer.getVectorType(getElementTypeOrSelf(terms));
  terms = b.spread(terms, type);
  Value exists = indexer.getCondition(simplifyBounds(point.reductionBounds));
  if (!exists)
    return terms;
  bool areScores = product.isSoftmax && run.factor == product.lhs;
  TypedAttr nothing = areScores ? getIdentity(Combiner::Max, b.getF32Type())
                                : b.getZeroAttr(type);
  return arith::SelectOp::create(b, exists, terms,
                                 b.spread(b.constant(nothing), type));
}

/// The instruction takes two f16 as a vector, and two bf16 as an integer.
void TensorCoreEmitter::appendPairs(Value terms,
                                    SmallVectorImpl<Value> &pairs) {
  auto type = cast<VectorType>(terms.getType());
  int64_t count = type.getNumElements() / 2;
  if (type.getElementType().isBF16())
    terms = vector::BitCastOp::create(
        b, VectorType::get({count}, b.getI32Type()), terms);
  for (int64_t i : llvm::seq(count))
    pairs.push_back(type.getElementType().isBF16()
                        ? b.getLane(terms, i)
                        : vector::ShuffleOp::create(
                              b, terms, terms, ArrayRef{2 * i, 2 * i + 1}));
}

/// The warp's sums, as a vector of the two that the thread gets. Those of the
/// lower rows, if there are any, are added to the upper ones'.
Value TensorCoreEmitter::multiply(const Rows &rows, ArrayRef<Value> column) {
  NVVM::MMATypes type = getElementTypeOrSelf(product.rhs).isBF16()
                            ? NVVM::MMATypes::bf16
                            : NVVM::MMATypes::f16;
  SmallVector<Value> sums(2 * kMmaSums, b.constant(b.getF32Type(), 0));
  Type result = LLVM::LLVMStructType::getLiteral(
      b.getContext(), llvm::to_vector(ValueRange(sums).getTypes()));
  ArrayRef<Value> upper = rows.upper;
  SmallVector<Value> lower = rows.lower;
  lower.resize(upper.size(), b.constant(b.getZeroAttr(upper[0].getType())));
  for (size_t i = 0; i < upper.size(); i += 2) {
    Value added = NVVM::MmaOp::create(
        b, result, ValueRange{upper[i], lower[i], upper[i + 1], lower[i + 1]},
        column.slice(i, 2), sums, ArrayRef<int64_t>{16, 8, 16}, std::nullopt,
        std::nullopt, std::array{type, type},
        std::array{NVVM::MMALayout::row, NVVM::MMALayout::col});
    for (auto [number, sum] : llvm::enumerate(sums))
      sum =
          LLVM::ExtractValueOp::create(b, added, static_cast<int64_t>(number));
  }
  auto getPair = [&](int64_t first) -> Value {
    return vector::FromElementsOp::create(
        b, VectorType::get({kMmaSums}, b.getF32Type()),
        ValueRange(sums).slice(first, kMmaSums));
  };
  return rows.lower.empty()
             ? getPair(0)
             : b.apply<arith::AddFOp>(getPair(0), getPair(kMmaSums));
}

/// The same, of two runs along the summed axis.
Value TensorCoreEmitter::multiply(const Run &lhs, const Run &rhs) {
  llvm::SaveAndRestore lane(indexer.lane);
  // The matrix sets the order of the terms, since a row serves many columns.
  int64_t packing = getProducer(rhs.factor) ? findPacking(rhs) : 1;
  SmallVector<Value> left, right;
  SmallVector<int64_t> order;
  for (int64_t first : llvm::seq(packing)) {
    appendPairs(read(rhs, packing, first), right);
    for (int64_t term = first; term < rhs.length; term += packing)
      order.push_back(term);
  }
  Value row = read(lhs, 1, 0);
  appendPairs(
      packing == 1 ? row : vector::ShuffleOp::create(b, row, row, order), left);

  return multiply(Rows{left}, right);
}

//===----------------------------------------------------------------------===//
// The arrangements
//===----------------------------------------------------------------------===//

bool TensorCoreEmitter::isDiagonal() const {
  std::optional<int64_t> threads =
      emitter.nest.getExtent(ParallelType::BlockX).getConstant();
  return threads && *threads % (kMmaGroups * kMmaThreads) == 0 &&
         llvm::is_contained(plan.over, ParallelType::BlockX) &&
         indexer.getLaneCount() % kMmaTerms == 0;
}

Value TensorCoreEmitter::emitDiagonal() {
  SmallVector<Expr> at = indices;
  at[vector] = context.getConstant(0);
  int64_t length = indexer.getLaneCount();
  Value sums = multiply(Run{product.lhs, at, vector, length},
                        Run{product.rhs, at, vector, length});

  auto split = [&](Expr index, int64_t by) {
    return divide(index, context.getConstant(by));
  };
  auto isZero = [&](Expr index) {
    return b.compare(arith::CmpIPredicate::eq, indexer.getValue(index),
                     b.integer(indexer.indexType, 0));
  };
  auto [group, thread] =
      split(split(getCoordinate(ParallelType::BlockX), kMmaGroups * kMmaThreads)
                .second,
            kMmaThreads);
  auto [holder, number] = split(group, kMmaSums);
  Value diagonal =
      b.select(isZero(number), b.getLane(sums, 0), b.getLane(sums, 1));
  return b.select(isZero(holder - thread), diagonal,
                  b.constant(b.getF32Type(), 0));
}

/// An axis of extent 1 may stand for any kind of axis.
bool TensorCoreEmitter::movesOnly(Expr variable, ArrayRef<int64_t> axes) const {
  SmallVector<Expr> point = plan.domain.getPoint(plan.indices).domain;
  SmallVector<Expr> extents = plan.stage.getOp().getDomain(emitter.sizes);
  return variable.is(0) || llvm::all_of(llvm::enumerate(point), [&](auto axis) {
           return llvm::is_contained(axes, axis.index()) ||
                  extents[axis.index()].is(1) ||
                  !axis.value().contains(variable);
         });
}

/// Whether each group of four threads has a row, and its threads other columns.
bool TensorCoreEmitter::hasRowsOnGroups() const {
  return emitter.nest.getExtent(ParallelType::BlockX).is(kMmaThreads) &&
         emitter.nest.getExtent(ParallelType::BlockY).is(kMmaGroups) &&
         plan.uses(ParallelType::BlockX) &&
         movesOnly(getCoordinate(ParallelType::BlockY), product.rows) &&
         movesOnly(getCoordinate(ParallelType::BlockX), product.columns);
}

bool TensorCoreEmitter::isTile() const {
  return !plan.path.empty() && plan.path.back()->isUnrolled &&
         plan.path.back()->extent.is(kMmaSums) &&
         indexer.getLaneCount() % (kMmaThreads * kMmaTerms) == 0 &&
         hasRowsOnGroups() &&
         movesOnly(plan.path.back()->variable, product.columns);
}

Value TensorCoreEmitter::emitTile() {
  size_t pair = plan.serialLoops.back();
  int64_t number = indices[pair].getConstantTerm();
  int64_t length = indexer.getLaneCount() / kMmaThreads;
  SmallVector<Expr> row = indices;
  row[pair] = context.getConstant(0);
  row[vector] = getCoordinate(ParallelType::BlockX) * length;

  Indexer::Key key{&plan, context.getList(row).data()};
  if (!indexer.recall(key)) {
    SmallVector<Expr> column = row;
    std::tie(column[getLoop(ParallelType::BlockX)], column[pair]) = divide(
        getCoordinate(ParallelType::BlockY), context.getConstant(kMmaSums));
    indexer.remember(key, multiply(Run{product.lhs, row, vector, length},
                                   Run{product.rhs, column, vector, length}));
  }
  return b.getLane(indexer.recall(key), number);
}

/// The innermost loop over terms, if it is unrolled and has whole instructions.
std::optional<size_t> TensorCoreEmitter::findStripLoop() const {
  for (auto [loop, node] :
       llvm::reverse(llvm::zip(plan.serialLoops, plan.path)))
    if (getKind(loop) == IterKind::Reduction)
      return node->isUnrolled && node->extent.getConstantTerm() %
                                         (kMmaThreads * kMmaTerms) ==
                                     0
                 ? std::optional<size_t>(loop)
                 : std::nullopt;
  return std::nullopt;
}

bool TensorCoreEmitter::isStrip() const {
  return findStripLoop() && indexer.getLaneCount() % (2 * kMmaSums) == 0 &&
         hasRowsOnGroups() && movesOnly(plan.lane, product.columns);
}

/// Makes weights of a thread's scores, and returns their row's maximum and sum.
/// What rounding takes from a weight goes to the lower rows, which are idle.
Item TensorCoreEmitter::weigh(ArrayRef<Value> scores, Rows &rows) {
  auto reduce = [&](ArrayRef<Value> vectors, Combiner kind) {
    Value lanes = vectors.front();
    for (Value other : vectors.drop_front())
      lanes = b.combine(kind, lanes, other);
    Value total = b.getLane(lanes, 0);
    for (int64_t lane : llvm::seq<int64_t>(
             1, cast<VectorType>(lanes.getType()).getNumElements()))
      total = b.combine(kind, total, b.getLane(lanes, lane));
    for (int32_t bit = 1; bit < kMmaThreads; bit *= 2)
      total = b.combine(kind, total,
                        gpu::ShuffleOp::create(b, total, bit,
                                               kMmaGroups * kMmaThreads,
                                               gpu::ShuffleMode::XOR)
                            .getShuffleResult());
    return total;
  };
  auto op = cast<SoftmaxSumOp>(*plan.stage.getOp());
  Type narrow = getElementTypeOrSelf(product.rhs);
  Value max = reduce(scores, Combiner::Max);
  SmallVector<Value> weights;
  for (Value score : scores) {
    Value weight = weights.emplace_back(op.buildWeight(b, score, max));
    Value rounded = b.convert<arith::TruncFOp>(weight, narrow);
    Value rest = b.apply<arith::SubFOp>(
        weight, b.convert<arith::ExtFOp>(rounded, b.getF32Type()));
    appendPairs(rounded, rows.upper);
    appendPairs(b.convert<arith::TruncFOp>(rest, narrow), rows.lower);
  }
  return {{max, reduce(weights, Combiner::Add)}};
}

/// The loop's first iteration does the work of all.
Item TensorCoreEmitter::emitStrip() {
  size_t terms = findStripLoop().value_or(0);
  if (!indices[terms].is(0))
    return {};
  int64_t count = plan.getCapacity(terms).getConstantTerm();
  int64_t width = indexer.getLaneCount() / kMmaSums;
  // A tile leaves its scores in pairs.
  int64_t length =
      product.isSoftmax ? kMmaSums : std::gcd(count / kMmaThreads, kMaxRun);
  llvm::SaveAndRestore lane(indexer.lane);
  SmallVector<Expr> row = indices, column = indices;
  row[vector] = context.getConstant(0);
  auto [holder, half] = divide(getCoordinate(ParallelType::BlockY),
                               context.getConstant(kMmaSums));
  column[getLoop(ParallelType::BlockX)] = holder;
  column[vector] = half * width;

  SmallVector<Value> runs, lines;
  for (int64_t first = 0; first < count; first += kMmaThreads * length) {
    row[terms] = getCoordinate(ParallelType::BlockX) * length + first;
    runs.push_back(read({product.lhs, row, terms, length}, 1, 0));
    for (int64_t term : llvm::seq(length)) {
      column[terms] = row[terms] + term;
      lines.push_back(read({product.rhs, column, vector, width}, 1, 0));
    }
  }
  Rows rows;
  Item states;
  if (product.isSoftmax)
    states = weigh(runs, rows);
  else
    for (Value run : runs)
      appendPairs(run, rows.upper);

  SmallVector<Value> sums(kMmaSums * width);
  for (int64_t number : llvm::seq(width)) {
    SmallVector<Value> pairs;
    for (size_t line = 0; line < lines.size(); line += 2)
      appendPairs(vector::ShuffleOp::create(b, lines[line], lines[line + 1],
                                            ArrayRef{number, width + number}),
                  pairs);
    Value two = multiply(rows, pairs);
    for (int64_t side : llvm::seq(kMmaSums))
      sums[side * width + number] = b.getLane(two, side);
  }
  states.inputs.push_back(vector::FromElementsOp::create(
      b, VectorType::get({kMmaSums * width}, b.getF32Type()), sums));
  return states;
}

/// Whether any thread can compute any of the product's terms in its own row.
static bool canShareTerms(const StagePlan &plan, const Product &product,
                          const LoopNest &nest, const Sizes &sizes) {
  SmallVector<Expr> point =
      createVariables(plan.stage.getOp().getDomain(sizes));
  bool can = true;
  walkReads(plan.stage.getOp(), point, sizes,
            [&](Value tensor, ArrayRef<Expr> index) {
              const StagePlan *producer = nest.getPlan(tensor);
              if (!producer || !producer->isBuffered)
                return producer != nullptr;
              if (producer->memory == MemoryType::Shared)
                return false;
              for (int64_t axis :
                   llvm::concat<const int64_t>(product.columns, product.inner))
                for (Expr part : index)
                  can &= point[axis].is(0) || !part.contains(point[axis]);
              return false;
            });
  return can;
}

std::optional<Item> KernelEmitter::sumOnTensorCores(const StagePlan &plan) {
  if (kernel.getScheduler() != kProductSchedulerName || !plan.lane ||
      plan.peelDepth ||
      DeviceAttr::lookup(kernel).getCapability() < kMmaCapability)
    return std::nullopt;
  std::optional<Product> product = Product::match(plan.stage.getOp(), sizes);
  if (!product || !product->suitsTensorCores ||
      !canShareTerms(plan, *product, nest, sizes))
    return std::nullopt;
  return TensorCoreEmitter(*this, plan, *product).emit();
}
