//===- HappensBefore.h - Which accesses are ordered -------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Vector clocks do not scale to a million threads, but a GPU's synchronization
// is mostly hierarchical. Each block has one clock, which ticks whenever any of
// its threads synchronizes, and an access is stamped with it. Most questions
// are then one comparison: an access is before everything in its block if its
// stamp is below that of the last barrier.
//
// Fences, atomics and cluster barriers build a graph. A `Release` states what
// its threads had done, and points at the releases that they had acquired, so
// synchronizing costs a constant. The graph is walked only when a conflict
// turns up that no barrier explains, and no further back than is needed, and
// the result is kept.
//
//===----------------------------------------------------------------------===//

#ifndef FUSER_LIB_SIMULATOR_HAPPENSBEFORE_H
#define FUSER_LIB_SIMULATOR_HAPPENSBEFORE_H

#include "Program.h"

#include "llvm/ADT/DenseMap.h"

#include <array>
#include <deque>

namespace mlir::fuser::sim {

constexpr unsigned kNumScopes = 3;

/// Some lanes of one warp touching memory at one time.
struct Access {
  uint32_t block = 0;
  /// None in a record that is empty.
  LaneMask lanes = 0;
  uint32_t time = 0;
  uint32_t pc : Program::kAddressBits;
  uint32_t warp : 5;
  uint32_t isWrite : 1;
  uint32_t isAtomic : 1;
};

/// What was done before some point: the accesses of `lanes` stamped below
/// `time`, of their warp below `warpTime`, of their block below `blockTime`,
/// and all that the parents cover.
struct Release {
  uint32_t block = 0, warp = 0;
  LaneMask lanes = 0;
  uint32_t time = 0, warpTime = 0, blockTime = 0;
  llvm::SmallVector<const Release *, 2> parents;
};

using Releases = llvm::SmallVector<const Release *, 2>;

struct ThreadHistory {
  Releases acquired;
  /// For each scope: what relaxed reads have seen, which a fence will acquire,
  /// and what the last fence released, which relaxed writes will publish.
  std::array<const Release *, kNumScopes> observed{}, fenced{};
};

struct BlockHistory;

struct WarpHistory {
  BlockHistory *block = nullptr;
  uint32_t index = 0;
  /// The lanes that exist.
  LaneMask lanes = 0;
  /// The time of the last `bar.warp.sync` of them all.
  uint32_t syncTime = 0;
  Releases acquired;
  /// Empty until some thread synchronizes on its own.
  std::vector<ThreadHistory> threads;
};

struct BlockHistory {
  uint32_t id = 0, cluster = 0;
  uint32_t clock = 0, barrierTime = 0;
  Releases acquired;
  std::vector<WarpHistory> warps;
};

class HappensBefore {
public:
  /// The lanes of `earlier` whose access is not ordered before what a thread
  /// does now.
  LaneMask getUnordered(const Access &earlier, const WarpHistory &warp,
                        unsigned lane) {
    LaneMask lanes = getLocallyUnordered(earlier, warp, lane);
    return lanes ? searchReleases(earlier, lanes, warp, lane) : 0;
  }

  /// The same, going by program order and barriers alone.
  static LaneMask getLocallyUnordered(const Access &earlier,
                                      const WarpHistory &warp, unsigned lane) {
    if (earlier.block != warp.block->id)
      return earlier.lanes;
    if (earlier.time < warp.block->barrierTime)
      return 0;
    if (earlier.warp != warp.index)
      return earlier.lanes;
    return earlier.time < warp.syncTime ? 0 : earlier.lanes & ~laneBit(lane);
  }

  void barrier(BlockHistory &block);
  void syncWarp(WarpHistory &warp, LaneMask lanes);
  void fence(WarpHistory &warp, unsigned lane, MemoryOrder order);

  /// The two sides of an atomic access to `location`. An update, unlike a
  /// store, passes on what earlier writes to the location released.
  void readAtomic(WarpHistory &warp, unsigned lane, uint64_t location,
                  MemoryOrder order);
  void writeAtomic(WarpHistory &warp, unsigned lane, uint64_t location,
                   MemoryOrder order, bool isUpdate);

  /// The two sides of a cluster's barrier. `arrive` returns what the lanes
  /// contribute, joined with `others`.
  const Release *arrive(WarpHistory &warp, LaneMask lanes, bool releases,
                        const Release *others);
  void acquire(WarpHistory &warp, LaneMask lanes, const Release *release);

private:
  /// What a release and its nearest ancestors cover.
  struct Closure {
    /// For each thread, warp and block.
    llvm::DenseMap<uint64_t, uint32_t> times;
    size_t numReleases = 0;
    bool isWhole = false;
  };

  /// What a location has been given at one scope, and by which block or
  /// cluster.
  struct Published {
    const Release *release = nullptr;
    uint32_t owner = 0;
  };

  const Release *release(WarpHistory &warp, LaneMask lanes);
  const Release *join(const Release *a, const Release *b);
  void add(Releases &releases, const Release *release);
  const Closure &getClosure(const Release *release, size_t numReleases);
  LaneMask searchReleases(const Access &earlier, LaneMask lanes,
                          const WarpHistory &warp, unsigned lane);

  std::deque<Release> graph;
  llvm::DenseMap<uint64_t, std::array<Published, kNumScopes>> locations;
  llvm::DenseMap<const Release *, Closure> closures;
  size_t numClosureEntries = 0;
};

} // namespace mlir::fuser::sim

#endif // FUSER_LIB_SIMULATOR_HAPPENSBEFORE_H
