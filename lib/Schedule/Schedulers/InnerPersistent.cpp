// Schedules normalizations along contiguous rows.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

// A row stays in the registers of a few threads, a block, or a cluster, or in
// their shared memory. One that is too long for that is read again, mostly from
// L2.
//
// A block loads nothing while it reduces, so what counts is how many bytes the
// blocks of an SM hold together: an H100 needs about 64 KiB.

#include "Inner.h"

using namespace mlir;
using namespace mlir::fuser;

/// As f32, with indices and temporaries, these fit 64 registers: half of an
/// SM's threads stay resident.
static constexpr int64_t kElementsPerThread = 32;
static constexpr int64_t kResidentThreads = 1024;
/// Two such blocks share an SM, so that one loads while the other reduces.
static constexpr int64_t kMaxBlock = 512;
static constexpr int64_t kUnroll = 4;
/// Longer rows of single elements would slow the stores down.
static constexpr int64_t kShortRow = 16;
/// The results of a row's groups wait in the shared memory of its block, and
/// one block alone is slow on a longer row.
static constexpr int64_t kMaxGroups = 1024, kMaxGroupedWidth = 32768;

namespace {

/// Each `fit` method sets the parameters of one tier, or fails.
class Planner {
public:
  Planner(const Fusion &fusion, Bucket &bucket, DeviceAttr device)
      : rows(fusion, Rows::Besides::Groups), bucket(bucket), device(device),
        heuristics(chooseVectors(rows, bucket, kShortRow)),
        lanes(heuristics.lanes), vectors(getVectorCount(rows, heuristics)),
        clusters(rows.group ? 1 : device.getMaxCluster()) {}

  Heuristics plan();
  LogicalResult fitInWords();

private:
  LogicalResult fitInSmallBlock();
  LogicalResult fitInRegisters(int64_t mostThreads, bool areRowsFew);
  LogicalResult fitInSharedMemory();
  void readAgain();
  /// What one thread's registers hold. Single elements, as from planes of odd
  /// size, are so few bytes that it takes all the elements it can.
  int64_t getMostVectors() const {
    return lanes == 1 ? kElementsPerThread
                      : std::min(kElementsPerThread / lanes, 2 * kUnroll);
  }

  Rows rows;
  Bucket &bucket;
  DeviceAttr device;
  Heuristics heuristics;
  int64_t lanes;
  Expr vectors;
  int64_t clusters;
};

} // namespace

Heuristics Planner::plan() {
  if (succeeded(fitInWords()) || succeeded(fitInSmallBlock()))
    return heuristics;

  // Registers are a little quicker than shared memory, as long as a thread
  // needs few of them or the chip has room to spare.
  bool areRowsFew =
      !bucket.isAtMost(vectors, kBlock * getMostVectors()) &&
      bucket.isAtMost(rows.count, device.getMultiprocessors() / 4);
  bool isLight = heuristics.align == 1 && rows.getStreams().size() <= 1;
  if (((areRowsFew || isLight) &&
       succeeded(
           fitInRegisters(areRowsFew ? kMaxBlock : kBlock, areRowsFew))) ||
      succeeded(fitInSharedMemory()) ||
      succeeded(fitInRegisters(kMaxBlock, areRowsFew)))
    return heuristics;
  readAgain();
  return heuristics;
}

/// Beside shifted rows a weight is loaded lane by lane, and the wider the
/// vectors, the more cache lines each such load touches. With two weights that
/// costs more than the vectors save, so the rows move a word at a time.
LogicalResult Planner::fitInWords() {
  constexpr int64_t kWordsPerVector = 4;
  // Fewer elements than this leave most of a line's threads idle.
  constexpr int64_t kShortest = 128;
  if (heuristics.align < kWordsPerVector || rows.countWeights() < 2 ||
      bucket.isAtMost(vectors, kShortest / lanes))
    return failure();
  // The few threads of a short row need two words each to cover half a line.
  bool isShort = bucket.isAtMost(vectors, 2 * kShortest / lanes);
  Heuristics narrow = heuristics;
  narrow.lanes = narrow.align = lanes / kWordsPerVector * (isShort ? 2 : 1);
  int64_t perThread = kElementsPerThread / narrow.lanes;
  if (failed(fitInBlock(rows, bucket, kBlock * perThread, perThread, narrow)))
    return failure();
  // Spare loads cost as much as real ones, and an exact count adds no variant.
  if (std::optional<int64_t> words = getVectorCount(rows, narrow).getConstant())
    narrow.unroll = llvm::divideCeilSigned(*words, narrow.threads);
  // A block of several warps would predicate every access, and spill.
  narrow.rows = std::max<int64_t>(kWarp / narrow.threads, 1);
  narrow.minBlocks = kResidentThreads / std::max(narrow.threads, kWarp) *
                     (isShort ? 3 : 4) / 4;
  heuristics = narrow;
  return success();
}

LogicalResult Planner::fitInSmallBlock() {
  int64_t perThread =
      lanes == 1 ? 2 * kUnroll : std::min(kUnroll, kElementsPerThread / lanes);
  // Runs of single elements that are any longer slow the stores down.
  if (lanes == 1 && bucket.isAtMost(vectors, kWarp))
    perThread = kUnroll;
  // Beside shifted rows, a weight is loaded lane by lane, into more registers.
  // Two make a kernel wait for its instructions, which fewer threads spare.
  if (heuristics.align > 1 && rows.countWeights() < 2 &&
      bucket.isAtMost(vectors, kBlock))
    perThread = std::min<int64_t>(perThread, 2);
  if (failed(
          fitInBlock(rows, bucket, kBlock * perThread, perThread, heuristics)))
    return failure();
  // Left alone, the assembler holds both weights while the threads meet. A
  // thread with its fill of elements needs 80 registers.
  if (heuristics.align == 1 && heuristics.threads >= kWarp && !rows.group &&
      rows.countWeights() == 2 && rows.getStreams().size() == 1)
    heuristics.minBlocks =
        kResidentThreads / (heuristics.threads * heuristics.rows) *
        (heuristics.unroll * lanes < kElementsPerThread ? 4 : 3) / 4;
  return success();
}

LogicalResult Planner::fitInRegisters(int64_t mostThreads, bool areRowsFew) {
  int64_t most = getMostVectors();
  SmallVector<int64_t> steps;
  for (int64_t step :
       getPowersOfTwo(2 * kBlock * std::min(most, kUnroll),
                      most * std::max(mostThreads * clusters, kMaxBlock)))
    steps.append({step / 8 * 5, step / 4 * 3, step});
  int64_t held = bucket.roundUp(vectors, steps);
  if (held == Bucket::kUnbounded)
    return failure();

  // One vector more in a thread is better than threads that have none.
  int64_t team = llvm::PowerOf2Ceil(
      llvm::divideCeilSigned(held, std::max<int64_t>(most * 5 / 4, 1)));
  int64_t threads = team <= kMaxBlock ? std::max(team, kBlock)
                                      : std::max(team / clusters, kBlock);
  int64_t cluster = std::max<int64_t>(team / threads, 1);
  // A few rows are spread thinner, over more of the chip.
  if (areRowsFew && cluster > 1 && cluster < clusters)
    cluster = std::max(cluster,
                       getBlocksPerRow(rows.count, device.getMultiprocessors(),
                                       clusters, bucket));
  heuristics.threads = threads;
  heuristics.cluster = cluster;
  heuristics.unroll = llvm::divideCeilSigned(held, threads * cluster);
  if (!areRowsFew && rows.getStreams().size() <= 1)
    heuristics.minBlocks = kResidentThreads / threads;
  return success();
}

LogicalResult Planner::fitInSharedMemory() {
  int64_t bytes = 0;
  for (Value input : getCacheableInputs(rows))
    bytes += getElementBytes(input.getType()) * lanes;
  if (bytes == 0 || rows.group)
    return failure();
  int64_t unroll =
      std::clamp<int64_t>(kElementsPerThread / 2 / lanes, 1, kUnroll);
  // The vectors that a block may hold, with so many blocks on an SM.
  auto getShare = [&](int64_t blocks, int64_t threads) {
    int64_t room = getSharedRoom(device, blocks);
    return room / (bytes * threads * unroll) * threads * unroll;
  };
  auto fits = [&](int64_t blocks, int64_t threads, int64_t cluster) {
    int64_t share = getShare(blocks, threads);
    if (share <= 0 || !bucket.isAtMost(vectors, share * cluster))
      return false;
    heuristics.threads = threads;
    heuristics.cluster = cluster;
    heuristics.unroll = unroll;
    heuristics.shared = 1;
    return true;
  };
  return success(llvm::any_of(getPowersOfTwo(1, clusters),
                              [&](int64_t cluster) {
                                return fits(/*blocks=*/5, kBlock, cluster);
                              }) ||
                 fits(/*blocks=*/3, kBlock, clusters) ||
                 fits(/*blocks=*/2, kBlock, clusters));
}

void Planner::readAgain() {
  heuristics.threads = kMaxBlock;
  heuristics.unroll = kUnroll;
  if (!bucket.knows(vectors) || rows.group)
    return;
  // Splitting a row over the grid takes a cooperative launch, whose blocks must
  // all be resident.
  int64_t resident = 2 * device.getMultiprocessors();
  int64_t splits = getBlocksPerRow(rows.count, resident, resident, bucket);
  heuristics.minBlocks = 2;
  if (splits > clusters)
    heuristics.splits = splits;
  else
    heuristics.cluster = clusters;
}

namespace {

struct InnerPersistentScheduler final : Scheduler {
  StringRef getName() const override { return "inner_persistent"; }
  SmallVector<Heuristics::Parameter>
  getParameters(const Fusion & /*fusion*/) const override {
    return {&Heuristics::lanes,   &Heuristics::align,     &Heuristics::threads,
            &Heuristics::cluster, &Heuristics::unroll,    &Heuristics::splits,
            &Heuristics::rows,    &Heuristics::minBlocks, &Heuristics::shared};
  }

  std::string getObjection(const Fusion &fusion,
                           Bucket &bucket) const override {
    Rows rows(fusion, Rows::Besides::Groups);
    if (!rows.objection.empty())
      return rows.objection;
    if (!rows.isPersistent)
      return "it does not read its rows again after reducing them";
    if (!rows.isInner())
      return "its rows are not contiguous";
    if (rows.group && !bucket.isAtMost(rows.width, kMaxGroups * rows.group))
      return "its rows have too many groups for one block";
    if (rows.group && !bucket.isAtMost(rows.width, kMaxGroupedWidth))
      return "its rows have groups, and are too long for one block";
    return "";
  }

  Heuristics getHeuristics(const Fusion &fusion, Bucket &bucket,
                           DeviceAttr device) const override {
    Heuristics heuristics = Planner(fusion, bucket, device).plan();
    // A search keeps a key and a weight beside each element.
    if (hasSearch(fusion))
      heuristics.minBlocks = std::max<int64_t>(heuristics.minBlocks / 2, 1);
    return heuristics;
  }

  SmallVector<Heuristics, 0> getAlternatives(const Fusion &fusion,
                                             Bucket &bucket,
                                             DeviceAttr device) const override {
    // Rows that move by words have short vectors already.
    if (succeeded(Planner(fusion, bucket, device).fitInWords()))
      return {};
    return withShorterVectors(*this, fusion, bucket, device);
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
