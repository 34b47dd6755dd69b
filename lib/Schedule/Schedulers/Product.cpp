// Chooses the parameters for products of a few rows with large matrices.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "Products.h"

#include "fuser/Analysis/Storage.h"
#include "fuser/Dialect/BatchInvariance.h"
#include "fuser/Dialect/FuserOps.h"

using namespace mlir;
using namespace mlir::fuser;

/// The limit of grid_y.
static constexpr int64_t kMaxBatch = 65535;
/// A warp for each of an SM's schedulers. Small blocks fill the chip evenly.
static constexpr int64_t kSmallBlock = 128;
/// Threads of different rows load the same vectors, which L1 serves so often.
static constexpr int64_t kMaxRowsAcross = 4;
/// The sums that a thread can hold beside those loads.
static constexpr int64_t kMaxSums = 32;
/// The four threads of a group share one vector, of at most 64 lanes.
static constexpr int64_t kMaxTileLanes = 16;
/// Eight threads of 16 bytes cover a cache line.
static constexpr int64_t kLineThreads = 8;
/// Larger clusters are hard for the chip to place.
static constexpr int64_t kMaxCluster = 8;
/// So many threads fit an SM at 128 registers each. Unless it is told of that
/// room, the driver's compiler saves registers by loading late.
static constexpr int64_t kResidentThreads = 512;
/// The keys of a turn on tensor cores, and the bytes of keys that a block
/// holds.
static constexpr int64_t kTurnKeys = 128, kTurnBytes = 32 << 10;
/// The last block alone reads the states of so many, one after another.
static constexpr int64_t kMaxSoftmaxSplits = 32;
/// Batch-invariant attention splits its keys as it would for so many heads.
static constexpr int64_t kTypicalHeads = 16;

namespace {

/// What the heuristics know of the sizes: each rounded up to a power of two.
struct Extents {
  Extents(const Products &products, Bucket &bucket) {
    auto roundUp = [&](Expr size) {
      return std::min(
          bucket.roundUp(size, getPowersOfTwo(1, Products::kLarge / 2)),
          Products::kLarge);
    };
    batch = roundUp(products.batch);
    rows = roundUp(products.rows);
    columns = roundUp(products.columns);
    depth = roundUp(products.depth);
  }
  int64_t batch, rows, columns, depth;
};

} // namespace

/// Halves the columns of a thread until there are `wanted` blocks.
static int64_t shareColumns(int64_t most, int64_t units, int64_t wanted) {
  while (most > 1 && units / most < wanted)
    most /= 2;
  return std::max<int64_t>(most, 1);
}

/// Where the columns give fewer blocks than `wanted`, several share the terms.
static void shareTerms(int64_t blocks, int64_t wanted, int64_t turns,
                       int64_t maxCluster, Heuristics &heuristics) {
  int64_t splits = 1;
  while (splits < turns && blocks * splits * 2 <= wanted)
    splits *= 2;
  // A cluster meets sooner than a grid, which goes through global memory.
  bool fitsCluster = splits <= std::min(kMaxCluster, maxCluster);
  (fitsCluster ? heuristics.cluster : heuristics.splits) = splits;
}

static void chooseInner(const Products &products, Extents extents,
                        DeviceAttr device, Heuristics &heuristics) {
  int64_t chip = device.getMultiprocessors();
  int64_t units = extents.batch * extents.columns;
  // A thread reads and prepares a vector of the rows once for all its columns.
  // For packed weights that vector is several loads.
  int64_t columns =
      shareColumns(std::min(std::max<int64_t>(heuristics.lanes / 4, 2) /
                                (products.count > 1 ? 2 : 1),
                            kMaxSums / extents.rows / products.count),
                   units, kSmallBlock / kWarp * chip);
  // A warp that owns its columns needs no barrier. But where there is one
  // anyway, or too few warps, all of the block's threads share the columns.
  int64_t vectors = llvm::divideCeilSigned(extents.depth, heuristics.lanes);
  bool isShared =
      products.reducesRows() || units / columns < kSmallBlock / kWarp * chip;
  int64_t threads = std::min(vectors, isShared ? kSmallBlock : kWarp);
  int64_t warps = kSmallBlock / threads;
  int64_t unroll =
      std::clamp<int64_t>(Products::kLoads / columns, 1, vectors / threads);
  heuristics.threads = threads;
  heuristics.warps = warps;
  heuristics.columns = columns;
  heuristics.unroll = unroll;
  shareTerms(llvm::divideCeilSigned(units, columns * warps), 2 * chip,
             vectors / threads / unroll, device.getMaxCluster(), heuristics);
}

static void chooseTiles(const Products &products, Extents extents,
                        DeviceAttr device, Heuristics &heuristics) {
  int64_t chip = device.getMultiprocessors();
  int64_t lanes = std::min(heuristics.lanes, kMaxTileLanes);
  int64_t steps = llvm::divideCeilSigned(extents.depth, lanes * kMmaThreads);
  int64_t units =
      extents.batch * llvm::divideCeilSigned(extents.columns, kMmaGroups);
  // Reducing the rows, or having few terms, takes more columns to pay for.
  int64_t most = products.reducesRows() || steps <= Products::kLoads
                     ? Products::kLoads
                     : 2;
  int64_t columns =
      shareColumns(products.count > 2 ? 1 : most, units, chip * 3 / 4);
  int64_t unroll =
      steps <= Products::kLoads ? steps : Products::kLoads / columns;
  // Each warp's sums go through shared memory, so more warps must pay for that.
  // Blocks that a second wave would leave waiting need none.
  bool needsMore = products.reducesRows() &&
                   units / columns <= kResidentThreads / kBlock * chip;
  int64_t warps =
      std::min(steps / unroll, (needsMore ? kBlock : kSmallBlock) / kWarp);
  heuristics.lanes = lanes;
  heuristics.tileRows = kMmaGroups;
  heuristics.threads = kMmaThreads;
  heuristics.warps = warps;
  heuristics.columns = columns;
  heuristics.unroll = unroll;
  shareTerms(units / columns, 2 * chip, steps / unroll / warps,
             device.getMaxCluster(), heuristics);
}

static void chooseOuter(const Products &products, Extents extents,
                        DeviceAttr device, Heuristics &heuristics) {
  int64_t chip = device.getMultiprocessors();
  int64_t lanes = heuristics.lanes;
  auto countBlocks = [&](int64_t threads) {
    return extents.batch *
           llvm::divideCeilSigned(extents.columns, lanes * threads);
  };
  int64_t threads = kLineThreads, warps = kBlock / kLineThreads;
  int64_t unroll = 2 * Products::kLoads, wanted = 2 * chip;
  int64_t maxCluster = device.getMaxCluster();
  // Adding a thread's many sums to those of other threads costs more than its
  // terms do, unless it has many of those.
  if (extents.rows > 1 && countBlocks(threads) >= chip) {
    lanes = std::min(lanes, kMaxSums / extents.rows);
    unroll = Products::kLoads;
  } else if (extents.rows > 1 && extents.columns >= kWarp * kWarp) {
    lanes = std::min(lanes, kMaxSums / 2 / extents.rows);
    threads = kWarp;
    warps = kSmallBlock / kWarp;
    wanted = 4 * chip;
    maxCluster = 1;
  } else if (extents.rows > 1) {
    heuristics.tileRows = std::min(extents.rows, kMaxRowsAcross);
    warps /= 2;
    wanted = chip;
  }
  warps = std::min(warps, extents.depth);
  unroll = std::min(products.count > 1 ? Products::kLoads : unroll,
                    extents.depth / warps);
  heuristics.lanes = lanes;
  heuristics.threads = threads;
  heuristics.warps = warps;
  heuristics.unroll = unroll;
  shareTerms(countBlocks(threads), wanted, extents.depth / warps / unroll,
             maxCluster, heuristics);
}

static void chooseStrips(Extents extents, DeviceAttr device,
                         Heuristics &heuristics) {
  heuristics.lanes = kMaxTileLanes;
  heuristics.tileRows = kMmaGroups;
  heuristics.threads = kMmaThreads;
  heuristics.unroll = 2 * Products::kLoads * kMmaThreads;
  int64_t steps = llvm::divideCeilSigned(extents.depth, heuristics.unroll);
  heuristics.warps = std::min(steps, kSmallBlock / kWarp);
  heuristics.minBlocks = kResidentThreads / kSmallBlock;
  shareTerms(extents.batch * llvm::divideCeilSigned(
                                 extents.columns, kMaxTileLanes * kMmaThreads),
             4 * device.getMultiprocessors(), steps / heuristics.warps,
             /*maxCluster=*/1, heuristics);
}

/// One block takes all of the columns, or it would repeat another's scores.
static void chooseSoftmax(Extents extents, bool isTiled, bool isInvariant,
                          DeviceAttr device, Heuristics &heuristics) {
  int64_t keys = 0;
  if (isTiled) {
    constexpr int64_t kWarps = kSmallBlock / kWarp, kElementBytes = 2;
    heuristics.tileRows = kMmaGroups;
    heuristics.threads = kMmaThreads;
    heuristics.lanes = std::clamp(extents.columns / (kMmaThreads * kWarps),
                                  kMaxTileLanes / 2, kMaxTileLanes);
    heuristics.warps = std::clamp<int64_t>(
        extents.columns / (kMmaThreads * heuristics.lanes), 1, kWarps);
    keys = heuristics.unroll = std::clamp<int64_t>(
        std::min(kTurnBytes / kElementBytes / extents.columns, extents.depth),
        kMmaThreads * kMmaTerms, kTurnKeys);
  } else {
    heuristics.threads =
        std::clamp<int64_t>(extents.columns / heuristics.lanes, 1, kSmallBlock);
    heuristics.warps = kSmallBlock / heuristics.threads;
    heuristics.unroll = std::max<int64_t>(
        std::min(kTurnBytes / kMaxAccessBytes, kMaxSums / 2 / extents.rows), 2);
    keys = heuristics.unroll * heuristics.warps;
  }
  heuristics.minBlocks = kResidentThreads / kSmallBlock;
  // A block takes two turns or more, unless the splits must also suit a batch
  // of one.
  int64_t turns = extents.depth / keys;
  int64_t most =
      std::max(turns / 2, isInvariant ? std::min(turns, kMaxCluster) : 1);
  shareTerms(isInvariant ? kTypicalHeads : extents.batch,
             heuristics.minBlocks * device.getMultiprocessors(),
             std::min(most, kMaxSoftmaxSplits),
             /*maxCluster=*/1, heuristics);
  // A turn loads nothing while it computes, and shorter ones overlap better.
  constexpr int64_t kManyTurns = 8;
  if (isTiled && !isInvariant && keys == kTurnKeys &&
      turns / heuristics.splits >= kManyTurns)
    heuristics.unroll /= 2;
}

/// Whatever sets the order of the terms follows from their number alone. A
/// block has eight parts of them, which meet in pairs however many sums each
/// has.
static void chooseInvariant(const Products &products, Extents extents,
                            bool mayTile, DeviceAttr device,
                            Heuristics &heuristics) {
  constexpr int64_t kParts = kBlock / kWarp, kTermsPerBlock = 1024;
  heuristics.warps = kParts;
  heuristics.minBlocks = kResidentThreads / kBlock;
  bool isTiled =
      mayTile && (products.isInner || heuristics.lanes >= kMmaGroups);
  heuristics.tileRows = isTiled ? kMmaGroups : 1;
  heuristics.threads = isTiled ? kMmaThreads : kWarp;
  if (!products.isInner) {
    heuristics.lanes = isTiled
                           ? kMaxTileLanes
                           : std::min(heuristics.lanes, kMaxSums / kMmaGroups);
    heuristics.unroll =
        isTiled ? 2 * Products::kLoads * kMmaThreads : Products::kLoads;
    heuristics.splits =
        std::clamp<int64_t>(extents.depth / kTermsPerBlock, 1, kParts);
    return;
  }
  heuristics.unroll = Products::kLoads / 2;
  if (!isTiled)
    return;
  heuristics.lanes = std::min(heuristics.lanes, kMaxTileLanes);
  heuristics.columns = shareColumns(
      products.count > 2 ? 1 : 2,
      extents.batch * llvm::divideCeilSigned(extents.columns, kMmaGroups),
      device.getMultiprocessors() * 3 / 4);
}

/// Asks what would let the indexer prove that the vectors are aligned.
static void askIfRound(const Products &products, const Fusion &fusion,
                       int64_t lanes, Bucket &bucket) {
  for (const Products::Member &member : products.members) {
    Probe probe(fusion, member.node);
    for (const Probe::Read &read : probe.reads)
      if (read.contiguous != kNoAxis)
        probe.askIfRound(read.contiguous, lanes, fusion, bucket);
  }
}

namespace {

struct ProductScheduler final : Scheduler {
  StringRef getName() const override { return kProductSchedulerName; }
  SmallVector<Heuristics::Parameter>
  getParameters(const Fusion & /*fusion*/) const override {
    return {
        &Heuristics::lanes,   &Heuristics::threads,  &Heuristics::warps,
        &Heuristics::unroll,  &Heuristics::tileRows, &Heuristics::columns,
        &Heuristics::cluster, &Heuristics::splits,   &Heuristics::minBlocks};
  }

  std::string getObjection(const Fusion &fusion,
                           Bucket &bucket) const override {
    Products products(fusion);
    if (!products.objection.empty())
      return products.objection;
    for (Expr size : {products.batch, products.rows, products.depth})
      if (!bucket.isAtLeast(size, 1))
        return "it may be empty";
    bool isInvariant = isBatchInvariant(fusion.sizes.getFunction());
    if (isInvariant && products.reducesRows() &&
        !keepsOrderOfRows(products, fusion, bucket))
      return "a reduction of its rows would not be batch-invariant";
    return (bucket.isAtMost(products.rows, Products::kMaxRows) ||
            (isInvariant && !products.isSoftmax)) &&
                   bucket.isAtMost(products.batch, kMaxBatch)
               ? ""
               : "it has too many rows";
  }

  /// Whether the rows are reduced in the order that a kernel of their own has.
  bool keepsOrderOfRows(const Products &products, const Fusion &fusion,
                        Bucket &bucket) const {
    auto isPlainSum = [&](const Products::Member &member) {
      return member.role != Products::Role::RowReduction ||
             (isa<ReduceOp>(*Fusion::getOp(member.node)) &&
              Probe(fusion, member.node).order.back() == member.reduced.back());
    };
    DeviceAttr device = DeviceAttr::lookup(fusion.sizes.getFunction());
    return !products.isSoftmax &&
           Products::hasSharedOrder(products.depth, bucket) &&
           llvm::all_of(products.members, isPlainSum) &&
           bucket.isAtMost(products.rows, Products::kMaxRows) &&
           getHeuristics(fusion, bucket, device).tileRows == kMmaGroups;
  }

  Heuristics getHeuristics(const Fusion &fusion, Bucket &bucket,
                           DeviceAttr device) const override {
    Products products(fusion);
    Extents extents(products, bucket);
    int64_t lanes = products.lanes;
    for (const Products::Member &member : products.members)
      if (member.role == Products::Role::Product)
        lanes = bucket.getFactor(
            products.isInner ? products.depth : member.columns, lanes);
    askIfRound(products, fusion, lanes, bucket);

    Heuristics heuristics;
    heuristics.lanes = lanes;
    bool mayTile = products.suitsTensorCores && lanes >= kMmaTerms &&
                   device.getCapability() >= kMmaCapability;
    bool isTiled = mayTile && extents.rows > 1;
    bool isInvariant = isBatchInvariant(fusion.sizes.getFunction());
    if (products.isSoftmax)
      chooseSoftmax(extents, isTiled, isInvariant, device, heuristics);
    else if (isInvariant)
      chooseInvariant(products, extents,
                      mayTile && (isTiled || products.hasUnitRow), device,
                      heuristics);
    else if (!products.isInner && isTiled && lanes >= kMmaGroups &&
             extents.rows > 2)
      chooseStrips(extents, device, heuristics);
    else if (!products.isInner)
      chooseOuter(products, extents, device, heuristics);
    else if (isTiled)
      chooseTiles(products, extents, device, heuristics);
    else
      chooseInner(products, extents, device, heuristics);
    // The matrices' first loads then go ahead of the rows' reduction.
    if (products.reducesRows() && products.isInner)
      heuristics.minBlocks = std::min<int64_t>(
          kResidentThreads /
              (heuristics.threads * heuristics.warps * heuristics.tileRows),
          kResidentThreads / kSmallBlock);
    return heuristics;
  }

  LogicalResult apply(Schedule &schedule, const Fusion &fusion,
                      const Heuristics &heuristics) const override {
    return applyProducts(schedule, fusion, heuristics);
  }
};

} // namespace

const Scheduler &fuser::getProductScheduler() {
  static const ProductScheduler scheduler;
  return scheduler;
}
