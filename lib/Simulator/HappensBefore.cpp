//===- HappensBefore.cpp - Which accesses are ordered ---------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "HappensBefore.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/Sequence.h"
#include "llvm/ADT/SetVector.h"

using namespace mlir::fuser::sim;

/// Threads keep a few releases apart rather than joining them, because then
/// all who acquired the same release share its closure.
static constexpr size_t kMaxSeparateReleases = 8;
/// Bounds the memory of the closures, at some 100 MB.
static constexpr size_t kMaxClosureEntries = 1 << 22;

/// A kernel may synchronize a million times, but an access is mostly explained
/// by one of the last few.
static constexpr size_t kFirstSearchDepth = 128;

/// Stand for a lane, and a warp, in the key for all of them.
static constexpr unsigned kEveryLane = kWarpSize, kEveryWarp = 32;

static uint64_t getKey(uint64_t block, unsigned warp, unsigned lane) {
  return block << 16 | warp << 8 | lane;
}

static ThreadHistory &getThread(WarpHistory &warp, unsigned lane) {
  warp.threads.resize(kWarpSize);
  return warp.threads[lane];
}

static uint32_t getOwner(const WarpHistory &warp, unsigned scope) {
  const uint32_t owners[kNumScopes] = {warp.block->id, warp.block->cluster, 0};
  return owners[scope];
}

/// The scopes that an operation takes part in: its own, and those inside it.
static auto getScopes(MemoryOrder order) {
  return llvm::seq_inclusive(0U, static_cast<unsigned>(order.scope));
}

const Release *HappensBefore::join(const Release *a, const Release *b) {
  if (!a || !b)
    return a ? a : b;
  if (a == b || llvm::is_contained(a->parents, b))
    return a;
  Release &joined = graph.emplace_back();
  joined.parents = {a, b};
  return &joined;
}

void HappensBefore::add(Releases &releases, const Release *release) {
  if (!release || llvm::is_contained(releases, release))
    return;
  if (releases.size() == kMaxSeparateReleases) {
    Release &joined = graph.emplace_back();
    joined.parents = std::move(releases);
    releases = {&joined};
  }
  releases.push_back(release);
}

const Release *HappensBefore::release(WarpHistory &warp, LaneMask lanes) {
  BlockHistory &block = *warp.block;
  Releases parents = block.acquired;
  parents.append(warp.acquired);
  if (!warp.threads.empty())
    for (unsigned lane : EachLane(lanes))
      parents.append(warp.threads[lane].acquired);
  return &graph.emplace_back(Release{block.id, warp.index, lanes, ++block.clock,
                                     warp.syncTime, block.barrierTime,
                                     std::move(parents)});
}

void HappensBefore::acquire(WarpHistory &warp, LaneMask lanes,
                            const Release *release) {
  if (!release)
    return;
  if (lanes == warp.lanes)
    return add(warp.acquired, release);
  for (unsigned lane : EachLane(lanes))
    add(getThread(warp, lane).acquired, release);
}

void HappensBefore::barrier(BlockHistory &block) {
  block.barrierTime = ++block.clock;
  auto share = [&](Releases &acquired) {
    for (const Release *release : acquired)
      add(block.acquired, release);
    acquired.clear();
  };
  for (WarpHistory &warp : block.warps) {
    share(warp.acquired);
    for (ThreadHistory &thread : warp.threads)
      share(thread.acquired);
  }
}

void HappensBefore::syncWarp(WarpHistory &warp, LaneMask lanes) {
  if (lanes != warp.lanes)
    return acquire(warp, lanes, release(warp, lanes));
  warp.syncTime = ++warp.block->clock;
  for (ThreadHistory &thread : warp.threads) {
    for (const Release *release : thread.acquired)
      add(warp.acquired, release);
    thread.acquired.clear();
  }
}

void HappensBefore::fence(WarpHistory &warp, unsigned lane, MemoryOrder order) {
  ThreadHistory &thread = getThread(warp, lane);
  if (order.acquires)
    for (unsigned scope : getScopes(order))
      add(thread.acquired, std::exchange(thread.observed[scope], nullptr));
  if (order.releases) {
    const Release *released = release(warp, laneBit(lane));
    for (unsigned scope : getScopes(order))
      thread.fenced[scope] = released;
  }
}

void HappensBefore::readAtomic(WarpHistory &warp, unsigned lane,
                               uint64_t location, MemoryOrder order) {
  auto found = locations.find(location);
  if (found == locations.end())
    return;
  ThreadHistory &thread = getThread(warp, lane);
  for (unsigned scope : getScopes(order)) {
    auto [release, owner] = found->second[scope];
    if (owner != getOwner(warp, scope))
      continue;
    if (order.acquires)
      add(thread.acquired, release);
    else
      thread.observed[scope] = join(release, thread.observed[scope]);
  }
}

void HappensBefore::writeAtomic(WarpHistory &warp, unsigned lane,
                                uint64_t location, MemoryOrder order,
                                bool isUpdate) {
  if (!isUpdate)
    locations.erase(location);
  const Release *own = order.releases ? release(warp, laneBit(lane)) : nullptr;
  if (!own && warp.threads.empty())
    return;
  for (unsigned scope : getScopes(order)) {
    const Release *given = own ? own : warp.threads[lane].fenced[scope];
    if (!given)
      continue;
    Published &published = locations[location][scope];
    uint32_t owner = getOwner(warp, scope);
    published = {published.owner == owner ? join(published.release, given)
                                          : given,
                 owner};
  }
}

const Release *HappensBefore::arrive(WarpHistory &warp, LaneMask lanes,
                                     bool releases, const Release *others) {
  if (releases)
    return join(others, release(warp, lanes));
  if (!warp.threads.empty())
    for (unsigned lane : EachLane(lanes))
      others = join(
          others,
          warp.threads[lane].fenced[static_cast<unsigned>(Scope::Cluster)]);
  return others;
}

const HappensBefore::Closure &HappensBefore::getClosure(const Release *release,
                                                        size_t numReleases) {
  if (numClosureEntries > kMaxClosureEntries) {
    closures.clear();
    numClosureEntries = 0;
  }
  Closure &closure = closures[release];
  if (closure.isWhole || closure.numReleases >= numReleases)
    return closure;

  auto cover = [&](uint64_t key, uint32_t time) {
    if (!time)
      return;
    auto [entry, isNew] = closure.times.try_emplace(key, time);
    entry->second = std::max(entry->second, time);
    numClosureEntries += isNew;
  };
  llvm::SetVector<const Release *> queue;
  queue.insert(release);
  size_t &done = closure.numReleases;
  for (done = 0; done < std::min(queue.size(), numReleases); ++done) {
    const Release &next = *queue[done];
    cover(getKey(next.block, kEveryWarp, kEveryLane), next.blockTime);
    cover(getKey(next.block, next.warp, kEveryLane),
          next.lanes == kAllLanes ? next.time : next.warpTime);
    if (next.lanes != kAllLanes)
      for (unsigned lane : EachLane(next.lanes))
        cover(getKey(next.block, next.warp, lane), next.time);
    queue.insert_range(next.parents);
  }
  closure.isWhole = done == queue.size();
  return closure;
}

LaneMask HappensBefore::searchReleases(const Access &earlier, LaneMask lanes,
                                       const WarpHistory &warp, unsigned lane) {
  size_t numReleases = kFirstSearchDepth;
  bool hasMore = true;
  auto search = [&](const Releases &acquired) {
    // The latest release usually covers the most.
    for (const Release *release : llvm::reverse(acquired)) {
      if (!lanes)
        return;
      const Closure &closure = getClosure(release, numReleases);
      hasMore |= !closure.isWhole;
      auto covers = [&](unsigned warp, unsigned lane) {
        return earlier.time <
               closure.times.lookup(getKey(earlier.block, warp, lane));
      };
      if (covers(kEveryWarp, kEveryLane) || covers(earlier.warp, kEveryLane))
        lanes = 0;
      for (unsigned other : EachLane(lanes))
        if (covers(earlier.warp, other))
          lanes &= ~laneBit(other);
    }
  };
  for (; lanes && std::exchange(hasMore, false); numReleases *= 8) {
    search(warp.block->acquired);
    search(warp.acquired);
    if (!warp.threads.empty())
      search(warp.threads[lane].acquired);
  }
  return lanes;
}
