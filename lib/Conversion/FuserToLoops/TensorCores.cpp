// Lets the tensor cores add up the terms of a product.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

// `mma.sync` multiplies and adds 16-bit factors without widening them first. It
// cares only that both factors list their terms in the same order, so a thread
// passes its vectors just as it loads them. The schedule is an ordinary one,
// and says which thread owns which sum. Two arrangements suit the instruction:
//
// - The threads of a warp share one sum. Each gives its own terms, and the sums
//   of the groups of four appear on the diagonal of the result.
// - A warp owns a tile: 8 rows on block_y, and 4 pairs of columns on block_x.
//   Each thread then loads only a quarter of a vector's terms, of its own row
//   and of one of the 8 columns.

#include "KernelEmitter.h"

#include "fuser/Analysis/Products.h"
#include "fuser/Analysis/Reads.h"
#include "fuser/Analysis/Storage.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/Support/SaveAndRestore.h"

using namespace mlir;
using namespace mlir::fuser;

/// A word of 32 bits holds so many weights of 4 bits.
static constexpr int64_t kMaxPacking = 8;

namespace mlir::fuser {

class TensorCoreEmitter {
public:
  TensorCoreEmitter(KernelEmitter &emitter, const StagePlan &plan,
                    Product product)
      : emitter(emitter), b(emitter.b), indexer(emitter.indexer),
        context(emitter.context), plan(plan), product(std::move(product)),
        indices(emitter.getIndices(plan)),
        vector(llvm::find(plan.indices, plan.lane) - plan.indices.begin()) {}

  /// The thread's share of the sum of the terms in hand; null if the loops do
  /// not suit.
  Value emit() {
    if (getKind(vector) != IterKind::Reduction ||
        llvm::any_of(plan.path, std::mem_fn(&LoopNode::isUnswitched)))
      return nullptr;
    return isDiagonal() ? emitDiagonal() : isTile() ? emitTile() : nullptr;
  }

private:
  /// A run of a factor's terms. `at` holds the loop indices of the first.
  struct Run {
    Value factor;
    SmallVector<Expr> at;
    int64_t length;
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
  bool isTile() const;
  Value emitDiagonal();
  Value emitTile();

  LoopDomain::Point enter(const Run &run, int64_t step, int64_t first);
  int64_t findPacking(const Run &run);
  Value read(const Run &run, int64_t step, int64_t first);
  void appendPairs(Value terms, SmallVectorImpl<Value> &pairs);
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
  at[vector] = at[vector] + lane * step + first;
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

/// A vector of a factor's terms, with zeros past the end of the sum.
Value TensorCoreEmitter::read(const Run &run, int64_t step, int64_t first) {
  LoopDomain::Point point = enter(run, step, first);
  Value terms = emitter.getElement(run.factor, point.domain);
  VectorType type = indexer.getVectorType(getElementTypeOrSelf(terms));
  terms = b.spread(terms, type);
  if (Value exists =
          indexer.getCondition(simplifyBounds(point.reductionBounds)))
    return arith::SelectOp::create(b, exists, terms,
                                   b.constant(b.getZeroAttr(type)));
  return terms;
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

/// The warp's sums of two runs, as a vector of the two that the thread gets.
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

  NVVM::MMATypes type = getElementTypeOrSelf(row).isBF16()
                            ? NVVM::MMATypes::bf16
                            : NVVM::MMATypes::f16;
  SmallVector<Value> sums(2 * kMmaSums, b.constant(b.getF32Type(), 0));
  Type result = LLVM::LLVMStructType::getLiteral(
      b.getContext(), llvm::to_vector(ValueRange(sums).getTypes()));
  // The instruction has room for 8 more rows.
  Value unused = b.constant(b.getZeroAttr(left[0].getType()));
  for (size_t i = 0; i < left.size(); i += 2) {
    Value added = NVVM::MmaOp::create(
        b, result, ValueRange{left[i], unused, left[i + 1], unused},
        ValueRange{right[i], right[i + 1]}, sums, ArrayRef<int64_t>{16, 8, 16},
        std::nullopt, std::nullopt, std::array{type, type},
        std::array{NVVM::MMALayout::row, NVVM::MMALayout::col});
    for (auto [number, sum] : llvm::enumerate(sums))
      sum =
          LLVM::ExtractValueOp::create(b, added, static_cast<int64_t>(number));
  }
  return vector::FromElementsOp::create(
      b, VectorType::get({kMmaSums}, b.getF32Type()),
      ValueRange(sums).take_front(kMmaSums));
}

//===----------------------------------------------------------------------===//
// The two arrangements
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
  Value sums = multiply({product.lhs, at, length}, {product.rhs, at, length});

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

bool TensorCoreEmitter::isTile() const {
  const LoopNest &nest = emitter.nest;
  if (!nest.getExtent(ParallelType::BlockX).is(kMmaThreads) ||
      !nest.getExtent(ParallelType::BlockY).is(kMmaGroups) ||
      !plan.uses(ParallelType::BlockX) || plan.path.empty() ||
      !plan.path.back()->isUnrolled || !plan.path.back()->extent.is(kMmaSums) ||
      indexer.getLaneCount() % (kMmaThreads * kMmaTerms) != 0)
    return false;
  SmallVector<Expr> point = plan.domain.getPoint(plan.indices).domain;
  auto movesOnly = [&](Expr variable, ArrayRef<int64_t> axes) {
    return variable.is(0) ||
           llvm::all_of(llvm::enumerate(point), [&](auto axis) {
             return llvm::is_contained(axes, axis.index()) ||
                    !axis.value().contains(variable);
           });
  };
  return movesOnly(getCoordinate(ParallelType::BlockY), product.rows) &&
         movesOnly(getCoordinate(ParallelType::BlockX), product.columns) &&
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
    indexer.remember(key, multiply({product.lhs, row, length},
                                   {product.rhs, column, length}));
  }
  return b.getLane(indexer.recall(key), number);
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
              for (int64_t axis :
                   llvm::concat<const int64_t>(product.columns, product.inner))
                for (Expr part : index)
                  can &= point[axis].is(0) || !part.contains(point[axis]);
              return false;
            });
  return can;
}

Value KernelEmitter::sumOnTensorCores(const StagePlan &plan) {
  if (kernel.getScheduler() != kProductSchedulerName || !plan.lane ||
      plan.peelDepth ||
      DeviceAttr::lookup(kernel).getCapability() < kMmaCapability)
    return nullptr;
  std::optional<Product> product = Product::match(plan.stage.getOp(), sizes);
  if (!product || !product->suitsTensorCores ||
      !canShareTerms(plan, *product, nest, sizes))
    return nullptr;
  return TensorCoreEmitter(*this, plan, *product).emit();
}
