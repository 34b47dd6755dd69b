// Schedules fusions of pointwise and shape ops as streams of vectors.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

// Each output is flattened in the order in which it is stored, and cut into
// vectors, threads and blocks. Where an input is the same for every row, as a
// bias is, a thread takes the same columns of several rows and loads it once.
// Where windows overlap, as a stencil's do, it takes neighbouring rows, and so
// loads once what they share.

#include "Common.h"

#include "fuser/Analysis/Storage.h"

using namespace mlir;
using namespace mlir::fuser;

/// With 16 bytes from each, a full SM of threads has 32 KiB in flight, which is
/// barely what HBM's latency needs. Twice that saturates it.
static constexpr int64_t kBytesPerThread = 32;
/// Below a few waves of blocks, latency matters, and more threads are better.
static constexpr int64_t kManyElementsPerSM = 16384;

/// A thread with more vectors in flight than this has too few registers left
/// for enough warps to hide their latency.
static constexpr int64_t kMaxTapsInFlight = 36;

/// The axes of an output that are not of extent 1, from the outermost.
static SmallVector<int64_t> getStoredAxes(Operation *node,
                                          const SizeAnalysis &sizes) {
  Storage storage = getStorage(getStoredTensor(node->getResult(0)), sizes);
  return llvm::filter_to_vector(
      storage.order, [&](int64_t axis) { return !storage.shape[axis].is(1); });
}

/// Those of `axes` along which one point reads a tensor at several places.
static SmallVector<int64_t> getWindowAxes(const Probe &probe,
                                          ArrayRef<int64_t> axes) {
  DenseMap<Value, const Probe::Read *> firstReads;
  llvm::SmallDenseSet<int64_t> found;
  for (const Probe::Read &read : probe.reads) {
    const auto *first =
        firstReads.try_emplace(read.tensor, &read).first->second;
    for (auto [own, other] : llvm::zip_equal(read.index, first->index)) {
      if (own == other)
        continue;
      auto moving = llvm::filter_to_vector(axes, [&, own = own](int64_t axis) {
        return own.contains(probe.point[axis]);
      });
      if (moving.size() == 1 && other.contains(probe.point[moving[0]]))
        found.insert(moving[0]);
    }
  }
  return llvm::filter_to_vector(
      axes, [&](int64_t axis) { return found.contains(axis); });
}

/// Each tap holds a vector, so none is wider than one access. Taps share loads
/// only within a row, so a vector is shortened to divide the rows.
static int64_t getWindowLanes(ArrayRef<Value> streams, int64_t lanes,
                              const Probe &probe, int64_t inner,
                              Bucket &bucket) {
  for (Value tensor : streams)
    if (int64_t bytes = getElementBytes(tensor.getType()); bytes <= 4)
      lanes = std::min(lanes, kMaxAccessBytes / bytes);
  return inner == kNoAxis ? lanes
                          : bucket.getFactor(probe.extents[inner], lanes);
}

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
    // How many elements a point reads, if it has windows.
    int64_t taps = 0;
    bool hasOuterWindows = false;
    for (Operation *node : getOutputNodes(fusion)) {
      SmallVector<int64_t> axes = getStoredAxes(node, fusion.sizes);
      auto &[probe, inner] = probes.emplace_back(
          Probe(fusion, node), axes.empty() ? kNoAxis : axes.back());
      if (SmallVector<int64_t> windows = getWindowAxes(probe, axes);
          !windows.empty()) {
        taps = std::max(taps, llvm::count_if(probe.reads, [](const auto &read) {
                          return read.isFull;
                        }));
        hasOuterWindows |= windows.front() != inner;
      }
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
    if (hasOuterWindows)
      lanes = getWindowLanes(streams, lanes, probes.front().first,
                             probes.front().second, bucket);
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
    Heuristics heuristics{{"lanes", lanes},
                          {"threads", kBlock / 2},
                          {"unroll", repeatsRows ? 1 : unroll},
                          {"rows", repeatsRows ? unroll : 1}};
    if (hasOuterWindows) {
      bool isLarge = bucket.isAtLeast(count, device.getMultiprocessors() *
                                                 kManyElementsPerSM);
      heuristics["unroll"] = heuristics["columns"] = 1;
      heuristics["rows"] = isLarge && 2 * taps <= kMaxTapsInFlight ? 2 : 1;
    }
    return heuristics;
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
    // The axes of which a thread takes several neighbours, and how many.
    SmallVector<std::pair<int64_t, int64_t>> tiles;
    if (SmallVector<int64_t> axes = getStoredAxes(nodes[0], fusion.sizes);
        isUniform && axes.size() > 1) {
      SmallVector<int64_t> tiled;
      if (heuristics.count("columns")) {
        for (Operation *node : nodes)
          if (tiled.empty())
            tiled = getWindowAxes(Probe(fusion, node), axes);
        llvm::erase(tiled, axes.back());
      } else {
        tiled.push_back(axes.front());
      }
      for (auto [axis, name] : llvm::zip(tiled, std::array{"rows", "columns"}))
        if (heuristics.at(name) > 1)
          tiles.emplace_back(axis, heuristics.at(name));
    }

    for (Operation *node : nodes) {
      SmallVector<int64_t> order = getOrder(node);
      if (order.empty())
        continue;
      Recipe recipe(schedule, node);
      for (auto [axis, extent] : tiles)
        recipe.peel(axis, extent, ParallelType::Unroll).move(axis + 1, -1);
      auto rank = static_cast<int64_t>(order.size());
      auto count = static_cast<int64_t>(tiles.size());
      auto unrolled = llvm::to_vector(llvm::seq(rank, rank + count));
      SmallVector<ArrayRef<int64_t>> groups{order};
      llvm::append_range(groups, llvm::map_range(unrolled, [](int64_t &axis) {
                           return ArrayRef(axis);
                         }));
      recipe.flatten(groups)
          .peel(0, heuristics.at("lanes"), ParallelType::Vectorize)
          .peel(0, heuristics.at("threads"), ParallelType::BlockX)
          .peel(0, heuristics.at("unroll"), ParallelType::Unroll)
          .parallelize(0, ParallelType::GridX);
      for (int64_t moved = 0; moved < count; ++moved)
        recipe.move(-1, 1);
      if (failed(recipe))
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
