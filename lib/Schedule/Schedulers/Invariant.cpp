// Schedules reductions so that each row's order is that of any other batch.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

// The tuned schedulers look at the number of rows, and at what else is in the
// kernel, which in turn depends on sizes. These use their loops, but take the
// parameters that set the order from a row's width alone. So a reduction has
// the same bits in whichever kernel it ends up. No row is shifted to align it.

#include "Inner.h"
#include "Products.h"

#include "fuser/Dialect/BatchInvariance.h"

using namespace mlir;
using namespace mlir::fuser;

/// A thread has four loads in flight, each of 16 bytes of a narrow float.
static constexpr int64_t kLanes = 8, kUnroll = 4;
/// Larger clusters are hard for the chip to place.
static constexpr int64_t kMaxCluster = 8;

static Heuristics chooseAlongRows(Rows &rows, Bucket &bucket,
                                  DeviceAttr device) {
  Heuristics heuristics;
  heuristics.lanes = bucket.getFactor(rows.width, kLanes);
  rows.askIfRound(heuristics.lanes, bucket);
  int64_t most =
      2 * kBlock * kUnroll * std::min(kMaxCluster, device.getMaxCluster());
  int64_t vectors =
      std::min(bucket.roundUp(ceilDiv(rows.width, heuristics.lanes),
                              getPowersOfTwo(1, most)),
               most);
  // Eight threads cover a cache line.
  int64_t team = std::max(vectors / kUnroll, std::min(vectors, kLanes));
  heuristics.unroll = vectors / team;
  if (Products::hasSharedOrder(rows.width, bucket)) {
    team = kWarp;
    heuristics.unroll = Products::kLoads;
  }
  heuristics.threads = std::min(team, 2 * kBlock);
  heuristics.cluster = team / heuristics.threads;
  heuristics.rows =
      rows.count.is(1) ? 1 : std::max<int64_t>(kBlock / 2 / team, 1);
  if (!rows.isPersistent || team != kWarp || vectors <= kWarp * kUnroll)
    return heuristics;
  // A row that takes several turns waits in shared memory.
  constexpr int64_t kBlocksPerSM = 6;
  int64_t bytes = 0;
  for (Value input : getCacheableInputs(rows))
    bytes += getElementBytes(input.getType()) * heuristics.lanes * vectors;
  int64_t fitting = bytes ? getSharedRoom(device, kBlocksPerSM) / bytes : 0;
  heuristics.shared = fitting > 0;
  heuristics.rows =
      fitting ? std::min(heuristics.rows, fitting) : heuristics.rows;
  return heuristics;
}

/// Eight warps each have a part, and meet in pairs however many sums they have.
static Heuristics chooseDownColumns(Rows &rows, Bucket &bucket) {
  Heuristics heuristics;
  heuristics.lanes = bucket.getFactor(rows.count, kLanes / 2);
  rows.askIfRound(heuristics.lanes, bucket);
  heuristics.threads = kWarp;
  heuristics.depth = kBlock / kWarp;
  heuristics.unroll = kUnroll;
  return heuristics;
}

namespace {

struct InvariantScheduler final : Scheduler {
  explicit InvariantScheduler(const Scheduler &tuned) : tuned(tuned) {}
  const Scheduler &tuned;

  StringRef getName() const override { return tuned.getName(); }
  SmallVector<Heuristics::Parameter>
  getParameters(const Fusion &fusion) const override {
    return tuned.getParameters(fusion);
  }

  /// Groups within rows would have another order in a kernel of their own.
  std::string getObjection(const Fusion &fusion,
                           Bucket &bucket) const override {
    auto reductions =
        llvm::filter_to_vector(fusion.getNodes(), [](Operation *node) {
          return isa<ReductionOpInterface>(*Fusion::getOp(node));
        });
    if (reductions.size() > 1 && llvm::any_of(reductions, [&](Operation *node) {
          return Product::match(Fusion::getOp(node), fusion.sizes);
        }))
      return "a product would have another order than it has alone";
    std::string objection = Rows(fusion).objection;
    return objection.empty() ? tuned.getObjection(fusion, bucket) : objection;
  }

  Heuristics getHeuristics(const Fusion &fusion, Bucket &bucket,
                           DeviceAttr device) const override {
    Rows rows(fusion);
    return rows.isInner() ? chooseAlongRows(rows, bucket, device)
                          : chooseDownColumns(rows, bucket);
  }

  LogicalResult apply(Schedule &schedule, const Fusion &fusion,
                      const Heuristics &heuristics) const override {
    return tuned.apply(schedule, fusion, heuristics);
  }
};

} // namespace

ArrayRef<const Scheduler *> fuser::getSchedulersFor(const Fusion &fusion) {
  if (!isBatchInvariant(fusion.sizes.getFunction()) ||
      !fusion.has(IterKind::Reduction))
    return getTunedSchedulers();
  static const InvariantScheduler rows[] = {
      InvariantScheduler(getInnerPersistentScheduler()),
      InvariantScheduler(getInnerReductionScheduler()),
      InvariantScheduler(getOuterPersistentScheduler()),
      InvariantScheduler(getOuterReductionScheduler())};
  static const Scheduler *const schedulers[] = {
      &getProductScheduler(), &rows[0], &rows[1], &rows[2], &rows[3]};
  return schedulers;
}
