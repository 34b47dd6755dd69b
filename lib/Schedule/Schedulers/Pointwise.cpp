// Schedules fusions of pointwise and shape ops as streams of vectors.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

// Each output is flattened in the order in which it is stored, and cut into
// vectors, threads and blocks. Where an input is the same for every row, as a
// bias is, a thread takes the same columns of several rows and loads it once.

#include "Common.h"

#include "fuser/Analysis/Storage.h"

using namespace mlir;
using namespace mlir::fuser;

/// With 16 bytes from each, a full SM of threads has 32 KiB in flight, which is
/// barely what HBM's latency needs. Twice that saturates it.
static constexpr int64_t kBytesPerThread = 32;
/// Below a few waves of blocks, latency matters, and more threads are better.
static constexpr int64_t kManyElementsPerSM = 16384;

namespace {

struct PointwiseScheduler final : Scheduler {
  StringRef getName() const override { return "pointwise"; }

  std::string getObjection(const Fusion &fusion,
                           Bucket & /*bucket*/) const override {
    if (fusion.has(IterKind::Reduction) || fusion.has(IterKind::Ordered))
      return "it is not pointwise";
    Expr count = fusion.sizes.getElementCount(fusion.getOutputs().front());
    for (Value output : fusion.getOutputs())
      if (fusion.sizes.getElementCount(output) != count)
        return "its outputs have different numbers of elements";
    return "";
  }

  Heuristics getHeuristics(const Fusion &fusion, Bucket &bucket,
                           DeviceAttr device) const override {
    SmallVector<Value> streams(fusion.getOutputs());
    SmallVector<std::pair<Probe, int64_t>, 1> probes;
    llvm::SmallSetVector<Value, 4> loaded;
    bool repeatsRows = false;
    for (Operation *node : getOutputNodes(fusion)) {
      Storage storage =
          getStorage(getStoredTensor(node->getResult(0)), fusion.sizes);
      auto &[probe, inner] = probes.emplace_back(Probe(fusion, node), kNoAxis);
      for (int64_t axis : storage.order)
        if (!storage.shape[axis].is(1))
          inner = axis;
      for (const Probe::Read &read : probe.reads) {
        if (read.isFull)
          loaded.insert(read.tensor);
        repeatsRows |=
            !read.isFull && read.contiguous == inner && inner != kNoAxis &&
            llvm::none_of(read.index, [&, &probe = probe](Expr index) {
              return index.contains(probe.point[probe.order.front()]);
            });
      }
    }
    llvm::append_range(streams, loaded);

    int64_t lanes = getLanes(streams);
    bool isRound = true;
    for (auto &[probe, inner] : probes) {
      if (inner == kNoAxis)
        continue;
      isRound &= bucket.isMultiple(probe.extents[inner], lanes);
      probe.askIfRound(inner, lanes, fusion, bucket);
    }
    Expr count = fusion.sizes.getElementCount(streams.front());
    if (!bucket.knows(count) || count.getRange().max < lanes)
      lanes = 1;

    int64_t bytes = 0;
    for (Value tensor : loaded)
      bytes += lanes * getElementBytes(tensor.getType());
    int64_t unroll = 1;
    if (isRound && bytes > 0 && bytes < kBytesPerThread &&
        bucket.isAtLeast(count,
                         device.getMultiprocessors() * kManyElementsPerSM))
      unroll = std::min<int64_t>(kBytesPerThread / bytes, 4);
    return {{"lanes", lanes},
            {"threads", kBlock / 2},
            {"unroll", repeatsRows ? 1 : unroll},
            {"rows", repeatsRows ? unroll : 1}};
  }

  LogicalResult apply(Schedule &schedule, const Fusion &fusion,
                      const Heuristics &heuristics) const override {
    SmallVector<Operation *> nodes = getOutputNodes(fusion);
    auto getOrder = [&](Operation *node) {
      return getStorage(getStoredTensor(node->getResult(0)), fusion.sizes)
          .order;
    };
    bool isUniform = llvm::all_of(nodes, [&](Operation *node) {
      return getOrder(node) == getOrder(nodes[0]) &&
             fusion.sizes.getShape(node->getResult(0)) ==
                 fusion.sizes.getShape(nodes[0]->getResult(0));
    });
    for (Operation *node : nodes) {
      SmallVector<int64_t> order = getOrder(node);
      if (order.empty())
        continue;
      Recipe recipe(schedule, node);
      ArrayRef<Expr> shape = fusion.sizes.getShape(node->getResult(0));
      size_t outer =
          llvm::find_if(order,
                        [&](int64_t axis) { return !shape[axis].is(1); }) -
          order.begin() + 1;
      bool hasRows =
          heuristics.at("rows") > 1 && isUniform && outer < order.size();
      if (hasRows) {
        recipe
            .flatten({ArrayRef(order).take_front(outer),
                      ArrayRef(order).drop_front(outer)})
            .peel(0, heuristics.at("rows"), ParallelType::Unroll)
            .move(1, 2)
            .then([&] { return schedule.merge(recipe.stage, 0); });
      } else {
        recipe.flatten({order});
      }
      recipe.peel(0, heuristics.at("lanes"), ParallelType::Vectorize)
          .peel(0, heuristics.at("threads"), ParallelType::BlockX)
          .peel(0, heuristics.at("unroll"), ParallelType::Unroll)
          .parallelize(0, ParallelType::GridX);
      if (failed(hasRows ? recipe.move(-1, 1) : recipe))
        return failure();
    }
    return success();
  }
};

} // namespace

const Scheduler &fuser::getPointwiseScheduler() {
  static const PointwiseScheduler scheduler;
  return scheduler;
}
