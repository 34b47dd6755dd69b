//===- Selection.cpp - The first few elements of a long row ---------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Cut a row into groups of consecutive elements, and rank each group by its
// first element in the order. The row's first k elements lie in its first k
// groups. So the row is read once, at the speed of a plain reduction, to build
// a *tournament*: level 0 is the row, and each level above holds the smallest
// key of each group of the one below. The top level is the first that fits the
// registers of a block.
//
// One block then walks down. At each level it holds the children of the groups
// that it chose above, and chooses the first k of those by their digits. The
// amount of work depends on the sizes alone, and hardly on the values.
//
// The chosen entries are compacted with a prefix sum, so they stay in the order
// of their positions. That is what breaks ties.
//
//===----------------------------------------------------------------------===//

#include "Network.h"

namespace mlir::fuser {

/// Levels are padded to this many keys, so that they can be read as vectors.
constexpr int64_t kKeyLanes = 4;
/// With four 16-byte loads from each thread, 512 threads keep a
/// multiprocessor's share of the memory system busy.
constexpr int64_t kLoadsInFlight = 4;
constexpr int64_t kLoadBits = 128;
/// Three passes of 11 bits cover a 32-bit key.
constexpr int64_t kMaxBins = 2048;
constexpr int64_t kMaxBinsPerThread = 8;
/// Up to here one warp sorts sooner than a block, which needs barriers.
constexpr int64_t kMaxWarpSort = 128;

namespace {
/// The keys whose digits, down to bit `shift`, are those of `low`.
struct Bucket {
  Val low, shift;
  /// How many keys come before the bucket.
  Val before;
};

/// What a thread holds of one level.
struct Candidates {
  Vals keys, positions;
};

class Selection {
public:
  explicit Selection(const KeyedRow &row);
  Val run();

private:
  Val getSize(Val level) const;
  Buffer getLevel(Val level) const;
  void buildLevels();
  void buildLevel(Val level, Val begin, Val end, int64_t run,
                  function_ref<Val(Val)> readFirst);
  void descend();
  Candidates readCandidates(Val level, Val parents);
  Bucket findLastBucket(ArrayRef<Val> keys);
  Val compact(const Candidates &candidates, const Bucket &last);
  void sortChosen(Val chosen);

  const KeyedRow &row;
  DeviceBuilder &b;
  /// The entries that a block holds, that it chooses at most, and in a group.
  int64_t held, capacity, fanOut;
  int64_t bins;
  Val top;
  Buffer levels, histogram, chosenKeys, chosenPositions;
};
} // namespace

Selection::Selection(const KeyedRow &row)
    : row(row), b(row.b), held(row.threads * row.items),
      capacity(getSelectionCapacity(row.bound.value_or(1))),
      fanOut(std::min(held / capacity, kWarpSize * kKeyLanes)),
      bins(std::min(kMaxBins, row.threads * kMaxBinsPerThread)) {
  unsigned width = row.codec.getWidth();
  levels = row.blocks.getWorkspace(
      width, onHost(b, [&] {
        Val size = roundUp(divideUp(row.hostLength, fanOut), kKeyLanes) * 2;
        return choose(row.hostLength > held, size, kKeyLanes);
      }));
  histogram = Buffer::getShared(b, "histogram", 32, bins);
  chosenKeys = Buffer::getShared(b, "keys", width, capacity);
  chosenPositions =
      Buffer::getShared(b, "positions", row.length.getWidth(), capacity);
}

Val Selection::run() {
  top = row.length.like(0);
  b.whileDo(&top, [&] { return getSize(top) > held; }, [&] { top = top + 1; });
  buildLevels();

  Val last = b.boolean(true);
  if (row.blocks.member.bound > 1) {
    Val one = onHost(b, [&] { return row.hostLength.like(1); });
    last = arriveLast(b, row.blocks.getTickets(one), row.blocks.member.extent);
  }
  b.ifThen(last, [&] { descend(); });
  return last;
}

Val Selection::getSize(Val level) const {
  return ((row.length - 1) >> (level * llvm::Log2_64(fanOut))) + 1;
}

/// As in a heap, a level starts at an offset equal to its size.
Buffer Selection::getLevel(Val level) const {
  return levels + roundUp(getSize(level), kKeyLanes);
}

/// Each block builds whole subtrees, so it needs no other block's keys.
void Selection::buildLevels() {
  auto [first, last] = row.getShare(getSize(top));
  auto getRange = [&, first = first, last = last](Val level) {
    Val shift = (top - level) * llvm::Log2_64(fanOut);
    return std::pair(first << shift, umin(last << shift, getSize(level)));
  };

  b.ifThen((top != 0) & (first < last), [&, first = first] {
    Val one = first.like(1);
    auto [begin, end] = getRange(one);
    int64_t run = std::clamp<int64_t>(
        std::max(kLoadBits / std::max(row.codec.getBits(), 8U), row.lanes),
        kKeyLanes, fanOut);
    Val limit = umin(end * fanOut, row.length);
    buildLevel(one, begin, end, run, [&](Val position) {
      return row.codec.encodeFirst(row.read(position, run, limit));
    });

    b.forRange(one, top, 1, [&](Val below) {
      auto [begin, end] = getRange(below + 1);
      Val limit = umin(end * fanOut, roundUp(getSize(below), kKeyLanes));
      Buffer keys = getLevel(below);
      buildLevel(below + 1, begin, end, kKeyLanes, [&](Val position) {
        Vals some = keys.load(umin(position, limit - kKeyLanes), kKeyLanes);
        return umin(umin(some[0], some[1]), umin(some[2], some[3]));
      });
    });
  });
}

/// Writes the entries from `begin` to `end`. `readFirst` gives the smallest key
/// of `run` entries of the level below, and past the end repeats the last
/// group's.
void Selection::buildLevel(Val level, Val begin, Val end, int64_t run,
                           function_ref<Val(Val)> readFirst) {
  Buffer keys = getLevel(level);
  int64_t groupLanes = fanOut / run, groups = row.threads / groupLanes;
  b.forRange(begin, end, groups * kLoadsInFlight, [&](Val start) {
    Vals firsts;
    for (int64_t i = 0; i < kLoadsInFlight; ++i)
      firsts.push_back(
          readFirst((start + i * groups) * fanOut + row.thread * run));
    for (int64_t distance = 1; distance < groupLanes; distance *= 2)
      for (Val &key : firsts)
        key = umin(key, b.shuffle(key, gpu::ShuffleMode::XOR, b.i32(distance)));
    for (int64_t i = 0; i < kLoadsInFlight; ++i) {
      Val group = start + i * groups + row.thread / groupLanes;
      b.ifThen((row.thread % groupLanes == 0) & (group < end),
               [&] { keys.store(group, firsts[i]); });
    }
  });
  Val padding = end + row.thread;
  b.ifThen((end == getSize(level)) & (padding < roundUp(end, kKeyLanes)),
           [&] { keys.store(padding, row.codec.getLast(b)); });
  row.sync();
}

void Selection::descend() {
  int64_t own = bins / row.threads;
  histogram.store(row.thread * own, Vals(own, b.i32(0)));
  row.sync();

  Val level = top + 1, chosen = b.i32(0);
  b.doWhile({&level, &chosen}, [&] {
    level = level - 1;
    // Only the last chosen group can be short, so the real candidates come
    // first. The rest get the last key, and lose every tie.
    Val size = getSize(level);
    Val real = b.ifElse(
        level == top, [&] { return Vals{size.resize(32)}; },
        [&] {
          Val tail = size - chosenPositions.load(chosen - 1) * fanOut;
          return Vals{(chosen - 1) * fanOut + umin(tail, fanOut).resize(32)};
        })[0];
    Candidates candidates = readCandidates(level, chosen);
    for (auto [i, key] : llvm::enumerate(candidates.keys))
      key = choose(row.thread * row.items + int64_t(i) < real, key,
                   row.codec.getLast(b));
    chosen = umin(compact(candidates, findLastBucket(candidates.keys)), real);
    return level != 0;
  });
  sortChosen(chosen);
}

/// The whole of the top level, or the children of the `parents` chosen groups.
Candidates Selection::readCandidates(Val level, Val parents) {
  int64_t run = std::min(row.items, fanOut);
  Vals starts;
  for (int64_t item = 0; item < row.items; item += run)
    starts.push_back((row.thread * row.items + item).resize(level.getWidth()));
  auto findChildren = [&] {
    return llvm::map_to_vector(starts, [&](Val slot) {
      Val parent = umin(slot.resize(32) / fanOut, parents - 1);
      return chosenPositions.load(parent) * fanOut + slot % fanOut;
    });
  };
  starts = b.ifElse(level != top, findChildren, starts);

  auto readRow = [&] {
    Vals values;
    for (Val start : starts)
      values.append(row.read(start, run, row.length));
    return llvm::map_to_vector(
        values, [&](Val value) { return row.codec.encode(value); });
  };
  auto readLevel = [&] {
    Buffer entries = getLevel(level);
    Val last = roundUp(getSize(level), kKeyLanes) - kKeyLanes;
    Vals keys;
    for (Val start : starts)
      for (int64_t i = 0; i < run; i += kKeyLanes)
        keys.append(entries.load(umin(start + i, last), kKeyLanes));
    return keys;
  };
  Candidates candidates{b.ifElse(level == 0, readRow, readLevel), {}};
  for (Val start : starts)
    for (int64_t i = 0; i < run; ++i)
      candidates.positions.push_back(start + i);
  return candidates;
}

/// Narrows the bucket of the last wanted key, a digit at a time, until all of
/// it can be chosen or its keys are equal.
Bucket Selection::findLastBucket(ArrayRef<Val> keys) {
  int64_t own = bins / row.threads, digitBits = llvm::Log2_64(bins);
  Buffer found = Buffer::getShared(b, "bucket", 32, 4);
  Val zero = b.i32(0);
  Bucket bucket{keys.front().like(0), b.i32(row.codec.getBits()), zero};
  b.doWhile({&bucket.low, &bucket.shift, &bucket.before}, [&] {
    bucket.shift = umax(bucket.shift, digitBits) - digitBits;
    // A key below the bucket wraps around, to a digit above any inside it.
    for (Val key : keys) {
      Val digit = (key - bucket.low) >> bucket.shift;
      b.ifThen(digit < bins, [&] { histogram.increment(digit.resize(32)); });
    }
    row.sync();

    Vals counts = histogram.load(row.thread * own, own);
    histogram.store(row.thread * own, Vals(own, zero));
    Val sum = zero;
    for (Val count : counts)
      sum = sum + count;
    Val before = bucket.before + sumThreads(row, sum).before;
    Val wanted = row.count.resize(32);
    b.ifThen((before < wanted) & (wanted <= before + sum), [&] {
      Val digit = row.thread * own, through = before + counts.front();
      for (Val count : llvm::drop_begin(counts)) {
        Val further = through < wanted;
        digit = digit + further;
        before = choose(further, through, before);
        through = choose(further, through + count, through);
      }
      found.store(zero, {digit, before, through, zero});
    });
    row.sync();

    Vals result = found.load(zero, 4);
    bucket.low =
        bucket.low + (result[0].resize(bucket.low.getWidth()) << bucket.shift);
    bucket.before = result[1];
    return (bucket.shift != 0) & (result[2] > capacity);
  });
  return bucket;
}

/// Chooses the keys before the bucket, and the first of those in it for as long
/// as there is room. Returns their number.
Val Selection::compact(const Candidates &candidates, const Bucket &last) {
  // One sum counts both kinds, in the halves of a word.
  constexpr int64_t kHalf = 1 << 16;
  Vals weights;
  Val sum = b.i32(0);
  for (Val key : candidates.keys) {
    Val inside = ((key - last.low) >> last.shift) == 0;
    weights.push_back(
        choose(key < last.low, b.i32(1), choose(inside, b.i32(kHalf), 0)));
    sum = sum + weights.back();
  }
  Prefix<Val> prefix = sumThreads(row, sum);
  Val room = b.i32(capacity) - last.before;
  auto countChosen = [&](Val counts) {
    return counts % kHalf + umin(counts / kHalf, room);
  };

  b.ifThen(sum != 0, [&] {
    Val counts = prefix.before, slot = countChosen(counts);
    for (size_t i = 0; i < weights.size(); ++i) {
      counts = counts + weights[i];
      Val next = countChosen(counts);
      b.ifThen(next != slot, [&] {
        chosenKeys.store(slot, candidates.keys[i]);
        chosenPositions.store(slot, candidates.positions[i]);
      });
      slot = next;
    }
  });
  row.sync();
  return countChosen(prefix.total);
}

void Selection::sortChosen(Val chosen) {
  int64_t threads =
      capacity <= kMaxWarpSort ? kWarpSize : std::min(row.threads, capacity);
  int64_t each = capacity / threads;
  Buffer order = Buffer::getShared(b, "order", 32, capacity);

  // With barriers in the network, spare threads sort a copy.
  Val sorts = row.thread < threads;
  b.ifThen(threads > kWarpSize ? b.boolean(true) : sorts, [&] {
    auto lookUp = [&](Val slot) { return chosenKeys.load(slot); };
    Ranked own;
    for (int64_t i = 0; i < each; ++i) {
      own.indices.push_back(row.thread % threads + i * threads);
      own.keys.push_back(lookUp(umin(own.indices.back(), chosen - 1)));
    }
    Vals slots = sortKeys(row, {own, chosen, lookUp}, threads).indices;
    b.ifThen(sorts, [&] { order.store(row.thread * each, slots); });
  });
  row.sync();
  b.forRange(row.thread, row.count.resize(32), row.threads, [&](Val rank) {
    Val slot = order.load(rank);
    row.write(rank, chosenPositions.load(slot), chosenKeys.load(slot));
  });
}

Val sortBySelection(const KeyedRow &row) { return Selection(row).run(); }

} // namespace mlir::fuser
