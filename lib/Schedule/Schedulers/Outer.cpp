// Schedules reductions and normalizations whose results are contiguous.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

// Rows:    [grid_x, threads on block_x, lanes]
// Columns: [serial, splits on grid_y, unroll, depth on block_y]
//
// Each lane is a row of its own. A normalization reads its columns a second
// time, after a grid-wide barrier if they are split over blocks.

#include "Rows.h"

using namespace mlir;
using namespace mlir::fuser;

static constexpr int64_t kUnroll = 4;
/// Large blocks leave fewer partial results for the last one to combine.
static constexpr int64_t kOuterBlock = 512;
static constexpr int64_t kBlocksPerSM = 2;
/// Sixteen threads of 16 bytes cover two cache lines, and four two sectors.
static constexpr int64_t kMaxAcross = 16, kMinAcross = 4;

namespace {

struct OuterScheduler final : Scheduler {
  explicit OuterScheduler(bool isPersistent) : isPersistent(isPersistent) {}
  const bool isPersistent;

  StringRef getName() const override {
    return isPersistent ? "outer_persistent" : "outer_reduction";
  }

  std::string getObjection(const Fusion &fusion,
                           Bucket & /*bucket*/) const override {
    Rows rows(fusion);
    if (!rows.objection.empty())
      return rows.objection;
    if (rows.isPersistent != isPersistent)
      return isPersistent
                 ? "it does not read its columns again after reducing them"
                 : "it reads its columns again after reducing them";
    return rows.isInner() ? "it reduces its contiguous axis" : "";
  }

  /// The threads down columns that are short enough for one block.
  int64_t getDepth(int64_t columns, Expr vectors, Bucket &bucket,
                   DeviceAttr device) const {
    int64_t depth = std::max<int64_t>(columns / kUnroll, 1);
    // A normalization keeps its columns in registers.
    if (isPersistent)
      return depth;
    // A serial loop is cheaper than a barrier, once the rows fill the chip.
    depth = std::min(depth, kBlock / kMaxAcross);
    int64_t threads = device.getMultiprocessors() * kOuterBlock;
    for (int64_t fewer : {1, 4})
      if (fewer < depth && bucket.isAtLeast(vectors, threads / fewer))
        return fewer;
    return depth;
  }

  Heuristics getHeuristics(const Fusion &fusion, Bucket &bucket,
                           DeviceAttr device) const override {
    Rows rows(fusion);
    const Probe &probe = rows.getProbe();
    // Each lane has a state of its own, which an index makes wide.
    SmallVector<Value> tensors = rows.getStreams();
    llvm::append_range(tensors, fusion.getOutputs());
    int64_t widest = std::min(rows.getLanes(), getLanes(tensors));
    int64_t lanes = bucket.getFactor(probe.extents[probe.order.back()], widest);
    int64_t fewest = lanes == widest ? kMinAcross : kMaxAcross;
    rows.askIfRound(lanes, bucket);
    Expr vectors = ceilDiv(rows.count, lanes);

    // The depth of a block is what the columns can use; the rest goes across.
    int64_t columns = bucket.roundUp(
        rows.width,
        isPersistent ? getPowersOfTwo(kUnroll, kUnroll * kOuterBlock / fewest)
                     : SmallVector<int64_t>{1, 4, 32, 128});
    bool isShort = columns != Bucket::kUnbounded;
    int64_t depth = isShort ? getDepth(columns, vectors, bucket, device) : 0;
    int64_t across = isShort ? std::max(kBlock / depth, fewest) : kMaxAcross;
    across =
        std::min(across, bucket.roundUp(vectors, getPowersOfTwo(1, across)));
    if (!isShort)
      depth = kOuterBlock / across;

    int64_t splits = 1;
    if (!isShort && bucket.knows(rows.count * rows.width)) {
      int64_t resident = kBlocksPerSM * device.getMultiprocessors();
      int64_t strips = bucket.roundUp(ceilDiv(vectors, across),
                                      getPowersOfTwo(1, resident / 2));
      splits = std::max<int64_t>(resident / strips, 1);
      int64_t tile = depth * kUnroll;
      splits =
          std::min(splits, bucket.roundUp(rows.width,
                                          getPowersOfTwo(tile, tile * splits)) /
                               tile);
    }
    return {{"lanes", lanes},   {"threads", across},
            {"depth", depth},   {"unroll", std::min(columns, kUnroll)},
            {"splits", splits}, {"min_blocks", splits > 1 ? kBlocksPerSM : 1}};
  }

  LogicalResult apply(Schedule &schedule, const Fusion &fusion,
                      const Heuristics &heuristics) const override {
    Rows rows(fusion);
    for (const Rows::Member &member : rows.members) {
      Recipe recipe = rows.flatten(schedule, member);
      if (member.hasColumns())
        recipe.peel(1, heuristics.at("depth"), ParallelType::BlockY)
            .peel(1, heuristics.at("unroll"), ParallelType::Unroll)
            .peel(1, heuristics.at("splits"), ParallelType::GridY);
      recipe.peel(0, heuristics.at("lanes"), ParallelType::Vectorize);
      if (heuristics.at("lanes") > 1)
        recipe.move(1, -1);
      if (failed(recipe.peel(0, heuristics.at("threads"), ParallelType::BlockX)
                     .parallelize(0, ParallelType::GridX)))
        return failure();
    }
    return success();
  }
};

} // namespace

const Scheduler &fuser::getOuterReductionScheduler() {
  static const OuterScheduler scheduler(/*isPersistent=*/false);
  return scheduler;
}

const Scheduler &fuser::getOuterPersistentScheduler() {
  static const OuterScheduler scheduler(/*isPersistent=*/true);
  return scheduler;
}
