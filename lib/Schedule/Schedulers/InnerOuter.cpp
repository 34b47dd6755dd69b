// Schedules reductions along rows beside sums down the columns.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

// This is the backward pass of a normalization. A few resident blocks stride
// over the rows. Each row is loaded once and reduced, and each thread keeps the
// sums of its own columns in registers until all rows are done.
//
// Rows:    [serial, blocks on grid_x, row_unroll, rows on block_y]
// Columns: [unroll, threads on block_x, lanes]

#include "Rows.h"

using namespace mlir;
using namespace mlir::fuser;

/// A thread holds its columns' sums, inputs and temporaries in 128 registers,
/// so one SM runs 512 such threads.
static constexpr int64_t kThreadsPerSM = 512;
static constexpr int64_t kMaxElementsPerThread = 16;
/// Each row in flight has its own addresses and statistics.
static constexpr int64_t kMaxRowUnroll = 4;
static constexpr int64_t kWord = 4;

namespace {

struct InnerOuterScheduler final : Scheduler {
  StringRef getName() const override { return "inner_outer"; }
  SmallVector<Heuristics::Parameter>
  getParameters(const Fusion & /*fusion*/) const override {
    return {&Heuristics::lanes,    &Heuristics::threads,   &Heuristics::unroll,
            &Heuristics::rows,     &Heuristics::rowUnroll, &Heuristics::blocks,
            &Heuristics::minBlocks};
  }

  static int64_t getLanes(Rows &rows, Bucket &bucket) {
    const Probe &probe = rows.getProbe();
    return bucket.getFactor(probe.extents[probe.order.back()], rows.getLanes());
  }

  /// A column has its inputs, and for each sum a state and mostly a weight.
  static int64_t getColumnBytes(Rows &rows) {
    int64_t bytes = 0;
    for (Value stream : rows.getStreams())
      bytes += getElementBytes(stream.getType());
    for (const Rows::Member &member : rows.members)
      bytes += member.isReduction && member.isColumnwise ? 2 * kWord : 0;
    return bytes;
  }

  static int64_t getElementsPerThread(Rows &rows, Bucket &bucket) {
    constexpr int64_t kRoom = 104 * kWord, kFewer = kMaxElementsPerThread / 2;
    return getColumnBytes(rows) * kMaxElementsPerThread > kRoom &&
                   bucket.isAtMost(rows.width, kThreadsPerSM * kFewer)
               ? kFewer
               : kMaxElementsPerThread;
  }

  /// The vectors of a thread, if a row of two warps fits one that has twice the
  /// registers. It then needs no barrier.
  static std::optional<int64_t> fitInWarp(Rows &rows, int64_t lanes,
                                          Bucket &bucket) {
    constexpr int64_t kRoom = 160 * kWord;
    constexpr int64_t kWidth = kWarp * kMaxElementsPerThread;
    if (lanes < 4 || bucket.isAtMost(rows.width, kWidth) ||
        !bucket.isAtMost(rows.width, 2 * kWidth))
      return std::nullopt;
    int64_t vectors = llvm::divideCeilSigned(
        rows.width.getConstant().value_or(2 * kWidth), kWarp * lanes);
    if (vectors * lanes * getColumnBytes(rows) > kRoom)
      return std::nullopt;
    return vectors;
  }

  std::string getObjection(const Fusion &fusion,
                           Bucket &bucket) const override {
    Rows rows(fusion, Rows::Besides::ColumnSums);
    if (!rows.objection.empty())
      return rows.objection;
    if (!rows.isMixed || !rows.isInner() || rows.width.is(0) ||
        rows.count.is(0))
      return "it does not reduce both contiguous rows and their columns";
    for (const Rows::Member &member : rows.members)
      if (!member.isReduction && !member.isColumnwise && member.hasColumns() &&
          fusion.sizes.getElementCount(member.node->getResult(0)) !=
              rows.count * rows.width)
        return "an output has another width than the rows";
    if (!bucket.knows(rows.count) ||
        !bucket.isAtMost(rows.width, kThreadsPerSM * kMaxElementsPerThread))
      return "the sums of its columns do not fit one block's registers";
    return "";
  }

  Heuristics getHeuristics(const Fusion &fusion, Bucket &bucket,
                           DeviceAttr device) const override {
    Rows rows(fusion, Rows::Besides::ColumnSums);
    int64_t lanes = getLanes(rows, bucket);
    std::optional<int64_t> inWarp = fitInWarp(rows, lanes, bucket);
    // Widths such as 96 and 768 would leave a quarter of the lanes idle.
    int64_t width = rows.width.getConstant().value_or(0);
    bool hasThirds = !inWarp && lanes >= 4 && width % 96 == 0 &&
                     llvm::isPowerOf2_64(width / 96);
    lanes = hasThirds ? 4 : lanes;
    rows.askIfRound(lanes, bucket);
    int64_t most =
        std::max<int64_t>(getElementsPerThread(rows, bucket) / lanes, 1);
    int64_t vectors = bucket.roundUp(ceilDiv(rows.width, lanes),
                                     getPowersOfTwo(1, kThreadsPerSM * most));
    int64_t threads = std::max(vectors / most, std::min(vectors, kWarp));
    int64_t unroll = vectors / threads;
    if (hasThirds)
      std::tie(threads, unroll) = std::pair(vectors / 4, 3);
    if (inWarp)
      std::tie(threads, unroll) = std::pair(kWarp, *inWarp);
    // With two blocks on an SM, one loads while the other reduces.
    int64_t shares = threads * (inWarp ? 2 : 1);
    int64_t depth = std::max<int64_t>(kBlock / shares, 1);
    int64_t resident = kThreadsPerSM / (shares * depth);
    // Rows in flight make up for the few threads.
    int64_t rowUnroll = std::clamp<int64_t>(most / unroll, 1, kMaxRowUnroll);
    int64_t tile = depth * rowUnroll;
    int64_t blocks = std::min(
        resident * device.getMultiprocessors(),
        bucket.roundUp(rows.count, {tile, tile * 4, tile * 16, tile * 64}) /
            tile);
    Heuristics heuristics;
    heuristics.lanes = lanes;
    heuristics.threads = threads;
    heuristics.unroll = unroll;
    heuristics.rows = depth;
    heuristics.rowUnroll = rowUnroll;
    heuristics.blocks = blocks;
    heuristics.minBlocks = resident;
    return heuristics;
  }

  LogicalResult apply(Schedule &schedule, const Fusion &fusion,
                      const Heuristics &heuristics) const override {
    Rows rows(fusion, Rows::Besides::ColumnSums);
    SmallVector<StageOp> alongRows;
    for (const Rows::Member &member : rows.members) {
      Recipe recipe = rows.flatten(schedule, member);
      if (int64_t columns = member.hasRows() ? 1 : 0; member.hasColumns())
        recipe.peel(columns, heuristics.lanes, ParallelType::Vectorize)
            .peel(columns, heuristics.threads, ParallelType::BlockX)
            .peel(columns, heuristics.unroll, ParallelType::Unroll);
      if (member.hasRows())
        recipe.peel(0, heuristics.rows, ParallelType::BlockY)
            .peel(0, heuristics.rowUnroll, ParallelType::Unroll)
            .peel(0, heuristics.blocks, ParallelType::GridX);
      if (failed(recipe))
        return failure();
      if (member.isReduction && !member.isColumnwise)
        alongRows.push_back(recipe.stage);
    }
    for (StageOp stage : alongRows)
      if (failed(schedule.inlineAt(stage, 1, /*bestEffort=*/false, stage)))
        return failure();
    return success();
  }
};

} // namespace

const Scheduler &fuser::getInnerOuterScheduler() {
  static const InnerOuterScheduler scheduler;
  return scheduler;
}
