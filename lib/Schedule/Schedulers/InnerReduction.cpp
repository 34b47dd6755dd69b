// Schedules reductions along contiguous rows, which are read once.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "Inner.h"

#include "fuser/Analysis/Storage.h"

using namespace mlir;
using namespace mlir::fuser;

/// Four loads of 16 bytes from each thread keep HBM busy at half occupancy.
static constexpr int64_t kUnroll = 4;
/// So many blocks of `kBlock` threads fit an SM at up to 64 registers, and then
/// all run in one wave.
static constexpr int64_t kBlocksPerSM = 4;
/// Larger clusters are hard for the chip to place.
static constexpr int64_t kMaxCluster = 8;
/// Up to here, a thread or two walk along an odd row, and L1 serves all but the
/// first element of each line.
static constexpr int64_t kShortRow = 24;
/// What a thread should have in flight, as in `kUnroll` vectors.
static constexpr int64_t kBytesPerThread = 64;
/// So many rows for each SM keep it full, even with several in each thread.
static constexpr int64_t kManyRowsPerSM = 4096;

/// Where very short rows abound, a thread takes a whole one, or a few.
static LogicalResult fitShortRows(Rows &rows, Bucket &bucket, DeviceAttr device,
                                  Heuristics &heuristics) {
  int64_t lanes = heuristics.lanes, bytes = 0;
  for (Value stream : rows.getStreams())
    bytes += getElementBytes(stream.getType()) * lanes;
  if (bytes == 0 || heuristics.align > 1 ||
      !bucket.isAtMost(rows.width, kShortRow) ||
      !bucket.isAtLeast(rows.count,
                        device.getMultiprocessors() * kManyRowsPerSM))
    return failure();
  auto perThread = static_cast<int64_t>(llvm::bit_floor(static_cast<uint64_t>(
      std::clamp<int64_t>(kBytesPerThread / bytes, kUnroll, kWarp))));
  if (failed(fitInBlock(rows, bucket, kWarp, perThread, heuristics)))
    return failure();
  heuristics.rows = kBlock / heuristics.threads;
  heuristics.rowUnroll = std::clamp<int64_t>(
      kBytesPerThread / (bytes * heuristics.unroll), 1, kUnroll);
  return success();
}

namespace {

struct InnerReductionScheduler final : Scheduler {
  StringRef getName() const override { return "inner_reduction"; }
  SmallVector<Heuristics::Parameter>
  getParameters(const Fusion & /*fusion*/) const override {
    return {&Heuristics::lanes,   &Heuristics::align,    &Heuristics::threads,
            &Heuristics::cluster, &Heuristics::unroll,   &Heuristics::splits,
            &Heuristics::rows,    &Heuristics::rowUnroll};
  }

  std::string getObjection(const Fusion &fusion,
                           Bucket & /*bucket*/) const override {
    Rows rows(fusion);
    if (!rows.objection.empty())
      return rows.objection;
    if (rows.isPersistent)
      return "it reads its rows again after reducing them";
    return rows.isInner() ? "" : "its rows are not contiguous";
  }

  Heuristics getHeuristics(const Fusion &fusion, Bucket &bucket,
                           DeviceAttr device) const override {
    Rows rows(fusion);
    Heuristics heuristics = chooseVectors(rows, bucket, kShortRow);
    constexpr int64_t kTile = kBlock * kUnroll;
    if (succeeded(fitShortRows(rows, bucket, device, heuristics)) ||
        succeeded(fitInBlock(rows, bucket, kTile, kUnroll, heuristics)))
      return heuristics;
    heuristics.threads = kBlock;
    heuristics.unroll = kUnroll;
    // Too few rows to fill the chip are split, as far as each part is a tile.
    int64_t blocks = device.getMultiprocessors() * kBlocksPerSM;
    int64_t splits = rows.count.is(1) && bucket.knows(rows.width)
                         ? blocks
                         : getBlocksPerRow(rows.count, blocks, blocks, bucket);
    int64_t vectors = bucket.roundUp(getVectorCount(rows, heuristics),
                                     getPowersOfTwo(kTile, kTile * splits));
    splits = std::min(splits, vectors / kTile);
    // A cluster meets sooner than a grid, which goes through global memory.
    bool fitsCluster = splits <= std::min(kMaxCluster, device.getMaxCluster());
    (fitsCluster ? heuristics.cluster : heuristics.splits) = splits;
    return heuristics;
  }

  SmallVector<Heuristics, 0> getAlternatives(const Fusion &fusion,
                                             Bucket &bucket,
                                             DeviceAttr device) const override {
    return withShorterVectors(*this, fusion, bucket, device);
  }

  LogicalResult apply(Schedule &schedule, const Fusion &fusion,
                      const Heuristics &heuristics) const override {
    return applyInner(schedule, fusion, heuristics);
  }
};

} // namespace

const Scheduler &fuser::getInnerReductionScheduler() {
  static const InnerReductionScheduler scheduler;
  return scheduler;
}
