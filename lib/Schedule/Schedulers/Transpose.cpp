// Schedules fusions whose tensors are contiguous along two different axes.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

// A block takes a tile. Each tensor is read or written along its own contiguous
// side, so that all of them move whole cache lines, and values change sides
// through swizzled shared memory.
//
// Tiles:   [grid_x, serial, splits on grid_y]
// In one:  [unroll, block_y, block_x, lanes], with the stage's own side last
//
// Only the tiles of a long reduction are on the serial loop and on grid_y.

#include "Inner.h"
#include "NamedLoops.h"
#include "Tiling.h"

#include "fuser/Analysis/LoopNest.h"
#include "fuser/Analysis/Storage.h"
#include "fuser/Dialect/FuserIndexOps.h"

#include <numeric>

using namespace mlir;
using namespace mlir::fuser;

/// A row of a tile is one cache line, and one line of the shared-memory banks.
static constexpr int64_t kLineBytes = 128;
/// A tile with a shorter side pays only where a tensor is large.
static constexpr int64_t kMinExtent = 16;
/// Four blocks with tiles of so many bytes fit the shared memory of an SM.
static constexpr int64_t kMaxTileBytes = 32768;
/// So many threads of an SM have 64 registers each.
static constexpr int64_t kResidentThreads = 1024;
/// Four vectors of each stream keep a thread's loads in flight. More elements
/// would spill its registers.
static constexpr int64_t kBytesPerThread = 64, kMaxElementsPerThread = 32;
/// Smaller tiles pay too often for their barrier.
static constexpr int64_t kPlainExtent = 64;

//===----------------------------------------------------------------------===//
// Loops
//===----------------------------------------------------------------------===//

namespace {

/// The parameters, made to divide one another where the loops rely on it.
struct Shape {
  Shape(const Tiling &tiling, const Heuristics &heuristics);
  std::array<int64_t, 2> tile, lanes;
  int64_t x, y = 1, splits;
};

} // namespace

Shape::Shape(const Tiling &tiling, const Heuristics &heuristics)
    : x(heuristics.threads), splits(heuristics.splits) {
  std::array givenTile{heuristics.writeTile, heuristics.readTile};
  std::array givenLanes{heuristics.writeLanes, heuristics.readLanes};
  int64_t group = tiling.group;
  // All groups are shared among the same threads, so their vectors are equal.
  int64_t common = group;
  for (const Tiling::Member &member : tiling.members)
    common = std::gcd(common, givenLanes[member.side]);
  for (unsigned side : {Tiling::kWritten, Tiling::kRead}) {
    bool isReduced = llvm::any_of(tiling.members, [&](const auto &member) {
      return group && member.isReduction && member.side == side;
    });
    lanes[side] = isReduced ? common : givenLanes[side];
    int64_t unit = group ? group : lanes[side];
    tile[side] = tiling.getExtent(side).is(group)
                     ? group
                     : llvm::divideCeilSigned(givenTile[side], unit) * unit;
  }
  // The threads on block_x cover what a reduction has along its side.
  for (const Tiling::Member &member : tiling.members) {
    if (!member.isReduction)
      continue;
    x = (group ? group : tile[member.side]) / lanes[member.side];
    y = std::max<int64_t>(heuristics.threads / x, 1);
  }
}

/// Returns how many of the loops lie outside a tile, up to the serial one.
static FailureOr<int64_t> applyLoops(Schedule &schedule, StageOp stage,
                                     const Tiling::Member &member,
                                     const Tiling &tiling, const Shape &shape,
                                     int64_t lanes) {
  using Name = NamedLoops::Name;
  NamedLoops loops(schedule, stage, member.spelling);
  SmallVector<Name> kept = loops.keptUnits, steps, group;
  (tiling.group ? group : steps) = loops.reducedUnits;
  kept.append(loops.get(tiling.getRest(/*areReduced=*/false)));
  steps.append(loops.get(tiling.getRest(/*areReduced=*/true)));
  std::array<Name, 2> inner{};
  for (unsigned side : {Tiling::kRead, Tiling::kWritten}) {
    SmallVector<Name> run = loops.get(tiling.sides[side].digits);
    int64_t extent = shape.tile[side];
    if (tiling.group && member.isNarrow && side == member.side) {
      group.push_back(run.pop_back_val());
      extent /= tiling.group;
    }
    std::tie((tiling.isReduced(side) ? steps : kept).emplace_back(),
             inner[side]) = loops.split(loops.merge(run), extent);
  }
  Name grid = loops.merge(kept);
  auto [serial, splits] = loops.split(loops.merge(steps), shape.splits);

  Name down = inner[1 - member.side], along = inner[member.side];
  Name x = NamedLoops::kNone, lane = NamedLoops::kNone;
  if (!member.isNarrow) {
    std::tie(along, lane) = loops.split(loops.merge({down, along}), lanes);
    std::tie(down, x) = loops.split(along, shape.x);
  } else if (tiling.group) {
    down = loops.merge({down, along});
    std::tie(x, lane) = loops.split(loops.merge(group), lanes);
  } else {
    std::tie(x, lane) = loops.split(along, lanes);
  }
  auto [unroll, y] = loops.split(down, shape.y);
  loops.arrange({{grid, ParallelType::GridX},
                 {serial, ParallelType::Serial},
                 {splits, ParallelType::GridY},
                 {unroll, ParallelType::Unroll},
                 {y, ParallelType::BlockY},
                 {x, ParallelType::BlockX},
                 {lane, ParallelType::Vectorize}});
  if (failed(loops.recipe))
    return failure();
  return serial == NamedLoops::kNone ? 0 : loops.find(serial) + 1;
}

static LogicalResult applyTiles(Schedule &schedule, const Fusion &fusion,
                                const Tiling &tiling, const Shape &shape) {
  for (const Tiling::Member &member : tiling.members) {
    FailureOr<StageOp> stage = cast<StageOp>(member.getNode());
    // An output that is staged for its own sake is stored by a copy.
    if (llvm::any_of(tiling.staged, [&](const Tiling::Member &staged) {
          return staged.tensor == member.tensor && staged.side != member.side;
        }))
      stage = schedule.cacheFork(member.tensor);
    if (failed(stage) ||
        failed(applyLoops(schedule, *stage, member, tiling, shape,
                          shape.lanes[member.side])) ||
        (member.isShared &&
         failed(schedule.setMemoryType(*stage, MemoryType::Shared))))
      return failure();
  }

  SmallVector<std::pair<StageOp, int64_t>> caches;
  for (const Tiling::Member &member : tiling.staged) {
    int64_t bytes = getElementBytes(member.tensor.getType());
    // An asynchronous copy moves one access.
    int64_t lanes = shape.lanes[member.side];
    if (!fusion.computes(member.tensor))
      lanes = std::min(lanes, kMaxAccessBytes / bytes);
    // Neighbouring readers are a vector of rows apart, and need other banks.
    int64_t period = std::clamp<int64_t>(
        shape.tile[member.side] * bytes / kMaxAccessBytes *
            shape.lanes[1 - member.side] / (kLineBytes / kMaxAccessBytes),
        1, kMaxThreads);
    FailureOr<StageOp> cache = schedule.cacheAfter(member.tensor);
    if (failed(cache) ||
        failed(schedule.setMemoryType(*cache, MemoryType::Shared)) ||
        failed(schedule.swizzle(*cache, period)))
      return failure();
    FailureOr<int64_t> outside =
        applyLoops(schedule, *cache, member, tiling, shape, lanes);
    if (failed(outside))
      return failure();
    caches.emplace_back(*cache, *outside);
  }
  for (auto [cache, outside] : caches)
    if (outside > 0 &&
        failed(schedule.inlineAt(cache, outside, /*bestEffort=*/false, cache)))
      return failure();
  return success();
}

//===----------------------------------------------------------------------===//
// Parameters
//===----------------------------------------------------------------------===//

/// The widest vector that is aligned in all streams of a side.
static int64_t chooseLanes(const Tiling &tiling, unsigned number,
                           Bucket &bucket) {
  const Tiling::Side &side = tiling.sides[number];
  if (side.streams.empty())
    return kMaxAccessBytes;
  int64_t lanes = bucket.getFactor(
      tiling.getExtent(number),
      getLanes(llvm::map_to_vector(side.streams,
                                   std::mem_fn(&Tiling::Stream::tensor))));
  for (const Tiling::Stream &stream : side.streams) {
    for (const Term &term : stream.offset.getTerms()) {
      Expr whole = stream.offset.getContext().getSum(term);
      auto fixed = llvm::filter_to_vector(term.factors, [](const Atom *atom) {
        return atom->self.isInvariant();
      });
      if (llvm::none_of(side.digits,
                        [&](Expr digit) { return whole.contains(digit); }))
        lanes = bucket.getFactor(
            whole.getContext().getSum(Term{std::abs(term.coefficient), fixed}),
            lanes);
    }
  }
  return lanes;
}

/// A cache line of the side's narrowest stream. Where a staged tensor is read
/// along the side, any more would meet in the banks.
static int64_t chooseExtent(const Tiling &tiling, unsigned side) {
  // Groups have much to compute, which small blocks overlap best.
  if (tiling.group)
    return std::max(kPlainExtent, tiling.group);
  bool isCrossed = llvm::any_of(
      tiling.staged, [&](const auto &member) { return member.side != side; });
  int64_t elements = isCrossed ? kMinExtent : kPlainExtent;
  for (const Tiling::Stream &stream : tiling.sides[side].streams)
    elements = std::max(elements,
                        kLineBytes / getElementBytes(stream.tensor.getType()));
  return elements;
}

/// The blocks that share the tiles of a long reduction.
static int64_t chooseSplits(const Tiling &tiling,
                            const std::array<int64_t, 2> &tile, int64_t blocks,
                            Bucket &bucket) {
  auto countTiles = [&](bool areReduced) {
    Expr count = getDigitCount(tiling.getRest(areReduced),
                               tiling.digits.front().getContext());
    for (unsigned side : {Tiling::kWritten, Tiling::kRead})
      if (tiling.isReduced(side) == areReduced)
        count = count * ceilDiv(tiling.getExtent(side), tile[side]);
    return count;
  };
  Expr kept = countTiles(/*areReduced=*/false);
  int64_t splits =
      kept.is(1) ? blocks : getBlocksPerRow(kept, blocks, blocks, bucket);
  return std::min(splits, bucket.roundUp(countTiles(/*areReduced=*/true),
                                         getPowersOfTwo(1, splits)));
}

static bool hasLongSides(const Tiling &tiling, Bucket &bucket) {
  return bucket.isAtLeast(tiling.getExtent(Tiling::kRead), kMinExtent) &&
         bucket.isAtLeast(tiling.getExtent(Tiling::kWritten), kMinExtent);
}

namespace {

struct TransposeScheduler final : Scheduler {
  StringRef getName() const override { return "transpose"; }
  SmallVector<Heuristics::Parameter>
  getParameters(const Fusion & /*fusion*/) const override {
    return {&Heuristics::writeTile,  &Heuristics::readTile,
            &Heuristics::writeLanes, &Heuristics::readLanes,
            &Heuristics::threads,    &Heuristics::splits,
            &Heuristics::minBlocks};
  }

  std::string getObjection(const Fusion &fusion,
                           Bucket &bucket) const override {
    Tiling tiling(fusion);
    if (!tiling.objection.empty())
      return tiling.objection;
    // An output that needs no tile is computed before those that do.
    if (tiling.members.size() > 1 &&
        llvm::any_of(fusion.getOutputs(), [](Value output) {
          return getOverwrittenArgument(getStoredTensor(output)) != nullptr;
        }))
      return "an update must share its loops with the other outputs";
    // A few ranges need a thread each more than they need wide accesses.
    bool hasRanges = llvm::any_of(fusion.getNodes(), [](Operation *node) {
      return isa<ReduceRangeOp>(*Fusion::getOp(node));
    });
    return (!hasRanges && hasLongSides(tiling, bucket)) ||
                   isLarge(
                       getDigitCount(tiling.digits, fusion.sizes.getContext()),
                       bucket)
               ? ""
               : "the transposed axes are too short for a tile";
  }

  Heuristics getHeuristics(const Fusion &fusion, Bucket &bucket,
                           DeviceAttr device) const override {
    Tiling tiling(fusion);
    int64_t bytes = 0;
    for (const Tiling::Member &member : tiling.staged)
      bytes += getElementBytes(member.tensor.getType());
    std::array<int64_t, 2> tile{}, lanes{};
    int64_t perThread = kMaxElementsPerThread;
    for (unsigned side : {Tiling::kWritten, Tiling::kRead}) {
      lanes[side] = chooseLanes(tiling, side, bucket);
      tile[side] = chooseExtent(tiling, side);
      for (const Tiling::Stream &stream : tiling.sides[side].streams)
        perThread =
            std::min(perThread, kBytesPerThread /
                                    getElementBytes(stream.tensor.getType()));
    }
    while (tile[0] * tile[1] * bytes > kMaxTileBytes)
      tile[tile[0] > tile[1] ? 0 : 1] /= 2;
    // What a short side cannot use goes to the other, but a reduction's threads
    // must still cover its side.
    bool isPlain = tiling.reduced.empty() && !tiling.group;
    for (unsigned side : {Tiling::kWritten, Tiling::kRead}) {
      int64_t needed = bucket.roundUp(
          tiling.getExtent(side),
          getPowersOfTwo(isPlain ? 2 : kMinExtent, tile[side] / 2));
      if (needed == Bucket::kUnbounded)
        continue;
      if (side == Tiling::kWritten ||
          bucket.isAtLeast(tiling.getExtent(1 - side), 2 * tile[1 - side]))
        tile[1 - side] *= tile[side] / needed;
      // The rows of a tile that holds a short side whole follow one another.
      std::optional<int64_t> exact = tiling.getExtent(side).getConstant();
      tile[side] = needed <= kMinExtent && exact && isPlain ? *exact : needed;
    }
    int64_t area = tile[0] * tile[1];
    // Each result that a thread holds has addresses and states of its own,
    // which stay in registers for as long as the loop over tiles runs.
    bool holdsResults =
        !tiling.reduced.empty() && !(tiling.isReduced(Tiling::kRead) &&
                                     tiling.isReduced(Tiling::kWritten));
    int64_t residentThreads = kResidentThreads / (holdsResults ? 2 : 1);
    if (holdsResults)
      perThread = std::min(perThread, kMaxElementsPerThread / 2);
    int64_t threads = std::clamp<int64_t>(llvm::PowerOf2Ceil(area / perThread),
                                          kWarp, 2 * kBlock);

    int64_t splits = 1, resident = 1;
    if (!tiling.reduced.empty()) {
      resident = std::clamp<int64_t>(
          device.getSharedPerBlock() /
              (area * bytes + kTreeBytes + kExchangeBytes),
          1, residentThreads / std::max(threads, kBlock / 2));
      splits = chooseSplits(tiling, tile,
                            resident * device.getMultiprocessors(), bucket);
    }
    Heuristics heuristics;
    heuristics.writeTile = tile[Tiling::kWritten];
    heuristics.readTile = tile[Tiling::kRead];
    heuristics.writeLanes = lanes[Tiling::kWritten];
    // Pairs of elements share their address, even where no load holds both.
    heuristics.readLanes = std::max<int64_t>(
        lanes[Tiling::kRead], tile[Tiling::kRead] > kMinExtent ? 2 : 1);
    heuristics.threads = threads;
    heuristics.splits = splits;
    heuristics.minBlocks = resident;
    return heuristics;
  }

  SmallVector<Heuristics, 0> getAlternatives(const Fusion &fusion,
                                             Bucket &bucket,
                                             DeviceAttr device) const override {
    // A smaller tile wastes less at the end of a side.
    Heuristics own = getHeuristics(fusion, bucket, device);
    SmallVector<Heuristics, 0> all;
    for (Heuristics::Parameter tile :
         {&Heuristics::writeTile, &Heuristics::readTile})
      if (own.*tile > 2 * kMinExtent)
        all.emplace_back(own).*tile /= 2;
    return all;
  }

  LogicalResult apply(Schedule &schedule, const Fusion &fusion,
                      const Heuristics &heuristics) const override {
    Tiling tiling(fusion);
    return applyTiles(schedule, fusion, tiling, Shape(tiling, heuristics));
  }
};

} // namespace

const Scheduler &fuser::getTransposeScheduler() {
  static const TransposeScheduler scheduler;
  return scheduler;
}
