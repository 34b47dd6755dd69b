// The scheduler of sorts, selections, scans and scatters.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

// Rows:        [grid_x, rows on block_y]; on block_x if a row has one thread
// Ordered:     [blocks on grid_y, serial, threads on block_x, unroll, lanes]
// Other axes:  [serial, unroll, threads on block_x, lanes]
//
// The algorithm follows from those loops: the first that they suit.

#include "OrderedRows.h"
#include "fuser/Analysis/Rows.h"
#include "fuser/Dialect/FuserOrderOps.h"

#include <numeric>

using namespace mlir;
using namespace mlir::fuser;

/// Sixteen 64-bit words and their partners leave half of 128 registers free.
static constexpr int64_t kHeldBytes = 128;
/// A network's work for each element grows with the square of its depth. Past
/// this many threads a radix sort does less.
static constexpr int64_t kMaxNetworkThreads = 256;
/// Up to here a network costs less than the two steps of a selection.
static constexpr int64_t kShortRow = 256;
/// Eight threads of 16 bytes cover a cache line.
static constexpr int64_t kLineThreads = 8;
/// Short rows share a block of this many threads.
static constexpr int64_t kSmallBlock = 128;
/// A block can do so much for a row while the others that shared it are idle.
static constexpr int64_t kMaxFollowerWidth = 4096;
/// With fewer rows than this, a thread for each would leave the chip idle.
static constexpr int64_t kManyRows = 4096;

namespace {

/// Chooses the launch for the leader of a fusion.
class Planner {
public:
  Planner(const OrderedRows &rows, const SizeAnalysis &sizes, Bucket &bucket,
          DeviceAttr device)
      : rows(rows), sizes(sizes), op(Fusion::getOp(rows.leader)),
        bucket(bucket), device(device), keyBytes(getKeyBytes(op)) {}

  Heuristics plan();

private:
  void planSort();
  void planNetwork(int64_t length);
  void planSelection(int64_t bound);
  void planRadixSort();
  void planScanOrScatter();
  int64_t roundUpLength(Expr length, int64_t first);
  void shareRows(int64_t length, int64_t resident, bool isCooperative);
  void vectorize(int64_t limit);

  const OrderedRows &rows;
  const SizeAnalysis &sizes;
  TensorOpInterface op;
  Bucket &bucket;
  DeviceAttr device;
  int64_t keyBytes;
  /// Whether the algorithm needs the whole block for one row.
  bool ownsBlock = false;
  int64_t block = kSmallBlock;
  int64_t threads = 1, items = 1, lanes = 1, blocks = 1, minBlocks = 1;
};

class OrderedScheduler final : public Scheduler {
public:
  StringRef getName() const override { return "sort"; }
  SmallVector<Heuristics::Parameter>
  getParameters(const Fusion & /*fusion*/) const override {
    return {&Heuristics::threads, &Heuristics::items,  &Heuristics::lanes,
            &Heuristics::rows,    &Heuristics::blocks, &Heuristics::minBlocks};
  }
  std::string getObjection(const Fusion &fusion, Bucket &bucket) const override;
  Heuristics getHeuristics(const Fusion &fusion, Bucket &bucket,
                           DeviceAttr device) const override {
    return Planner(OrderedRows(fusion), fusion.sizes, bucket, device).plan();
  }
  SmallVector<Heuristics, 0> getAlternatives(const Fusion &fusion,
                                             Bucket &bucket,
                                             DeviceAttr device) const override;
  LogicalResult apply(Schedule &schedule, const Fusion &fusion,
                      const Heuristics &heuristics) const override;
};

} // namespace

const Scheduler &fuser::getOrderedScheduler() {
  static const OrderedScheduler scheduler;
  return scheduler;
}

//===----------------------------------------------------------------------===//
// Heuristics
//===----------------------------------------------------------------------===//

/// The most elements that a top-k may want, if it can select them.
static std::optional<int64_t> getBound(TensorOpInterface op,
                                       const Sizes &sizes) {
  auto topk = dyn_cast<TopkOp>(*op);
  int64_t most = topk ? sizes.get(topk.getK()).getRange().max : INT64_MAX;
  if (most > getMostSelected(op))
    return std::nullopt;
  return std::max<int64_t>(most, 1);
}

/// The words of a network that one thread holds. A word is twice a key.
static int64_t getMostItems(int64_t keyBytes) {
  return kHeldBytes / (2 * std::max<int64_t>(keyBytes, 4));
}

static bool fitsNetwork(RowShape shape, TensorOpInterface op) {
  shape.algorithm = SortAlgorithm::Network;
  return shape.fitsWithResults(op, shape.blockThreads * shape.items);
}

Heuristics Planner::plan() {
  if (isa<SortOp, TopkOp>(*op))
    planSort();
  else
    planScanOrScatter();

  int64_t perBlock = rows.count.is(1) || ownsBlock ? 1 : block / threads;
  Heuristics heuristics;
  heuristics.threads = threads;
  heuristics.items = items;
  heuristics.lanes = lanes;
  heuristics.rows = std::max<int64_t>(perBlock, 1);
  heuristics.blocks = blocks;
  heuristics.minBlocks = minBlocks;
  return heuristics;
}

void Planner::planSort() {
  std::optional<int64_t> bound = getBound(op, sizes);
  RowShape largest;
  largest.blockThreads = kMaxNetworkThreads;
  largest.items = getMostItems(keyBytes);
  int64_t longest = largest.blockThreads * largest.items;
  if (!fitsNetwork(largest, op))
    longest /= 2;
  // A selection would hold this much of the row anyway.
  if (bound)
    longest = std::clamp(4 * getSelectionCapacity(*bound), kShortRow, longest);
  int64_t length = bucket.roundUp(rows.length, getPowersOfTwo(4, longest));
  if (length != Bucket::kUnbounded)
    planNetwork(length);
  else if (bound)
    planSelection(*bound);
  else
    planRadixSort();
}

void Planner::planNetwork(int64_t length) {
  // The more a thread holds, the fewer of the network's steps need shuffles.
  threads = std::max(length / getMostItems(keyBytes),
                     rows.isInner ? std::min(length / 4, kLineThreads) : 1);
  items = length / threads;
  vectorize(items);
}

void Planner::planSelection(int64_t bound) {
  int64_t capacity = getSelectionCapacity(bound);
  int64_t length = roundUpLength(rows.length, 4 * kShortRow);
  int64_t mostItems = getMostItems(keyBytes);
  int64_t resident = 2 * device.getMultiprocessors();
  bool areRowsFew = bucket.isAtMost(rows.count, resident);

  // With groups of `held / capacity`, one level of a tournament covers the row.
  // Few rows need large blocks to keep their loads in flight.
  int64_t held = areRowsFew ? std::min<int64_t>(length, 4096) : 0;
  held = std::max(held, 4 * capacity);
  int64_t most = std::max(512 * mostItems, 4 * capacity);
  while (held < most && held * held / capacity < length)
    held *= 2;
  items = held >= most || !areRowsFew ? mostItems : 8;
  threads = std::clamp(held / items, kWarp, kMaxThreads);
  items = held / threads;
  vectorize(std::min(items, held / capacity));
  ownsBlock = true;
  if (!areRowsFew)
    return;
  // With all rows resident, one block's walk down hides behind another's loads.
  minBlocks = 2 * threads <= kMaxThreads ? 2 : 1;
  shareRows(length, resident, /*isCooperative=*/false);
}

void Planner::planRadixSort() {
  // The larger a tile, the longer the runs that it writes. A thread needs 128
  // registers.
  RowShape tile;
  tile.algorithm = SortAlgorithm::Radix;
  tile.threads = 2 * kRadixDigits;
  tile.items = kMaxRowItems / 2;
  // Narrow keys fit half of those, and more warps hide more of their waits.
  if (keyBytes <= 2)
    std::tie(tile.threads, tile.items) = std::pair(kMaxThreads, tile.items / 2);
  while (tile.getScratchBytes(keyBytes) > device.getSharedPerBlock() &&
         tile.items > 1)
    (tile.threads > kRadixDigits ? tile.threads : tile.items) /= 2;
  threads = tile.threads;
  items = tile.items;
  int64_t length = roundUpLength(rows.length, 16384);
  // A few rows that would occupy only a few SMs are cut into smaller tiles.
  constexpr int64_t kFewKeys = 1 << 18, kFewRows = 4;
  if (length <= kFewKeys && bucket.isAtMost(rows.count, kFewRows)) {
    threads = kRadixDigits;
    items = length < kFewKeys ? 4 : 8;
  } else if (length <= 4 * kFewKeys && bucket.isAtMost(rows.count, 1)) {
    items = std::min<int64_t>(items, 8);
  }
  // A pass is quickest with one tile for each block. `shareRows` allows for
  // rows that are shorter than their bucket.
  if (std::optional<int64_t> exact = rows.length.getConstant();
      exact && *exact > 2 * threads * items)
    length = std::max(
        length, 2 * static_cast<int64_t>(llvm::alignTo(
                        std::min(*exact, INT64_MAX / 4), threads * items)));
  shareRows(length, device.getMultiprocessors(), /*isCooperative=*/true);
}

void Planner::planScanOrScatter() {
  Expr width =
      llvm::find_if(rows.members, [&](const OrderedRows::Member &member) {
        return member.node == rows.leader;
      })->width;
  // Long strided rows need more loads in flight than one thread each would
  // have. With a few, a warp's other rows still fill the sectors it touches.
  if (!rows.isInner && isa<ScanOp>(*op) && !bucket.isAtMost(width, kShortRow) &&
      !bucket.isAtLeast(rows.count, 8 * kManyRows) &&
      bucket.isAtLeast(rows.count, kManyRows / 8)) {
    threads = bucket.isAtLeast(rows.count, kManyRows) ? 4 : 8;
    items = 2 * getMostItems(keyBytes);
    block = kLineThreads * threads;
    return;
  }
  if (!rows.isInner && (bucket.isAtLeast(rows.count, kManyRows) ||
                        bucket.isAtMost(width, kShortRow))) {
    items = width.getRange().max <= 4 ? 4 : 8;
    return;
  }
  // A short row is one tile, of as few threads as hold it.
  if (int64_t length = isa<ScanOp>(*op) && rows.isInner
                           ? bucket.roundUp(width, getPowersOfTwo(4, kShortRow))
                           : Bucket::kUnbounded;
      length != Bucket::kUnbounded) {
    vectorize(std::min(length, kMaxRowItems / 2));
    items = std::max({lanes, length / kWarp, int64_t{4}});
    threads = length / items;
    return;
  }
  int64_t length = roundUpLength(width, 64);
  threads = length <= 64 ? kLineThreads : length <= 1024 ? kWarp : kBlock;
  if (isa<ScanOp>(*op))
    vectorize(kMaxRowItems / 2);
  items = std::max<int64_t>(length <= 64 ? lanes : 2 * lanes, 4);
  if (length <= 16384)
    return;
  shareRows(length, 4 * device.getMultiprocessors(), /*isCooperative=*/true);
  // A plain scan needs so few registers that twice the threads fit an SM. With
  // one vector each, their requests fill whole cache lines.
  constexpr int64_t kLongStretch = 16384, kFewNodes = 3;
  if (blocks > 1 && length / blocks >= kLongStretch && lanes == 4 &&
      keyBytes == 4 && op->getNumResults() == 1 && rows.members.size() == 1 &&
      rows.getFusion().getNodes().size() <= kFewNodes &&
      2 * threads * minBlocks <= device.getThreadsPerSM()) {
    threads *= 2;
    items = lanes;
  }
}

/// Long rows fall into buckets four times apart.
int64_t Planner::roundUpLength(Expr length, int64_t first) {
  constexpr int64_t kLongest = int64_t(1) << 22;
  SmallVector<int64_t> steps;
  for (int64_t step = first; step <= kLongest; step *= 4)
    steps.push_back(step);
  return std::min(bucket.roundUp(length, steps), 4 * kLongest);
}

/// Spreads each row over blocks, as long as all can be `resident` at once and
/// each has a few tiles to work on.
void Planner::shareRows(int64_t length, int64_t resident, bool isCooperative) {
  int64_t limit = length / (isCooperative ? 2 * threads * items : 32 * threads);
  // Where there may be no rows, the grid has a spare one, which would not fit.
  if (limit < 2 || (isCooperative && rows.count.getRange().min < 1))
    return;
  SmallVector<int64_t> steps;
  for (int64_t step : getPowersOfTwo(1, resident / 2))
    if (resident / (2 * step) < limit)
      steps.push_back(step);
  blocks = std::clamp<int64_t>(resident / bucket.roundUp(rows.count, steps), 1,
                               limit);
  if (blocks > 1)
    minBlocks = std::min(resident / device.getMultiprocessors(),
                         std::max<int64_t>(kMaxThreads / threads, 1));
}

void Planner::vectorize(int64_t limit) {
  lanes = bucket.getFactor(rows.length, std::min(rows.lanes, limit));
}

//===----------------------------------------------------------------------===//
// The scheduler
//===----------------------------------------------------------------------===//

static RowShape getLeaderShape(const Heuristics &heuristics) {
  RowShape shape;
  shape.threads = heuristics.threads;
  shape.blockThreads = shape.threads * heuristics.rows;
  shape.items = heuristics.items;
  shape.lanes = heuristics.lanes;
  shape.spansBlocks = heuristics.blocks > 1;
  return shape;
}

/// Another ordered op has the leader's threads, and as many items as it needs.
static RowShape getMemberShape(RowShape shape,
                               const OrderedRows::Member &member) {
  bool sorts = isa<SortOp, TopkOp>(*Fusion::getOp(member.node));
  int64_t each =
      llvm::divideCeilSigned(member.width.getRange().max, shape.threads);
  shape.items = int64_t(llvm::PowerOf2Ceil(
      std::clamp<int64_t>(each, 1, sorts ? kMaxRowItems : 4)));
  shape.lanes = 1;
  shape.spansBlocks = false;
  return shape;
}

/// Adds the algorithm that suits `op` in this shape, if it sorts.
static RowShape withAlgorithm(RowShape shape, TensorOpInterface op,
                              const Sizes &sizes) {
  if (!isa<SortOp, TopkOp>(*op))
    return shape;
  shape.bound = getBound(op, sizes);
  shape.maxLength = getRowLength(op, sizes).getRange().max;
  // The block of a selection or a radix sort may happen to hold the whole row,
  // as a network's does, and yet lack the shared memory for one.
  if (!fitsNetwork(shape, op)) {
    for (SortAlgorithm other : {SortAlgorithm::Select, SortAlgorithm::Radix}) {
      shape.algorithm = other;
      if (!shape.findProblem())
        return shape;
    }
  }
  shape.algorithm = shape.findAlgorithm();
  return shape;
}

std::string OrderedScheduler::getObjection(const Fusion &fusion,
                                           Bucket &bucket) const {
  if (!fusion.has(IterKind::Ordered))
    return "it does not sort, scan or scatter";
  OrderedRows rows(fusion);
  if (!rows.objection.empty() || rows.members.size() == 1)
    return rows.objection;

  TensorOpInterface leader = Fusion::getOp(rows.leader);
  DeviceAttr device = DeviceAttr::lookup(leader);
  Heuristics plan = getHeuristics(fusion, bucket, device);
  RowShape shape = getLeaderShape(plan);
  for (const OrderedRows::Member &member : rows.members) {
    if (member.node == rows.leader)
      continue;
    TensorOpInterface op = Fusion::getOp(member.node);
    std::string name = describeNode(member.node);
    int64_t width = member.width.getRange().max;
    if (!member.groups.empty() &&
        (plan.blocks > 1 || plan.threads > kWarp || !rows.isInner))
      return name + " has groups, which only a warp's contiguous rows can hold";
    if (plan.blocks > 1 && (!getBound(leader, fusion.sizes) ||
                            !member.followsLeader || width > kMaxFollowerWidth))
      return name + " needs a whole row, and " + describeNode(rows.leader) +
             " spreads its rows over blocks";
    if (isa<SortOp, TopkOp>(*op) &&
        (width > shape.threads * getMostItems(getKeyBytes(op)) ||
         withAlgorithm(getMemberShape(shape, member), op, fusion.sizes)
                 .getScratchBytes(getKeyBytes(op)) >
             device.getSharedPerBlock()))
      return name + " needs a launch of its own for its sort";
    // A scatter back into the row reads twice its length at most.
    if (!isAtMost(member.width, rows.length * 2) &&
        !bucket.isAtMost(member.width, plan.threads * kMaxRowItems))
      return name + " may have far longer rows than " +
             describeNode(rows.leader);
  }
  return "";
}

SmallVector<Heuristics, 0>
OrderedScheduler::getAlternatives(const Fusion &fusion, Bucket &bucket,
                                  DeviceAttr device) const {
  OrderedRows rows(fusion);
  SmallVector<Heuristics, 0> all;
  if (!isa<ScanOp>(*Fusion::getOp(rows.leader)))
    return all;
  // With fewer items, a warp's stores fill more of each cache line.
  Heuristics own = getHeuristics(fusion, bucket, device);
  for (int64_t items : {8, 4, 2}) {
    if (!rows.isInner || items >= own.items || (items == 2 && own.lanes > 1))
      continue;
    all.push_back(own);
    all.back().items = items;
    all.back().lanes = std::min(own.lanes, items);
  }
  // Down a column, fewer threads fill more of each sector, and more threads
  // keep more loads in flight.
  for (int64_t threads : {1, 2, 4, 8}) {
    if (rows.isInner || rows.members.size() > 1)
      continue;
    Heuristics &heuristics = all.emplace_back();
    heuristics.threads = threads;
    heuristics.items = kMaxRowItems;
    heuristics.rows = std::max(2 * kWarp / threads, 2 * kLineThreads);
  }
  // Results that lie along the rows are stored as vectors, by a few threads.
  // The loads of a block's rows still fill their cache lines together.
  int64_t lanes = rows.isInner ? 1 : bucket.getFactor(rows.length, 4);
  for (int64_t threads : {2, 4, 8}) {
    if (lanes == 1)
      continue;
    Heuristics &heuristics = all.emplace_back();
    heuristics.threads = threads;
    heuristics.items = heuristics.lanes = lanes;
    heuristics.rows = 2 * kWarp;
  }
  // A few long rows each need more loads in flight.
  if (rows.isInner && own.threads == kBlock && own.blocks == 1) {
    all.push_back(own);
    all.back().threads = 2 * kBlock;
  }
  return all;
}

/// Spreads the ordered axis, which is the loop `axis`, and names the algorithm
/// that suits it.
static void applyOrdered(Recipe &recipe, int64_t axis, RowShape shape,
                         int64_t blocks) {
  recipe.peel(axis, shape.lanes, ParallelType::Vectorize)
      .peel(axis, llvm::divideCeilSigned(shape.items, shape.lanes),
            ParallelType::Unroll)
      .peel(axis, shape.threads, ParallelType::BlockX)
      .peel(axis, blocks, ParallelType::GridY);
  if (std::optional<SortAlgorithm> algorithm =
          withAlgorithm(shape, recipe.stage.getOp(), recipe.schedule.getSizes())
              .algorithm)
    recipe.then(
        [&] { return recipe.schedule.sortWith(recipe.stage, *algorithm); });
}

/// Spreads the columns of a reduction or an output, which are the loop `axis`.
static void applyColumns(Recipe &recipe, int64_t axis, Expr width,
                         RowShape shape) {
  constexpr int64_t kLoadsInFlight = 4;
  int64_t most = width.getRange().max;
  int64_t lanes = most < shape.threads * shape.lanes
                      ? 1
                      : std::gcd(shape.lanes, width.getKnownFactor());
  int64_t turns = llvm::divideCeilSigned(most, shape.threads * lanes);
  recipe.peel(axis, lanes, ParallelType::Vectorize)
      .peel(axis, shape.threads, ParallelType::BlockX)
      .peel(axis, std::clamp<int64_t>(turns, 1, kLoadsInFlight),
            ParallelType::Unroll);
}

LogicalResult OrderedScheduler::apply(Schedule &schedule, const Fusion &fusion,
                                      const Heuristics &heuristics) const {
  OrderedRows rows(fusion);
  RowShape shape = getLeaderShape(heuristics);
  for (const OrderedRows::Member &member : rows.members) {
    Recipe recipe(schedule, member.node);
    recipe.flatten(
        {rows.order.apply(member.rows, getDomain(member.node, fusion.sizes)),
         member.groups, member.columns});
    int64_t axis = !member.rows.empty() + !member.groups.empty();
    TensorOpInterface op = recipe.stage.getOp();
    if (member.node == rows.leader) {
      applyOrdered(recipe, axis, shape, heuristics.blocks);
    } else if (getOrderedAxis(op)) {
      applyOrdered(recipe, axis, getMemberShape(shape, member), /*blocks=*/1);
    } else if (!member.columns.empty()) {
      applyColumns(recipe, axis, member.width, shape);
    }
    // Any thread of the row may read a group's result.
    if (!member.groups.empty() && !getOrderedAxis(op))
      recipe.then([&] {
        return schedule.setMemoryType(recipe.stage, MemoryType::Shared);
      });
    if (!member.rows.empty())
      recipe
          .peel(0, heuristics.rows,
                shape.threads == 1 ? ParallelType::BlockX
                                   : ParallelType::BlockY)
          .parallelize(0, ParallelType::GridX);
    if (failed(recipe))
      return failure();
  }
  return success();
}
