// The loops that the schedulers of contiguous rows share.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "Inner.h"

#include "fuser/Analysis/Storage.h"

using namespace mlir;
using namespace mlir::fuser;

/// Eight threads of 16 bytes cover a cache line.
static constexpr int64_t kLineThreads = 8;
/// No device allows a block more threads along z.
static constexpr int64_t kMaxBlockZ = 64;

/// Whether each row starts where the one before it ends, in the reduced inputs.
static bool areRowsAdjacent(Rows &rows, const Fusion &fusion) {
  const Probe &probe = rows.getProbe();
  return llvm::is_sorted(probe.order) &&
         llvm::is_sorted(rows.members[0].columns) &&
         (!rows.members[0].hasRows() ||
          rows.members[0].rows.back() < rows.members[0].columns.front()) &&
         llvm::any_of(probe.reads, [&](const Probe::Read &read) {
           Storage storage = getStorage(read.tensor, fusion.sizes);
           return read.isFull && storage.isDense &&
                  storage.alignment == kMaxAccessBytes &&
                  fusion.sizes.getElementCount(read.tensor) ==
                      rows.count * rows.width;
         });
}

Heuristics fuser::chooseVectors(Rows &rows, Bucket &bucket,
                                int64_t shortWidth) {
  Heuristics heuristics;
  const Probe &probe = rows.getProbe();
  if (probe.order.empty() || !bucket.knows(rows.width) || rows.width.is(0))
    return heuristics;
  int64_t lanes =
      rows.group ? std::min(rows.getLanes(), rows.group) : rows.getLanes();
  Expr inner = probe.extents[probe.order.back()];
  if (bucket.isMultiple(inner, lanes)) {
    rows.askIfRound(lanes, bucket);
  } else if (areRowsAdjacent(rows, rows.getFusion())) {
    if (!bucket.isAtLeast(rows.width, shortWidth + 1))
      return heuristics;
    heuristics.align = rows.count.is(1) ? 1 : lanes;
  } else {
    // The columns come in runs, such as the planes of one channel.
    Expr run = inner;
    for (int64_t axis : llvm::reverse(ArrayRef(probe.order).drop_back())) {
      if (!llvm::is_contained(rows.members[0].columns, axis))
        break;
      run = run * probe.extents[axis];
    }
    // Long rows with gaps between them follow what is stored, if anything is.
    // The loads can shift their lanes.
    if (run == inner && run == rows.width &&
        bucket.isAtLeast(run, kShortOddRow / 4)) {
      heuristics.align = rows.storesRows() && !rows.count.is(1) ? lanes : 1;
      rows.askIfRound(lanes, bucket);
    } else {
      lanes = bucket.getFactor(run, lanes);
    }
  }
  heuristics.lanes = lanes;
  return heuristics;
}

Expr fuser::getVectorCount(const Rows &rows, const Heuristics &heuristics) {
  return ceilDiv(asSize(rows.width + (heuristics.align - 1)), heuristics.lanes);
}

LogicalResult fuser::fitInBlock(Rows &rows, Bucket &bucket, int64_t limit,
                                int64_t perThread, Heuristics &heuristics) {
  // Each step is another variant. Those between the powers of two spare idle
  // threads, at widths such as 768. Short rows of odd widths do without.
  int64_t lanes = heuristics.lanes;
  bool isShifted = heuristics.align > 1;
  SmallVector<int64_t> steps;
  for (int64_t step : getPowersOfTwo(1, limit)) {
    if (step >= kWarp * perThread && perThread % 4 == 0 &&
        (!isShifted || step * lanes > kShortOddRow))
      steps.push_back(step / 4 * 3);
    steps.push_back(step);
  }
  int64_t vectors = bucket.roundUp(getVectorCount(rows, heuristics), steps);
  if (vectors == Bucket::kUnbounded)
    return failure();
  auto whole = static_cast<int64_t>(llvm::PowerOf2Ceil(vectors));
  // Single elements are too few bytes for a thread, so it takes a run of them,
  // and L1 serves all but the first. It takes two short vectors for the same
  // reason. Short shifted rows would leave most of a line's threads idle.
  bool isShort = isShifted || lanes < getLanes(rows.getStreams());
  int64_t fewest = lanes == 1 ? 1 : isShort ? kLineThreads / 2 : kLineThreads;
  int64_t threads = std::max(whole / perThread, std::min(whole, fewest));
  heuristics.threads = threads;
  heuristics.unroll = vectors / threads;
  // An H100 starts a block every 0.6 ns, so each must move 2 KiB or more.
  int64_t block =
      vectors / threads * lanes <= kLineThreads ? kBlock : kBlock / 2;
  heuristics.rows =
      rows.count.is(1) ? 1 : std::max<int64_t>(block / threads, 1);
  return success();
}

int64_t fuser::getBlocksPerRow(Expr rowCount, int64_t blocks, int64_t limit,
                               Bucket &bucket) {
  SmallVector<int64_t> shares = getPowersOfTwo(2, std::min(limit, blocks));
  for (int64_t share : llvm::reverse(shares))
    if (bucket.isAtMost(rowCount, blocks / share))
      return share;
  return 1;
}

SmallVector<Value> fuser::getCacheableInputs(Rows &rows) {
  const Fusion &fusion = rows.getFusion();
  SmallVector<Value> inputs = rows.getStreams();
  const Rows::Member &first = rows.members.front();
  for (const Rows::Member &member : rows.members) {
    Probe probe(fusion, member.node);
    bool isAlike = probe.extents == rows.getProbe().extents &&
                   probe.order == rows.getProbe().order && !member.repeat &&
                   member.rows == first.rows && member.columns == first.columns;
    for (const Probe::Read &read : probe.reads)
      if (!isAlike || read.index != probe.point ||
          fusion.sizes.getShape(read.tensor) != ArrayRef(probe.extents))
        llvm::erase(inputs, read.tensor);
  }
  return inputs;
}

static LogicalResult applyLoops(Recipe recipe, const Rows::Member &member,
                                const Heuristics &heuristics) {
  int64_t columns = member.hasRows() ? 1 : 0;
  if (member.hasColumns()) {
    if (member.hasRows() && heuristics.align > 1)
      recipe.then([&] {
        return recipe.schedule.align(recipe.stage, 1, 0, heuristics.align);
      });
    recipe.peel(columns, heuristics.lanes, ParallelType::Vectorize)
        .peel(columns, heuristics.threads, ParallelType::BlockX)
        .peel(columns, heuristics.cluster, ParallelType::Cluster)
        .peel(columns, heuristics.unroll, ParallelType::Unroll)
        .peel(columns, heuristics.splits, ParallelType::GridY);
  }
  if (member.hasRows())
    recipe.peel(0, heuristics.rows, ParallelType::BlockY)
        .peel(0, heuristics.rowUnroll, ParallelType::Unroll)
        .parallelize(0, ParallelType::GridX);
  return recipe;
}

/// The same, where some reductions are of groups within the rows. A row then
/// stays in one block.
static LogicalResult applyGroupedLoops(Recipe recipe,
                                       const Rows::Member &member,
                                       int64_t group,
                                       const Heuristics &heuristics) {
  int64_t lanes = heuristics.lanes;
  int64_t across = std::clamp<int64_t>(group / lanes, 1, heuristics.threads);
  int64_t columns = member.hasRows() ? 1 : 0;
  int64_t last = columns + (member.group ? 1 : 0);
  if (member.hasColumns())
    recipe.peel(last, lanes, ParallelType::Vectorize)
        .peel(last, across, ParallelType::BlockX)
        .peel(columns, heuristics.threads / across, ParallelType::BlockY)
        .peel(columns, heuristics.unroll, ParallelType::Unroll);
  if (member.hasRows())
    recipe.peel(0, std::min(heuristics.rows, kMaxBlockZ), ParallelType::BlockZ)
        .parallelize(0, ParallelType::GridX);
  if (member.group)
    recipe.then([&] {
      return recipe.schedule.setMemoryType(recipe.stage, MemoryType::Shared);
    });
  return recipe;
}

LogicalResult fuser::applyInner(Schedule &schedule, const Fusion &fusion,
                                const Heuristics &heuristics) {
  Rows rows(fusion, Rows::Besides::Groups);
  for (const Rows::Member &member : rows.members) {
    Recipe recipe = rows.flatten(schedule, member);
    if (failed(rows.group
                   ? applyGroupedLoops(recipe, member, rows.group, heuristics)
                   : applyLoops(recipe, member, heuristics)))
      return failure();
  }
  if (!heuristics.shared || rows.group)
    return success();

  const Rows::Member &first = rows.members.front();
  SmallVector<int64_t> columns = rows.getColumnOrder(first);
  for (Value input : getCacheableInputs(rows)) {
    FailureOr<StageOp> cache = schedule.cacheAfter(input);
    if (failed(cache) ||
        failed(schedule.setMemoryType(*cache, MemoryType::Shared)) ||
        failed(
            applyLoops(Recipe(schedule, *cache).flatten({first.rows, columns}),
                       first, heuristics)))
      return failure();
  }
  return success();
}
