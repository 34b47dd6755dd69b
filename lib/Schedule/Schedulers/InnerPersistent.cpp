// Schedules normalizations along contiguous rows.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

// A row stays in the registers of a few threads, a block, or a cluster. A
// longer one stays in shared memory. One that is longer still is read again,
// mostly from L2.

#include "Inner.h"

using namespace mlir;
using namespace mlir::fuser;

/// As f32, with indices and temporaries, these fit 64 registers: half of an
/// SM's threads stay resident.
static constexpr int64_t kElementsPerThread = 32;
/// Two such blocks share an SM, so that one loads while the other reduces.
static constexpr int64_t kMaxBlock = 512;
static constexpr int64_t kUnroll = 4;

/// Keeps a row in the shared memory of a block, or of a cluster.
static LogicalResult fitInSharedMemory(Rows &rows, Bucket &bucket,
                                       DeviceAttr device,
                                       Heuristics &heuristics) {
  // Two blocks share an SM, and each needs a little for its reductions.
  constexpr int64_t kReserved = 4096;
  int64_t bytes = 0;
  for (Value input : getCacheableInputs(rows))
    bytes += getElementBytes(input.getType()) * heuristics.at("lanes");
  int64_t tile = kMaxBlock * kUnroll;
  int64_t turns = bytes == 0 ? 0
                             : (device.getSharedPerBlock() / 2 - kReserved) /
                                   (bytes * tile);
  SmallVector<int64_t> steps;
  for (int64_t turn = 1; turn <= turns; turn += (turn + 3) / 4)
    steps.push_back(turn * tile * device.getMaxCluster());
  if (steps.empty() || bucket.roundUp(getVectorCount(rows, heuristics),
                                      steps) == Bucket::kUnbounded)
    return failure();
  heuristics["cluster"] = device.getMaxCluster();
  heuristics["shared"] = 1;
  return success();
}

namespace {

struct InnerPersistentScheduler final : Scheduler {
  StringRef getName() const override { return "inner_persistent"; }

  std::string getObjection(const Fusion &fusion,
                           Bucket & /*bucket*/) const override {
    Rows rows(fusion);
    if (!rows.objection.empty())
      return rows.objection;
    if (!rows.isPersistent)
      return "it does not read its rows again after reducing them";
    return rows.isInner() ? "" : "its rows are not contiguous";
  }

  Heuristics getHeuristics(const Fusion &fusion, Bucket &bucket,
                           DeviceAttr device) const override {
    Rows rows(fusion);
    Heuristics heuristics = chooseVectors(rows, bucket);
    heuristics["min_blocks"] = 1;
    heuristics["shared"] = 0;
    int64_t lanes = heuristics.at("lanes");
    int64_t perThread = lanes == 1
                            ? 2 * kUnroll
                            : std::min(kUnroll, kElementsPerThread / lanes);
    if (succeeded(fitInBlock(rows, bucket, kMaxBlock * perThread, perThread,
                             heuristics)))
      return heuristics;

    Expr vectors = getVectorCount(rows, heuristics);
    int64_t most = std::min(kElementsPerThread / lanes, 2 * kUnroll);
    int64_t clusters = device.getMaxCluster();
    SmallVector<int64_t> steps;
    for (int64_t step :
         getPowersOfTwo(2 * kMaxBlock * perThread, kMaxBlock * most * clusters))
      steps.append({step / 8 * 5, step / 4 * 3, step / 8 * 7, step});
    heuristics["threads"] = kMaxBlock;
    if (int64_t held = bucket.roundUp(vectors, steps);
        held != Bucket::kUnbounded) {
      int64_t threads = held <= kBlock * most * clusters ? kBlock : kMaxBlock;
      auto cluster = static_cast<int64_t>(
          llvm::PowerOf2Ceil(llvm::divideCeil(held, threads * most)));
      // A few rows are spread thinner, over more of the chip.
      if (cluster < clusters)
        cluster = std::max(cluster, getBlocksPerRow(rows.count,
                                                    device.getMultiprocessors(),
                                                    clusters, bucket));
      heuristics["threads"] = threads;
      heuristics["cluster"] = cluster;
      heuristics["unroll"] = llvm::divideCeilSigned(held, threads * cluster);
      return heuristics;
    }

    heuristics["unroll"] = kUnroll;
    if (!bucket.knows(vectors) ||
        succeeded(fitInSharedMemory(rows, bucket, device, heuristics)))
      return heuristics;
    // Splitting a row over the grid takes a cooperative launch, whose blocks
    // must all be resident.
    int64_t resident = 2 * device.getMultiprocessors();
    int64_t splits = getBlocksPerRow(rows.count, resident, resident, bucket);
    if (splits > clusters) {
      heuristics["splits"] = splits;
      heuristics["min_blocks"] = 2;
    } else {
      heuristics["cluster"] = clusters;
    }
    return heuristics;
  }

  LogicalResult apply(Schedule &schedule, const Fusion &fusion,
                      const Heuristics &heuristics) const override {
    return applyInner(schedule, fusion, heuristics);
  }
};

} // namespace

const Scheduler &fuser::getInnerPersistentScheduler() {
  static const InnerPersistentScheduler scheduler;
  return scheduler;
}
