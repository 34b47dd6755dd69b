// Schedules reductions and normalizations whose results are contiguous.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

// Rows:    [grid_x, threads on block_x, lanes]
// Columns: [serial, splits on grid_y, unroll, depth on block_y]
//
// Each lane is a row of its own, and a block takes a strip of rows. A
// normalization keeps short columns in registers. It reads long ones a second
// time, backwards, after a grid-wide barrier if they are split over blocks.

#include "Rows.h"

#include "fuser/Analysis/Reads.h"
#include "fuser/Dialect/FuserOps.h"

using namespace mlir;
using namespace mlir::fuser;

static constexpr int64_t kUnroll = 4;
/// Each lane has a state of its own, and more of them would spill.
static constexpr int64_t kMaxLanes = 8, kMaxStates = 24;
/// Large blocks leave fewer partial results for the last one to combine.
static constexpr int64_t kOuterBlock = 512;
static constexpr int64_t kBlocksPerSM = 2;
/// Sixteen threads of 16 bytes cover two cache lines, and four two sectors.
static constexpr int64_t kMaxAcross = 16, kMinAcross = 4;
/// A block that holds its columns loads nothing while it reduces them. Several
/// small ones on an SM take turns at that.
static constexpr int64_t kHoldingBlock = 128;
/// From about this many elements on, device memory counts for more than the
/// reductions' barriers do, and it prefers wider strips.
static constexpr int64_t kManyElements = 1 << 24;

namespace {

class Planner {
public:
  Planner(const Fusion &fusion, Bucket &bucket, DeviceAttr device);
  Heuristics plan();

private:
  Expr getRun();
  LogicalResult holdColumns();
  void readTwice();
  LogicalResult reduceInBlock();
  void reduceOverGrid();
  void takeAcross(int64_t most);
  void evenOutStrips();
  void split(int64_t blocksPerSM);
  /// A thread keeps about eight vectors in flight, over all of its streams.
  int64_t getLongUnroll() const {
    if (streams <= 2)
      return streams <= 1 ? 2 * kUnroll : kUnroll;
    return streams <= 2 * kUnroll ? kUnroll / 2 : 1;
  }

  Rows rows;
  Bucket &bucket;
  DeviceAttr device;
  size_t streams;
  /// How many of this kernel's vectors make one of full width.
  int64_t narrowness;
  int64_t lanes, across = 1, depth = 1, unroll = kUnroll;
  int64_t splits = 1, minBlocks = 1;
};

} // namespace

Planner::Planner(const Fusion &fusion, Bucket &bucket, DeviceAttr device)
    : rows(fusion), bucket(bucket), device(device) {
  SmallVector<Value> tensors = rows.getStreams();
  streams = rows.countLoads();
  // An index makes a lane's state wide. Welford's count is one for all lanes.
  for (Value output : fusion.getOutputs())
    if (!isa<WelfordOp>(*getProducer(output)))
      tensors.push_back(output);
  int64_t states =
      llvm::count_if(rows.members, std::mem_fn(&Rows::Member::isReduction));
  int64_t widest = std::min({rows.getLanes(), getLanes(tensors), kMaxLanes});
  while (!rows.isPersistent && widest > 1 && widest * states > kMaxStates)
    widest /= 2;
  lanes = bucket.getFactor(getRun(), widest);
  narrowness = widest / lanes;
  rows.askIfRound(lanes, bucket);
}

/// The number of rows that lie one after another in memory.
Expr Planner::getRun() {
  const Probe &probe = rows.getProbe();
  ArrayRef<int64_t> order = probe.order;
  SmallVector<int64_t> axes = rows.getRowAxes();
  ArrayRef<int64_t> kept = axes;
  Expr run = probe.extents[order.back()];
  while (kept.size() > 1 && order.take_back(2) == kept.take_back(2)) {
    order = order.drop_back();
    kept = kept.drop_back();
    run = run * probe.extents[order.back()];
  }
  return run;
}

Heuristics Planner::plan() {
  if (rows.isPersistent && failed(holdColumns()))
    readTwice();
  if (!rows.isPersistent && failed(reduceInBlock()))
    reduceOverGrid();
  Heuristics heuristics;
  heuristics.lanes = lanes;
  heuristics.threads = across;
  heuristics.depth = depth;
  heuristics.unroll = unroll;
  heuristics.splits = splits;
  heuristics.minBlocks = minBlocks;
  return heuristics;
}

void Planner::takeAcross(int64_t most) {
  across = std::min(most, bucket.roundUp(ceilDiv(rows.count, lanes),
                                         getPowersOfTwo(1, most)));
}

/// Where the last strip would be mostly empty, as of 144 channels, takes equal
/// strips of another width. Each starts at a sector.
void Planner::evenOutStrips() {
  std::optional<int64_t> count = rows.count.getConstant();
  if (!count || narrowness > 1 || across < kMaxAcross / 2)
    return;
  int64_t vectors = llvm::divideCeilSigned(*count, lanes);
  auto getWaste = [&](int64_t width) {
    return llvm::divideCeilSigned(vectors, width) * width - vectors;
  };
  if (getWaste(across) * 12 <= vectors)
    return;
  for (int64_t width = kWarp; width >= std::min(kMaxAcross / 2, vectors);
       --width)
    if ((width % 2 == 0 || width == vectors) &&
        getWaste(width) < getWaste(across))
      across = width;
}

/// Shares each strip among as many blocks as can be resident, and have work.
void Planner::split(int64_t blocksPerSM) {
  if (!bucket.knows(rows.count * rows.width))
    return;
  int64_t resident = blocksPerSM * device.getMultiprocessors();
  Expr count = ceilDiv(rows.count, lanes * across);
  std::optional<int64_t> strips = count.getConstant();
  if (!strips)
    strips = bucket.roundUp(count, getPowersOfTwo(1, resident / 2));
  splits = std::max<int64_t>(resident / std::max<int64_t>(*strips, 1), 1);
  int64_t tile = depth * unroll;
  splits = std::min(
      splits,
      bucket.roundUp(rows.width, getPowersOfTwo(tile, tile * splits)) / tile);
  minBlocks = splits > 1 ? blocksPerSM : 1;
}

LogicalResult Planner::holdColumns() {
  int64_t fewest = narrowness == 1 ? kMinAcross : kMaxAcross;
  int64_t most = streams <= 1 ? 2 * kUnroll : kUnroll;
  // The steps between the powers of two spare idle threads at 96 or 768.
  SmallVector<int64_t> steps{kUnroll};
  for (int64_t step :
       getPowersOfTwo(2 * kUnroll, kUnroll * kOuterBlock / fewest)) {
    if (step > kWarp)
      steps.push_back(step / 4 * 3);
    steps.push_back(step);
  }
  int64_t columns = bucket.roundUp(rows.width, steps);
  if (columns == Bucket::kUnbounded)
    return failure();
  depth = std::max<int64_t>(
      static_cast<int64_t>(llvm::PowerOf2Ceil(columns)) / most, 1);
  unroll = columns / depth;
  takeAcross(std::max(kHoldingBlock / depth, fewest));
  return success();
}

/// Each lane's statistics and weights stay in registers beside the loads in
/// flight. That takes 128 of them, so an SM runs 512 threads.
void Planner::readTwice() {
  bool isLarge = bucket.isAtLeast(rows.count * rows.width, kManyElements);
  takeAcross(std::min(kMaxAcross / (isLarge ? 1 : 2) * narrowness, kWarp));
  evenOutStrips();
  // The blocks of a single strip would have too many partial results to read.
  int64_t blocksPerSM =
      isLarge && bucket.isAtMost(rows.count, across * lanes) ? 1 : kBlocksPerSM;
  depth = kOuterBlock / blocksPerSM / across;
  unroll = getLongUnroll();
  split(blocksPerSM);
}

LogicalResult Planner::reduceInBlock() {
  int64_t columns = bucket.roundUp(rows.width, {1, 4, 32, 128});
  if (columns == Bucket::kUnbounded)
    return failure();
  unroll = std::min(columns, kUnroll);
  depth = std::clamp<int64_t>(columns / kUnroll, 1, kBlock / kMaxAcross);
  // A serial loop is cheaper than a barrier, once the rows fill the chip.
  int64_t threads = device.getMultiprocessors() * kOuterBlock;
  for (int64_t fewer : {1, 4})
    if (fewer < depth &&
        bucket.isAtLeast(ceilDiv(rows.count, lanes), threads / fewer))
      depth = fewer;
  takeAcross(kBlock / depth);
  return success();
}

/// Narrow vectors take more threads across and more loads in each, so that as
/// many bytes are in flight.
void Planner::reduceOverGrid() {
  // If strips of one cache line occupy most of the chip, and are soon done,
  // sharing them would cost more than it gains.
  constexpr int64_t kLineAcross = kMaxAcross / 2, kShortStrip = 8192;
  int64_t lines = device.getMultiprocessors() / 2;
  if (narrowness == 1 &&
      bucket.isAtLeast(rows.count, lines * kLineAcross * lanes) &&
      bucket.isAtMost(rows.count, 2 * lines * kLineAcross * lanes) &&
      bucket.isAtMost(rows.width, kShortStrip)) {
    across = kLineAcross;
    depth = kOuterBlock / across;
    unroll = getLongUnroll();
    return;
  }
  // Where the strips alone fill the chip and are short, a deep block would
  // spend its time adding up its threads' results.
  constexpr int64_t kFewRows = 1024;
  if (narrowness == 1 && bucket.isAtMost(rows.width, kFewRows) &&
      bucket.isAtLeast(rows.count, kBlocksPerSM * device.getMultiprocessors() *
                                       kMaxAcross * lanes)) {
    across = kMaxAcross;
    depth = kHoldingBlock / across;
    unroll = std::min(getLongUnroll(), kUnroll);
    return;
  }
  takeAcross(kMaxAcross * narrowness);
  evenOutStrips();
  depth = kOuterBlock / across;
  unroll =
      kUnroll * (streams <= 1 ? narrowness : std::min<int64_t>(narrowness, 2));
  // A thread has 64 registers.
  unroll /= streams > 2 ? 2 : 1;
  split(kBlocksPerSM);
}

namespace {

struct OuterScheduler final : Scheduler {
  explicit OuterScheduler(bool isPersistent) : isPersistent(isPersistent) {}
  const bool isPersistent;

  StringRef getName() const override {
    return isPersistent ? "outer_persistent" : "outer_reduction";
  }
  SmallVector<Heuristics::Parameter>
  getParameters(const Fusion & /*fusion*/) const override {
    return {&Heuristics::lanes,  &Heuristics::threads, &Heuristics::depth,
            &Heuristics::unroll, &Heuristics::splits,  &Heuristics::minBlocks};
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

  Heuristics getHeuristics(const Fusion &fusion, Bucket &bucket,
                           DeviceAttr device) const override {
    return Planner(fusion, bucket, device).plan();
  }

  SmallVector<Heuristics, 0> getAlternatives(const Fusion &fusion,
                                             Bucket &bucket,
                                             DeviceAttr device) const override {
    return withShorterVectors(*this, fusion, bucket, device);
  }

  LogicalResult apply(Schedule &schedule, const Fusion &fusion,
                      const Heuristics &heuristics) const override {
    Rows rows(fusion);
    for (const Rows::Member &member : rows.members) {
      Recipe recipe = rows.flatten(schedule, member);
      if (member.hasColumns())
        recipe.peel(1, heuristics.depth, ParallelType::BlockY)
            .peel(1, heuristics.unroll, ParallelType::Unroll)
            .peel(1, heuristics.splits, ParallelType::GridY);
      recipe.peel(0, heuristics.lanes, ParallelType::Vectorize);
      if (heuristics.lanes > 1)
        recipe.move(1, -1);
      if (failed(recipe.peel(0, heuristics.threads, ParallelType::BlockX)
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
