// Starts to fetch a product's matrices before anything else.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

// A product's first loads follow the wait for the kernel before it, and often a
// norm too. Meanwhile the memory would be idle, though the matrices depend on
// neither. So the first blocks begin by fetching their first turns' part of
// them into L2.

#include "KernelEmitter.h"

#include "fuser/Analysis/Products.h"
#include "fuser/Analysis/Reads.h"
#include "fuser/Analysis/Storage.h"
#include "fuser/Dialect/FuserOps.h"

using namespace mlir;
using namespace mlir::fuser;

/// An H200 moves so much in the 2 us that one kernel takes to hand over to the
/// next. Several kernels' worth of it fits in either half of an H100's L2.
static constexpr int64_t kPrefetchedBytes = 8 << 20;

using Turn = SmallVector<SmallVector<Expr>>;

/// The loop indices of each vector in one turn of a product's loops. Where the
/// threads of 8 rows would ask for the same vectors, they share them out.
static Turn getTurn(const StagePlan &plan, const LoopNest &nest,
                    int64_t number) {
  ExprContext &context = plan.lane.getContext();
  Expr row = nest.getCoordinate(ParallelType::BlockY);
  bool hasRows = nest.getExtent(ParallelType::BlockX).is(kMmaThreads) &&
                 nest.getExtent(ParallelType::BlockY).is(kMmaGroups);
  auto reduces = [&](size_t loop) {
    return plan.domain.getLoops()[loop].kind == IterKind::Reduction;
  };
  size_t vector = llvm::find(plan.indices, plan.lane) - plan.indices.begin();
  bool isTile = hasRows && reduces(vector), isStrip = hasRows && !isTile;
  auto [side, quarter] = divide(row, context.getConstant(kMmaThreads));
  int64_t length = (plan.lane.getRange().max + 1) / kMmaThreads;

  Turn turn{plan.indices};
  turn[0][vector] = quarter * (isTile ? length : 0);
  for (auto [loop, node] : llvm::zip(plan.serialLoops, plan.path)) {
    SmallVector<Expr> values;
    int64_t extent = node->extent.getConstantTerm();
    bool isShared = isStrip && reduces(loop) && extent % kMmaGroups == 0;
    if (!node->isUnrolled)
      values.push_back(context.getConstant(number));
    else if (isTile && node == plan.path.back() && extent == kMmaSums)
      values.push_back(side);
    else
      for (int64_t i = 0; i < extent; i += isShared ? kMmaGroups : 1)
        values.push_back(row * (isShared ? 1 : 0) + i);
    for (const SmallVector<Expr> &indices : std::exchange(turn, {}))
      for (Expr value : values)
        turn.emplace_back(indices)[loop] = value;
  }
  return turn;
}

/// The loop that makes a product's turns; null if it has one turn.
static const LoopNode *getTurns(const StagePlan &plan) {
  auto *found =
      llvm::find_if_not(plan.path, std::mem_fn(&LoopNode::isUnrolled));
  return found == plan.path.end() ? nullptr : *found;
}

void KernelEmitter::prefetchMatrices() {
  // Which keys count is known only after the wait.
  if (kernel.getScheduler() != kProductSchedulerName || !openLoops.empty() ||
      findMasked())
    return;
  // The threads of a block, and the blocks in the order in which they start.
  Expr threads = context.getConstant(1), blocks = threads, block = threads * 0;
  for (unsigned number : llvm::seq(kNumCoordinates)) {
    auto type = static_cast<ParallelType>(number);
    if (!isBlockCoordinate(type))
      block = block + blocks * nest.getCoordinate(type);
    Expr &count = isBlockCoordinate(type) ? threads : blocks;
    count = count * nest.getExtent(type);
  }

  SmallVector<std::pair<const StagePlan *, Value>> matrices;
  int64_t bytes = 0, turns = INT64_MAX;
  for (const StagePlan &plan : nest.getStages()) {
    std::optional<Product> product = Product::match(plan.stage.getOp(), sizes);
    if (!product || !plan.lane)
      continue;
    matrices.emplace_back(&plan, product->rhs);
    bytes += kMaxAccessBytes * threads.getRange().min *
             static_cast<int64_t>(getTurn(plan, nest, 0).size());
    const LoopNode *loop = getTurns(plan);
    turns = std::min(turns, loop ? loop->extent.getRange().min : 1);
  }
  if (matrices.empty())
    return;
  int64_t early = kPrefetchedBytes / bytes;
  // A block's later loads queue behind its prefetches, so those stay fewer.
  turns =
      std::min(turns, std::max<int64_t>(early / 2 / blocks.getRange().max, 1));

  // The tensors and offsets to fetch, by the condition under which they exist.
  llvm::MapVector<Value, llvm::SetVector<std::pair<Value, Expr>>> wanted;
  auto note = [&](Value tensor, ArrayRef<Expr> index) {
    if (const StagePlan *producer = nest.getPlan(tensor))
      return !producer->isBuffered && !isa<GatherOp>(*producer->stage.getOp());
    SmallVector<Bound> bounds{{block, context.getConstant(early)}};
    for (Expr part : index)
      collectBounds(part, bounds);
    wanted[indexer.getCondition(simplifyBounds(bounds))].insert(
        {tensor,
         getStorage(tensor, sizes).getOffset(index, context.getConstant(0))});
    return false;
  };
  indexer.lane = Expr();
  for (int64_t number : llvm::seq(turns))
    for (auto [plan, matrix] : matrices)
      for (ArrayRef<Expr> indices : getTurn(*plan, nest, number)) {
        SmallVector<Expr> point = plan->domain.getPoint(indices).domain;
        if (note(matrix, point))
          walkReads(getProducer(matrix), point, sizes, note);
      }

  for (auto &[condition, places] : wanted)
    indexer.buildIf(condition, [&, &places = places] {
      for (auto [tensor, offset] : places)
        NVVM::PrefetchOp::create(b,
                                 b.getAttr<NVVM::PrefetchCacheLevelAttr>(
                                     NVVM::PrefetchCacheLevel::L2),
                                 NVVM::CacheEvictionPriorityAttr(),
                                 getPointer(b, getBuffer(tensor).memref,
                                            indexer.getValue(offset),
                                            NVVM::NVVMMemorySpace::Global),
                                 Value());
    });
  indexer.fenceLoads();
}
