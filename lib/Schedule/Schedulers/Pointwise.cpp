// Schedules fusions of pointwise and shape ops as streams of vectors.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

// Each output is flattened in the order in which it is stored, and cut into
// vectors, threads and blocks. Where an input is the same for every row, as a
// bias is, a thread takes the same columns of several rows and loads it once.
// Where windows overlap, as a stencil's do, it takes neighbouring rows, and so
// loads once what they share. Long rows of odd length keep their vectors within
// a row, where some input does not lie as the outputs do.

#include "Common.h"
#include "Windows.h"

#include "fuser/Analysis/Reads.h"
#include "fuser/Analysis/Storage.h"
#include "fuser/Dialect/FuserIndexOps.h"
#include "fuser/Dialect/FuserOps.h"

using namespace mlir;
using namespace mlir::fuser;

/// With 16 bytes from each, a full SM of threads has 32 KiB in flight, which is
/// barely what HBM's latency needs. Twice that saturates it.
static constexpr int64_t kBytesPerThread = 32;
/// Below a few waves of blocks, latency matters, and more threads are better.
static constexpr int64_t kManyElementsPerSM = 16384;

/// The axes of an output that are not of extent 1, from the outermost.
static SmallVector<int64_t> getStoredAxes(Operation *node,
                                          const SizeAnalysis &sizes) {
  Storage storage = getStorage(getStoredTensor(node->getResult(0)), sizes);
  return llvm::filter_to_vector(
      storage.order, [&](int64_t axis) { return !storage.shape[axis].is(1); });
}

/// The windows of the first output that has any, or else of the first output.
static Windows findWindows(const Fusion &fusion) {
  auto all =
      llvm::map_to_vector<1>(getOutputNodes(fusion), [&](Operation *node) {
        return Windows(Probe(fusion, node), getStoredAxes(node, fusion.sizes),
                       fusion.sizes);
      });
  const Windows *found = llvm::find_if(
      all, [](const Windows &windows) { return !windows.outerAxes.empty(); });
  return found == all.end() ? all.front() : *found;
}

/// The axis, not the innermost, along which most of the inputs repeat that vary
/// along the axes inside it. Empty if none repeats.
static std::optional<int64_t> findRepeatingAxis(const Fusion &fusion) {
  Operation *node = getOutputNodes(fusion).front();
  SmallVector<int64_t> axes = getStoredAxes(node, fusion.sizes);
  Probe probe(fusion, node);
  auto moves = [&](const Probe::Read &read, int64_t axis) {
    return llvm::any_of(read.index, [&](Expr index) {
      return index.contains(probe.point[axis]);
    });
  };
  std::optional<int64_t> best;
  int64_t most = 0;
  for (int64_t axis : ArrayRef(axes).drop_back(!axes.empty())) {
    int64_t count = llvm::count_if(probe.reads, [&](const Probe::Read &read) {
      return !moves(read, axis) &&
             llvm::any_of(ArrayRef(axes).drop_until(
                              [&](int64_t other) { return other == axis; }),
                          [&](int64_t inner) { return moves(read, inner); });
    });
    if (count > most)
      std::tie(best, most) = std::pair(axis, count);
  }
  return best;
}

/// Whether most ranges are empty or of one element, as in an embedding's
/// gradient. The kernel then mostly stores.
static bool areRangesSparse(const Fusion &fusion) {
  return llvm::all_of(fusion.getNodes(), [&](Operation *node) {
    auto range = dyn_cast<ReduceRangeOp>(*Fusion::getOp(node));
    return !range || isAtMost(fusion.sizes.getElementCount(range.getSource()),
                              fusion.sizes.getElementCount(range) * 2);
  });
}

/// The lanes of a fusion that reduces ranges, if it does. Those loops wait for
/// one load after another, so a thread takes a wide vector of one row. Where
/// each element has a range of its own, lanes would only wait for the longest.
static std::optional<int64_t> getRangeLanes(const Fusion &fusion,
                                            Bucket &bucket) {
  constexpr int64_t kRangeLanes = 16, kManyElements = 1 << 17;
  int64_t most = areRangesSparse(fusion) ? kRangeLanes / 2 : kRangeLanes;
  std::optional<int64_t> lanes;
  for (Operation *node : fusion.getNodes()) {
    auto range = dyn_cast<ReduceRangeOp>(*Fusion::getOp(node));
    if (!range)
      continue;
    Expr width = fusion.sizes.getContext().getProduct(
        fusion.sizes.getShape(range.getBegin())
            .drop_front(range.getAxis() + 1));
    bool isShared =
        isa_and_present<ExpandOp>(getProducer(range.getBegin()).getOperation());
    if (!isShared || width.is(1))
      return 1;
    // A few long ranges need every thread that they can have.
    Expr count = fusion.sizes.getElementCount(range.getResult());
    bool isMany = bucket.isAtLeast(count, kManyElements);
    int64_t own = isMany ? bucket.getFactor(width, most) : 1;
    lanes = std::min(lanes.value_or(own), own);
  }
  return lanes;
}

static SmallVector<int64_t> getStoredOrder(Operation *node,
                                           const SizeAnalysis &sizes) {
  return getStorage(getStoredTensor(node->getResult(0)), sizes).order;
}

/// Whether the outputs have one shape and one order.
static bool isUniform(const Fusion &fusion) {
  SmallVector<Operation *> nodes = getOutputNodes(fusion);
  return llvm::all_of(nodes, [&](Operation *node) {
    return getStoredOrder(node, fusion.sizes) ==
               getStoredOrder(nodes[0], fusion.sizes) &&
           fusion.sizes.getShape(node->getResult(0)) ==
               fusion.sizes.getShape(nodes[0]->getResult(0));
  });
}

/// Asks whether vectors never cross the end of a row. A row that is shorter
/// than a vector, as in a stack of pairs, counts together with the next axis.
static bool askIfRound(const Probe &probe, ArrayRef<int64_t> axes,
                       int64_t lanes, const Fusion &fusion, Bucket &bucket) {
  if (axes.empty())
    return true;
  Expr extent = probe.extents[axes.back()];
  if (int64_t own = extent.getConstant().value_or(0);
      own > 0 && own < lanes && lanes % own == 0) {
    askIfRound(probe, axes.drop_back(), lanes / own, fusion, bucket);
    return false;
  }
  bool isRound = bucket.isMultiple(extent, lanes);
  probe.askIfRound(axes.back(), lanes, fusion, bucket);
  return isRound;
}

/// Whether the outputs have rows that may be no multiple of a vector.
static bool hasRaggedRows(const Fusion &fusion) {
  Operation *node = getOutputNodes(fusion).front();
  SmallVector<int64_t> axes = getStoredAxes(node, fusion.sizes);
  return axes.size() > 1 && isUniform(fusion) &&
         getDomain(node, fusion.sizes)[axes.back()].getKnownFactor() %
                 getStoredLanes(fusion.getOutputs()) !=
             0;
}

/// Whether a vector that crossed the end of a long row would need an address
/// for each of its lanes in some input.
static bool needsWholeRows(const Fusion &fusion, Bucket &bucket) {
  constexpr int64_t kLongRow = 256;
  Operation *node = getOutputNodes(fusion).front();
  SmallVector<int64_t> axes = getStoredAxes(node, fusion.sizes);
  if (!hasRaggedRows(fusion))
    return false;
  Probe probe(fusion, node);
  Expr zero = fusion.sizes.getContext().getConstant(0);
  Expr flat = getStorage(getStoredTensor(node->getResult(0)), fusion.sizes)
                  .getOffset(probe.point, zero);
  auto liesOtherwise = [&](const Probe::Read &read) {
    Expr offset =
        getStorage(read.tensor, fusion.sizes).getOffset(read.index, zero);
    return !offset.isInvariant() &&
           !(offset.withoutBounds() - flat.withoutBounds()).isInvariant();
  };
  return llvm::any_of(probe.reads, liesOtherwise) &&
         bucket.isAtLeast(probe.extents[axes.back()], kLongRow);
}

/// Shifts each row so that its vectors are aligned, and flattens those.
static LogicalResult applyWithinRows(Schedule &schedule, Operation *node,
                                     const SizeAnalysis &sizes,
                                     const Heuristics &heuristics) {
  SmallVector<int64_t> rows = getStoredOrder(node, sizes);
  int64_t inner = getStoredAxes(node, sizes).back();
  llvm::erase(rows, inner);
  Recipe recipe(schedule, node);
  return recipe.flatten({rows, inner})
      .then(
          [&] { return schedule.align(recipe.stage, 1, 0, heuristics.align); })
      .peel(1, heuristics.lanes, ParallelType::Vectorize)
      .then([&] { return schedule.merge(recipe.stage, 0); })
      .peel(0, heuristics.threads, ParallelType::BlockX)
      .peel(0, heuristics.unroll, ParallelType::Unroll)
      .parallelize(0, ParallelType::GridX);
}

namespace {

struct PointwiseScheduler final : Scheduler {
  StringRef getName() const override { return "pointwise"; }
  SmallVector<Heuristics::Parameter>
  getParameters(const Fusion &fusion) const override {
    SmallVector<Heuristics::Parameter> parameters{
        &Heuristics::lanes, &Heuristics::threads, &Heuristics::unroll,
        &Heuristics::rows};
    if (hasRaggedRows(fusion))
      parameters.push_back(&Heuristics::align);
    if (findWindows(fusion).outerAxes.size() > 1)
      parameters.push_back(&Heuristics::columns);
    return parameters;
  }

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
    SmallVector<std::pair<Probe, SmallVector<int64_t>>, 1> probes;
    llvm::SmallSetVector<Value, 4> loaded;
    bool repeatsRows = false;
    for (Operation *node : getOutputNodes(fusion)) {
      auto &[probe, axes] = probes.emplace_back(
          Probe(fusion, node), getStoredAxes(node, fusion.sizes));
      int64_t inner = axes.empty() ? kNoAxis : axes.back();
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

    std::optional<int64_t> rangeLanes = getRangeLanes(fusion, bucket);
    int64_t lanes =
        std::min(rangeLanes.value_or(getLanes(streams)), fusion.maxLanes);
    bool isSparse = rangeLanes > 1 && areRangesSparse(fusion);
    if (!rangeLanes || isSparse)
      lanes = std::min(lanes, getStoredLanes(fusion.getOutputs()));
    bool isRound = true;
    for (auto &[probe, axes] : probes)
      isRound &= askIfRound(probe, axes, lanes, fusion, bucket);
    Expr count = fusion.sizes.getElementCount(streams.front());
    if (!bucket.knows(count) || count.getRange().max < lanes)
      lanes = 1;

    int64_t bytes = 0;
    for (Value tensor : loaded)
      bytes += lanes * getElementBytes(tensor.getType());
    int64_t unroll = 1;
    auto hasManyWaves = [&] {
      return bucket.isAtLeast(count,
                              device.getMultiprocessors() * kManyElementsPerSM);
    };
    if (isRound && !rangeLanes && bytes > 0 && bytes < kBytesPerThread &&
        hasManyWaves())
      unroll = std::min<int64_t>(kBytesPerThread / bytes, 4);
    Heuristics heuristics;
    heuristics.lanes = lanes;
    heuristics.threads = kBlock / 2;
    (repeatsRows ? heuristics.rows : heuristics.unroll) = unroll;
    // The vectors of one row wait only once for their range.
    if (isSparse && isRound && hasManyWaves())
      heuristics.unroll = 4;
    findWindows(fusion).adjust(heuristics, hasManyWaves, bucket);
    // Shorter vectors have questions of their own.
    if (int64_t fewer = heuristics.lanes; fewer < lanes)
      for (auto &[probe, axes] : probes)
        if (!axes.empty())
          probe.askIfRound(axes.back(), fewer, fusion, bucket);
    if (!isRound && !rangeLanes && heuristics.lanes == lanes && lanes > 1 &&
        needsWholeRows(fusion, bucket)) {
      heuristics.align = lanes;
      heuristics.rows = heuristics.columns = 1;
      heuristics.unroll = bytes < kBytesPerThread ? 2 : 1;
    }
    return heuristics;
  }

  SmallVector<Heuristics, 0> getAlternatives(const Fusion &fusion,
                                             Bucket &bucket,
                                             DeviceAttr device) const override {
    SmallVector<Heuristics, 0> all;
    if (findRepeatingAxis(fusion) && findWindows(fusion).outerAxes.empty()) {
      Heuristics heuristics = getHeuristics(fusion, bucket, device);
      heuristics.unroll = heuristics.align = 1;
      for (int64_t rows : {4, 8})
        all.emplace_back(heuristics).rows = rows;
    }
    // A block that gathers from all of a long row finds most of it in L1.
    if (llvm::any_of(fusion.getNodes(), [&](Operation *node) {
          auto gather = dyn_cast<GatherOp>(*Fusion::getOp(node));
          return gather &&
                 fusion.sizes.getShape(gather.getSource())[gather.getAxis()]
                         .getRange()
                         .max > kBlock;
        })) {
      Heuristics &wide =
          all.emplace_back(getHeuristics(fusion, bucket, device));
      wide.threads = 2 * kBlock;
      wide.unroll = 2;
      wide.rows = wide.columns = 1;
    }
    llvm::append_range(all, withShorterVectors(*this, fusion, bucket, device));
    return all;
  }

  LogicalResult apply(Schedule &schedule, const Fusion &fusion,
                      const Heuristics &heuristics) const override {
    SmallVector<Operation *> nodes = getOutputNodes(fusion);
    if (heuristics.align > 1 && hasRaggedRows(fusion))
      return success(llvm::all_of(nodes, [&](Operation *node) {
        return succeeded(
            applyWithinRows(schedule, node, fusion.sizes, heuristics));
      }));
    // The axes of which a thread takes several neighbours, and how many.
    SmallVector<std::pair<int64_t, int64_t>> tiles;
    if (SmallVector<int64_t> axes = getStoredAxes(nodes[0], fusion.sizes);
        isUniform(fusion) && axes.size() > 1) {
      SmallVector<int64_t> tiled = findWindows(fusion).outerAxes;
      if (tiled.empty())
        tiled = {findRepeatingAxis(fusion).value_or(axes.front())};
      for (auto [axis, extent] :
           llvm::zip(tiled, std::array{heuristics.rows, heuristics.columns}))
        if (extent > 1)
          tiles.emplace_back(axis, extent);
    }

    for (Operation *node : nodes) {
      SmallVector<int64_t> order = getStoredOrder(node, fusion.sizes);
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
          .peel(0, heuristics.lanes, ParallelType::Vectorize)
          .peel(0, heuristics.threads, ParallelType::BlockX)
          .peel(0, heuristics.unroll, ParallelType::Unroll)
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
