// Starts to fetch a product's matrices before anything else.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

// A product's first loads follow the wait for the kernel before it, and often a
// norm too. Meanwhile the memory would be idle, though the matrices depend on
// neither. So a block begins by fetching its first turn's part of them into L2.

#include "KernelEmitter.h"

#include "fuser/Analysis/Products.h"
#include "fuser/Analysis/Reads.h"
#include "fuser/Analysis/Storage.h"

using namespace mlir;
using namespace mlir::fuser;

/// An SM holds so many threads of a product, even at 128 registers each.
static constexpr int64_t kResidentThreads = 512;

/// The loop indices of each vector in the first turn of a product's loops.
static SmallVector<SmallVector<Expr>> getFirstTurn(const StagePlan &plan,
                                                   const LoopNest &nest) {
  ExprContext &context = plan.lane.getContext();
  SmallVector<Expr> first = plan.indices;
  // In a tile, the threads of different rows share a long vector.
  Expr quarter = divide(nest.getCoordinate(ParallelType::BlockY),
                        context.getConstant(kMmaThreads))
                     .second;
  int64_t length = (plan.lane.getRange().max + 1) / kMmaThreads;
  bool isTile = nest.getExtent(ParallelType::BlockX).is(kMmaThreads);
  *llvm::find(first, plan.lane) = quarter * (isTile ? length : 0);

  SmallVector<SmallVector<Expr>> turn{first};
  for (auto [loop, node] : llvm::zip(plan.serialLoops, plan.path)) {
    SmallVector<SmallVector<Expr>> outer = std::move(turn);
    turn.clear();
    for (const SmallVector<Expr> &indices : outer)
      for (int64_t i :
           llvm::seq(node->isUnrolled ? node->extent.getConstantTerm() : 1))
        turn.emplace_back(indices)[loop] = context.getConstant(i);
  }
  return turn;
}

/// Blocks of later waves start while the memory is busy, and gain nothing.
static bool isOneWave(const LoopNest &nest, DeviceAttr device) {
  Expr threads = nest.getExtent(ParallelType::BlockX);
  for (unsigned number : llvm::seq(kNumCoordinates))
    if (auto type = static_cast<ParallelType>(number);
        type != ParallelType::BlockX)
      threads = threads * nest.getExtent(type);
  return threads.getRange().max <=
         kResidentThreads * device.getMultiprocessors();
}

void KernelEmitter::prefetchMatrices() {
  if (kernel.getScheduler() != kProductSchedulerName || !openLoops.empty() ||
      !isOneWave(nest, DeviceAttr::lookup(kernel)))
    return;
  DenseSet<std::pair<Value, Expr>> fetched;
  auto fetch = [&](Value tensor, ArrayRef<Expr> index) {
    if (const StagePlan *producer = nest.getPlan(tensor))
      return !producer->isBuffered;
    Expr offset =
        getStorage(tensor, sizes).getOffset(index, context.getConstant(0));
    if (dependsOnData(offset) || !fetched.insert({tensor, offset}).second)
      return false;
    SmallVector<Bound> bounds;
    for (Expr part : index)
      collectBounds(part, bounds);
    // Spare threads would all ask one slice of L2 for the same line.
    if (!simplifyBounds(bounds).empty())
      return false;
    NVVM::PrefetchOp::create(
        b,
        b.getAttr<NVVM::PrefetchCacheLevelAttr>(NVVM::PrefetchCacheLevel::L2),
        NVVM::CacheEvictionPriorityAttr(),
        getPointer(b, getBuffer(tensor).memref, indexer.getValue(offset),
                   NVVM::NVVMMemorySpace::Global),
        Value());
    return false;
  };

  indexer.lane = Expr();
  for (const StagePlan &plan : nest.getStages()) {
    std::optional<Product> product = Product::match(plan.stage.getOp(), sizes);
    // Without a norm or a later turn, the loads themselves come just as soon.
    if (!product || !plan.lane ||
        (plan.producers.empty() &&
         llvm::all_of(plan.path, std::mem_fn(&LoopNode::isUnrolled))))
      continue;
    for (ArrayRef<Expr> indices : getFirstTurn(plan, nest)) {
      SmallVector<Expr> point = plan.domain.getPoint(indices).domain;
      if (fetch(product->rhs, point))
        walkReads(getProducer(product->rhs), point, sizes, fetch);
    }
  }
  indexer.fenceLoads();
}
