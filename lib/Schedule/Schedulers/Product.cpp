// Schedules products of a few rows with large matrices.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

// The batch is on grid_y and the columns are on grid_x. A block takes one of
// four shapes, and in each the rest of the rows and `columns` are unrolled:
//
//   shape    block_x   block_y   block_z   vectors
//   inner    terms     columns   (rows)    terms
//   tiles    columns   rows      terms     terms
//   outer    columns   terms     (rows)    columns
//   strips   columns   rows      terms     columns
//
// With `tiles` and `strips`, the threads of a warp own the sums that `mma.sync`
// gives them. The product of a softmax is `outer` or `strips`, and its scores
// are `inner` or `tiles`. The warps of such `strips` share out the keys for the
// scores, pass those through shared memory, and then share out the columns.

#include "Products.h"

#include "fuser/Analysis/Storage.h"

using namespace mlir;
using namespace mlir::fuser;

/// Two tiles of rows. With more, the sums no longer wait for memory.
static constexpr int64_t kMaxRows = 2 * kMmaGroups;
/// The limit of grid_y.
static constexpr int64_t kMaxBatch = 65535;
/// Four loads of 16 bytes from each thread keep HBM busy at half occupancy.
static constexpr int64_t kLoads = 4;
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
/// A head of at most so many terms is unrolled.
static constexpr int64_t kMaxUnrolledTerms = 1024;
/// Larger sizes than this change no choice.
static constexpr int64_t kLarge = 1 << 16;

namespace {

/// The loops that an axis is split into, from the inside.
struct Cut {
  SmallVector<std::pair<int64_t, ParallelType>> inner;
  ParallelType outer = ParallelType::Serial;
};

/// What the heuristics know of the sizes: each rounded up to a power of two.
struct Extents {
  Extents(const Products &products, Bucket &bucket) {
    auto roundUp = [&](Expr size) {
      return std::min(bucket.roundUp(size, getPowersOfTwo(1, kLarge / 2)),
                      kLarge);
    };
    batch = roundUp(products.batch);
    rows = roundUp(products.rows);
    columns = roundUp(products.columns);
    depth = roundUp(products.depth);
  }
  int64_t batch, rows, columns, depth;
};

} // namespace

//===----------------------------------------------------------------------===//
// Parameters
//===----------------------------------------------------------------------===//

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
  int64_t unroll = std::clamp<int64_t>(kLoads / columns, 1, vectors / threads);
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
  int64_t most = products.reducesRows() || steps <= kLoads ? kLoads : 2;
  int64_t columns =
      shareColumns(products.count > 2 ? 1 : most, units, chip * 3 / 4);
  int64_t unroll = steps <= kLoads ? steps : kLoads / columns;
  // Each warp's sums go through shared memory, so more warps must pay for that.
  bool needsMore = products.reducesRows();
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
  int64_t unroll = 2 * kLoads, wanted = 2 * chip;
  int64_t maxCluster = device.getMaxCluster();
  // Adding a thread's many sums to those of other threads costs more than its
  // terms do, unless it has many of those.
  if (extents.rows > 1 && countBlocks(threads) >= chip) {
    lanes = std::min(lanes, kMaxSums / extents.rows);
    unroll = kLoads;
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
  unroll =
      std::min(products.count > 1 ? kLoads : unroll, extents.depth / warps);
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
  heuristics.unroll = 2 * kLoads * kMmaThreads;
  int64_t steps = llvm::divideCeilSigned(extents.depth, heuristics.unroll);
  heuristics.warps = std::min(steps, kSmallBlock / kWarp);
  heuristics.minBlocks = kResidentThreads / kSmallBlock;
  shareTerms(extents.batch * llvm::divideCeilSigned(
                                 extents.columns, kMaxTileLanes * kMmaThreads),
             4 * device.getMultiprocessors(), steps / heuristics.warps,
             /*maxCluster=*/1, heuristics);
}

/// One block takes all of the columns, or it would repeat another's scores.
static void chooseSoftmax(Extents extents, bool isTiled, DeviceAttr device,
                          Heuristics &heuristics) {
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
  shareTerms(extents.batch, heuristics.minBlocks * device.getMultiprocessors(),
             std::min(extents.depth / keys / 2, kMaxSoftmaxSplits),
             /*maxCluster=*/1, heuristics);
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

//===----------------------------------------------------------------------===//
// Loops
//===----------------------------------------------------------------------===//

/// Orders the loops so that a thread's loads of one turn are issued together,
/// and so that all of its sums cross threads at once.
static LogicalResult orderLoops(Schedule &schedule, StageOp stage) {
  LoopDomain domain = schedule.getDomain(stage);
  auto getDepth = [&](int64_t position) {
    const LoopDomain::Loop &loop = domain.getLoops()[position];
    return std::tuple(!isCoordinate(loop.type),
                      loop.type != ParallelType::Serial,
                      loop.type == ParallelType::Vectorize,
                      loop.kind != IterKind::Reduction, position);
  };
  auto order = llvm::to_vector(llvm::seq<int64_t>(domain.getLoops().size()));
  llvm::sort(order, [&](int64_t lhs, int64_t rhs) {
    return getDepth(lhs) < getDepth(rhs);
  });
  SmallVector<std::pair<int64_t, int64_t>> moves;
  for (int64_t position : order)
    moves.emplace_back(position, moves.size());
  return schedule.reorder(stage, moves);
}

/// Whether a warp is arranged for the tensor cores.
static bool isTiled(const Products &products, const Heuristics &heuristics) {
  return heuristics.tileRows >= (products.isInner ? 2 : kMmaGroups);
}

/// The cuts of the columns and of the terms.
static std::pair<Cut, Cut> getCuts(const Products &products,
                                   const Heuristics &heuristics) {
  using Type = ParallelType;
  int64_t lanes = heuristics.lanes, threads = heuristics.threads,
          warps = heuristics.warps, unroll = heuristics.unroll,
          own = heuristics.columns;
  Cut columns{{}, Type::GridX}, terms;
  if (products.isSoftmax && isTiled(products, heuristics)) {
    columns.inner = {{lanes, Type::Vectorize},
                     {threads, Type::BlockX},
                     {warps, Type::BlockZ}};
    terms.inner = {{unroll, Type::Unroll}};
  } else if (!products.isInner) {
    columns.inner = {
        {lanes, Type::Vectorize}, {threads, Type::BlockX}, {own, Type::Unroll}};
    terms.inner = {
        {unroll, Type::Unroll},
        {warps, isTiled(products, heuristics) ? Type::BlockZ : Type::BlockY}};
  } else if (isTiled(products, heuristics)) {
    columns.inner = {
        {kMmaSums, Type::Unroll}, {threads, Type::BlockX}, {own, Type::Unroll}};
    terms.inner = {{lanes * kMmaThreads, Type::Vectorize},
                   {unroll, Type::Unroll},
                   {warps, Type::BlockZ}};
  } else {
    columns.inner = {{own, Type::Unroll}, {warps, Type::BlockY}};
    terms.inner = {{lanes, Type::Vectorize},
                   {threads, Type::BlockX},
                   {unroll, Type::Unroll}};
  }
  terms.inner.append(
      {{heuristics.cluster, Type::Cluster}, {heuristics.splits, Type::GridZ}});
  return {columns, terms};
}

/// Each block reduces all of the rows, with the threads that do not number
/// them.
static Cut getRowCut(const Products &products, ParallelType spare,
                     const Heuristics &heuristics) {
  using Type = ParallelType;
  constexpr int64_t kLanes = 8;
  int64_t threads = heuristics.threads, warps = heuristics.warps;
  int64_t turns =
      llvm::divideCeilSigned(std::min(products.depth.getRange().max, kLarge),
                             kLanes * threads * warps);
  int64_t rows = llvm::divideCeilSigned(
      std::min(products.rows.getRange().max, kMaxRows), heuristics.tileRows);
  return {{{kLanes, Type::Vectorize},
           {threads, Type::BlockX},
           {warps, spare},
           {std::max<int64_t>(std::min(turns, 2 * kLoads / rows), 1),
            Type::Unroll}}};
}

/// The cut of the terms of a score's product, all of which one warp sums.
static Cut getHeadCut(const Products &products, const Products::Member &member,
                      const Fusion &fusion, const Heuristics &heuristics) {
  using Type = ParallelType;
  SmallVector<Expr> domain = getDomain(member.node, fusion.sizes);
  Expr terms = domain[member.reduced.back()];
  Type rest =
      terms.getRange().max <= kMaxUnrolledTerms ? Type::Unroll : Type::Serial;
  if (isTiled(products, heuristics))
    return {{{kMmaGroups * kMmaThreads, Type::Vectorize}}, rest};
  return {
      {{heuristics.lanes, Type::Vectorize}, {heuristics.threads, Type::BlockX}},
      rest};
}

/// The position of a stage's first iteration loop of this type, or else -1.
static int64_t findLoop(Recipe &recipe, ParallelType type) {
  LoopDomain domain = recipe.schedule.getDomain(recipe.stage);
  for (auto [position, loop] : llvm::enumerate(domain.getLoops()))
    if (loop.type == type && loop.kind == IterKind::Iteration)
      return static_cast<int64_t>(position);
  return -1;
}

/// Cuts the unrolled keys of a turn into tiles, and deals those to the warps.
static void shareOutKeys(Recipe &recipe, bool isVector,
                         const Heuristics &heuristics) {
  using Type = ParallelType;
  int64_t keys = findLoop(recipe, Type::Unroll);
  recipe.parallelize(keys, Type::Serial)
      .peel(keys, kMmaSums, isVector ? Type::Vectorize : Type::Unroll)
      .peel(keys, heuristics.threads, Type::BlockX)
      .peel(keys, heuristics.warps, Type::BlockZ)
      .parallelize(keys, Type::Unroll);
}

/// Computes a stage of the scores in the turns of their softmax, which are its
/// first serial loop. If other threads read it, it goes to shared memory, with
/// a tile's threads innermost so that they use all of the banks.
static LogicalResult inlineInTurns(Recipe recipe, bool isShared) {
  Schedule &schedule = recipe.schedule;
  if (isShared) {
    for (ParallelType type : {ParallelType::BlockY, ParallelType::BlockX})
      if (int64_t position = findLoop(recipe, type); position >= 0)
        recipe.move(position, -2);
    recipe.then([&] {
      return schedule.setMemoryType(recipe.stage, MemoryType::Shared);
    });
  }
  return recipe.move(findLoop(recipe, ParallelType::Serial), 0).then([&] {
    return schedule.inlineAt(recipe.stage, 1, /*bestEffort=*/false,
                             recipe.stage);
  });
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
    return bucket.isAtMost(products.rows, kMaxRows) &&
                   bucket.isAtMost(products.batch, kMaxBatch)
               ? ""
               : "it has too many rows";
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
    bool isTiled = extents.rows > 1 && products.suitsTensorCores &&
                   lanes >= kMmaTerms &&
                   device.getCapability() >= kMmaCapability;
    if (products.isSoftmax)
      chooseSoftmax(extents, isTiled, device, heuristics);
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
    using Role = Products::Role;
    Products products(fusion);
    bool hasTiles = isTiled(products, heuristics);
    auto [columns, terms] = getCuts(products, heuristics);
    ParallelType across = ParallelType::BlockZ, spare = ParallelType::BlockY;
    if (hasTiles)
      std::swap(across, spare);
    bool areScoresStaged = llvm::any_of(products.members, [](auto &member) {
      return member.role == Role::Scores;
    });
    Cut rows{{{heuristics.tileRows, across}}, ParallelType::Unroll};

    for (const Products::Member &member : products.members) {
      Recipe recipe = products.flatten(schedule, member);
      // From the last loop, so that those before it keep their positions.
      auto axis = static_cast<int64_t>(
          schedule.getDomain(recipe.stage).getLoops().size());
      auto apply = [&](const Cut &cut) {
        --axis;
        for (auto [extent, type] : cut.inner)
          recipe.peel(axis, extent, type);
        if (cut.outer != ParallelType::Serial)
          recipe.parallelize(axis, cut.outer);
      };
      switch (member.role) {
      case Role::RowReduction:
        apply(getRowCut(products, spare, heuristics));
        break;
      case Role::ScoreProduct:
        apply(getHeadCut(products, member, fusion, heuristics));
        [[fallthrough]];
      case Role::Scores:
        apply(terms);
        if (hasTiles && heuristics.unroll > 1)
          shareOutKeys(recipe, member.role == Role::Scores, heuristics);
        break;
      case Role::Product:
        apply(terms);
        [[fallthrough]];
      case Role::Output:
        apply(columns);
      }
      if (!products.rows.is(1))
        apply(rows);
      if (!products.batch.is(1))
        apply({{}, ParallelType::GridY});
      if (failed(
              recipe.then([&] { return orderLoops(schedule, recipe.stage); })))
        return failure();
    }
    for (const Products::Member &member : products.members)
      if ((member.role == Role::Scores || member.role == Role::ScoreProduct) &&
          failed(inlineInTurns(
              {schedule, member.node},
              hasTiles && (member.role == Role::Scores || !areScoresStaged))))
        return failure();
    return success();
  }
};

} // namespace

const Scheduler &fuser::getProductScheduler() {
  static const ProductScheduler scheduler;
  return scheduler;
}
