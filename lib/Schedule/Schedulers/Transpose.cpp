// Schedules pointwise fusions whose inputs are contiguous along another axis.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

// A block takes a square tile. It copies each transposed input into shared
// memory along that input's contiguous axis, and computes the outputs along
// theirs, so that both sides move whole cache lines.

#include "Common.h"

#include "fuser/Analysis/Reads.h"
#include "fuser/Analysis/Storage.h"

using namespace mlir;
using namespace mlir::fuser;

/// A row of a tile is one cache line, and one line of the shared-memory banks.
static constexpr int64_t kLineBytes = 128;
/// A tile would be mostly empty along a shorter axis.
static constexpr int64_t kMinExtent = 16;
/// Tiles of more inputs would leave room for too few blocks on an SM.
static constexpr size_t kMaxTiles = 4;

namespace {

struct Tiling {
  /// The outputs' axes that are contiguous in the outputs and in the inputs.
  int64_t written = kNoAxis, read = kNoAxis;
  /// The outputs' other axes, in memory order.
  SmallVector<int64_t> rest;
  /// For each transposed input, its axis for each axis of the outputs.
  llvm::MapVector<Value, SmallVector<int64_t>> inputs;
};

} // namespace

/// The tensor's axis for each axis of the domain, if the read only permutes
/// them.
static SmallVector<int64_t> getPermutation(const Probe &probe,
                                           const Probe::Read &read) {
  SmallVector<int64_t> axes(probe.point.size(), kNoAxis);
  for (auto [axis, index] : llvm::enumerate(read.index)) {
    const Expr *variable = llvm::find(probe.point, index);
    if (index.is(0))
      continue;
    if (variable == probe.point.end())
      return {};
    axes[variable - probe.point.begin()] = static_cast<int64_t>(axis);
  }
  return axes;
}

static Tiling findTiling(const Fusion &fusion) {
  Tiling tiling;
  Storage first =
      getStorage(getStoredTensor(fusion.getOutputs()[0]), fusion.sizes);
  tiling.written = first.getContiguousAxis().value_or(kNoAxis);
  DenseMap<Value, SmallVector<int64_t>> permutations;
  DenseSet<Value> irregular;
  for (Value output : fusion.getOutputs()) {
    Storage storage = getStorage(getStoredTensor(output), fusion.sizes);
    if (storage.shape != first.shape || storage.order != first.order ||
        tiling.written == kNoAxis)
      return {};
    Probe probe(fusion, output.getDefiningOp());
    for (const Probe::Read &read : probe.reads) {
      SmallVector<int64_t> axes = getPermutation(probe, read);
      // A tile holds all of an input that its block reads, at one place each.
      bool covers = llvm::all_of(
          llvm::enumerate(fusion.sizes.getShape(read.tensor)), [&](auto entry) {
            const int64_t *axis = llvm::find(axes, entry.index());
            return entry.value() ==
                   (axis == axes.end()
                        ? fusion.sizes.getContext().getConstant(1)
                        : probe.extents[axis - axes.begin()]);
          });
      if (axes.empty() || !covers || !read.isFull ||
          permutations.try_emplace(read.tensor, axes).first->second != axes)
        irregular.insert(read.tensor);
      if (read.contiguous == kNoAxis || read.contiguous == tiling.written ||
          irregular.contains(read.tensor))
        continue;
      if (tiling.read == kNoAxis)
        tiling.read = read.contiguous;
      if (tiling.read == read.contiguous && tiling.inputs.size() < kMaxTiles)
        tiling.inputs.try_emplace(read.tensor, axes);
    }
  }
  tiling.inputs.remove_if(
      [&](auto &entry) { return irregular.contains(entry.first); });
  tiling.rest = llvm::filter_to_vector(first.order, [&](int64_t axis) {
    return axis != tiling.written && axis != tiling.read;
  });
  return tiling;
}

namespace {

struct TransposeScheduler final : Scheduler {
  StringRef getName() const override { return "transpose"; }

  std::string getObjection(const Fusion &fusion,
                           Bucket &bucket) const override {
    if (std::string objection =
            getPointwiseScheduler().getObjection(fusion, bucket);
        !objection.empty())
      return objection;
    Tiling tiling = findTiling(fusion);
    if (tiling.inputs.empty())
      return "no input is transposed";
    // An output that needs no tile is computed before those that do.
    if (fusion.getOutputs().size() > 1 &&
        llvm::any_of(fusion.getOutputs(), [](Value output) {
          return getOverwrittenArgument(getStoredTensor(output)) != nullptr;
        }))
      return "an update must share its loops with the other outputs";
    ArrayRef<Expr> shape = fusion.sizes.getShape(fusion.getOutputs()[0]);
    if (!bucket.isAtLeast(shape[tiling.read], kMinExtent) ||
        !bucket.isAtLeast(shape[tiling.written], kMinExtent))
      return "the transposed axes are too short for a tile";
    return "";
  }

  Heuristics getHeuristics(const Fusion &fusion, Bucket &bucket,
                           DeviceAttr /*device*/) const override {
    Tiling tiling = findTiling(fusion);
    int64_t bytes = std::max<int64_t>(
        getElementBytes(tiling.inputs.front().first.getType()), 2);
    int64_t lanes = kMaxAccessBytes / bytes;
    ArrayRef<Expr> shape = fusion.sizes.getShape(fusion.getOutputs()[0]);
    auto getLanesAlong = [&](int64_t axis) {
      return bucket.isMultiple(shape[axis], lanes) ? lanes : 1;
    };
    int64_t readLanes = getLanesAlong(tiling.read);
    int64_t writeLanes = getLanesAlong(tiling.written);
    // Single elements take a register each, so their tiles are smaller.
    bool isWide = readLanes > 1 && writeLanes > 1;
    int64_t tile = std::min(kLineBytes / bytes, isWide ? kLineBytes : kWarp);
    return {{"read_lanes", readLanes},
            {"write_lanes", writeLanes},
            {"tile", tile},
            {"threads", std::min(kBlock, tile * tile / lanes)}};
  }

  LogicalResult apply(Schedule &schedule, const Fusion &fusion,
                      const Heuristics &heuristics) const override {
    Tiling tiling = findTiling(fusion);
    int64_t tile = heuristics.at("tile");
    // Loops: [tiles, unroll, threads, lanes], where the lanes follow `inner`.
    auto cut = [&](Operation *node, ArrayRef<int64_t> rest, int64_t read,
                   int64_t written, bool isInput) -> LogicalResult {
      Recipe recipe(schedule, node);
      int64_t at = rest.empty() ? 0 : 1;
      recipe.flatten({rest, read, written})
          .peel(at + 1, tile, ParallelType::Serial)
          .peel(at, tile, ParallelType::Serial)
          .move(at + 1, isInput ? at + 3 : at + 2);
      for (int64_t axis = 0; axis <= at; ++axis)
        recipe.then([&] { return schedule.merge(recipe.stage, 0); });
      return recipe.then([&] { return schedule.merge(recipe.stage, 1); })
          .peel(1, heuristics.at(isInput ? "read_lanes" : "write_lanes"),
                ParallelType::Vectorize)
          .peel(1, heuristics.at("threads"), ParallelType::BlockX)
          .parallelize(1, ParallelType::Unroll)
          .parallelize(0, ParallelType::GridX);
    };

    for (Operation *node : getOutputNodes(fusion))
      if (failed(cut(node, tiling.rest, tiling.read, tiling.written,
                     /*isInput=*/false)))
        return failure();
    for (auto &[input, axes] : tiling.inputs) {
      SmallVector<int64_t> rest;
      for (int64_t axis :
           llvm::seq<int64_t>(fusion.sizes.getShape(input).size()))
        if (!llvm::is_contained(axes, axis))
          rest.push_back(axis);
      for (int64_t axis : tiling.rest)
        if (axes[axis] != kNoAxis)
          rest.push_back(axes[axis]);
      FailureOr<StageOp> cache = schedule.cacheAfter(input);
      if (failed(cache) ||
          failed(schedule.setMemoryType(*cache, MemoryType::Shared)) ||
          failed(schedule.swizzle(*cache, heuristics.at("write_lanes"))) ||
          failed(cut(*cache, rest, axes[tiling.read], axes[tiling.written],
                     /*isInput=*/true)))
        return failure();
    }
    return success();
  }
};

} // namespace

const Scheduler &fuser::getTransposeScheduler() {
  static const TransposeScheduler scheduler;
  return scheduler;
}
