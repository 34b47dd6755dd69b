//===- RadixSort.cpp - Sorts a row of any length --------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A stable counting sort by each byte of the key, the lowest first, between two
// copies of the row in a workspace. Each block owns a stretch of the row. In
// one pass it counts the digits of its stretch, learns from all the blocks'
// counts where its share of each digit starts, and then moves its elements
// there a tile at a time. A tile is first ordered in shared memory, so that the
// stores are runs of consecutive addresses. Wide integers are mostly indices,
// so their leading bytes get no pass where all keys of the row agree in them.
//
//===----------------------------------------------------------------------===//

#include "Row.h"

#include <numeric>

namespace mlir::fuser {

constexpr int64_t kDigitBits = 8;
static_assert(kRadixDigits == 1 << kDigitBits);

namespace {
/// Keys, and the positions in the row that they came from.
struct Pairs {
  Buffer keys, positions;

  Pairs operator+(Val offset) const {
    return {keys + offset, positions + offset};
  }
};

/// Each of the first `kRadixDigits` threads keeps the books of one digit.
class RadixSort {
public:
  explicit RadixSort(const KeyedRow &row);
  void run();

private:
  Val getDigit(Val key) const;
  Val forOwnDigit(function_ref<Val()> body) const;
  Vals getTileIndices(Val tile) const;
  Vals loadTiles(const Buffer &copy, ArrayRef<Val> indices, Val padding) const;
  void prefetchTile(const Buffer &copy, Val tile, unsigned width) const;
  Vals readKeys(ArrayRef<Val> indices);
  Vals readTile(Val tile);
  Val findLastPass();
  Val countDigits();
  Val findStart(Val count);
  Vals rankInWarp(ArrayRef<Val> keys);
  void moveTile(Val tile, Val &start, Vals &keys);

  const KeyedRow &row;
  DeviceBuilder &b;
  int64_t warps, tileSize, passes;
  Val lane, warp, begin, end, pass, last;
  Pairs copies, from, to, staged;
  Buffer counters, offsets;
  std::optional<GridBarrier> barrier;
};
} // namespace

RadixSort::RadixSort(const KeyedRow &row)
    : row(row), b(row.b), warps(row.threads / kWarpSize),
      tileSize(row.threads * row.items),
      passes(llvm::divideCeilSigned(row.codec.getBits(), kDigitBits)),
      lane(row.thread % kWarpSize), warp(row.thread / kWarpSize) {
  auto [first, stop] = row.getShare(divideUp(row.length, kWarpSize));
  begin = first * kWarpSize;
  end = umin(stop * kWarpSize, row.length);

  // The first pass reads the source and the last writes the result.
  Val size = onHost(b, [&] {
    return umax(row.hostLength * std::min<int64_t>(passes - 1, 2), 1);
  });
  unsigned keyWidth = row.codec.getWidth(), width = row.length.getWidth();
  copies = {row.blocks.getWorkspace(keyWidth, size),
            row.blocks.getWorkspace(width, size)};
  staged = {Buffer::getShared(b, "keys", keyWidth, tileSize),
            Buffer::getShared(b, "positions", width, tileSize)};
  counters = Buffer::getShared(b, "counters", 32, warps * kRadixDigits);
  offsets = Buffer::getShared(b, "offsets", width, kRadixDigits);
  if (row.blocks.member.bound > 1)
    barrier.emplace(b, row.blocks);
}

void RadixSort::run() {
  last = row.codec.isWideInteger() ? findLastPass() : b.i32(passes - 1);
  b.forRange(b.i32(0), last + 1, 1, [&](Val index) {
    pass = index;
    Val length = row.length.resize(64);
    from = copies + ((pass + 1) % 2) * length;
    to = copies + (pass % 2) * length;

    Val count = countDigits();
    Vals keys = readTile(begin);
    Val start = findStart(count);
    b.forRange(begin, end, tileSize, {keys, {&start}},
               [&](Val tile) { moveTile(tile, start, keys); });
    if (!barrier)
      return b.syncBlock();
    b.ifThen(row.repeated ? b.boolean(true) : pass != last,
             [&] { barrier->sync(b.i32(1)); });
  });
}

Val RadixSort::getDigit(Val key) const {
  return (key >> (pass * kDigitBits)).resize(32) % kRadixDigits;
}

/// The value of `body` in the threads that have a digit, and zero in the rest.
Val RadixSort::forOwnDigit(function_ref<Val()> body) const {
  Val zero;
  auto own = [&] { return Vals{zero = body()}; };
  return b.ifElse(row.thread < kRadixDigits, own,
                  [&] { return Vals{zero.like(0)}; })[0];
}

/// A warp has consecutive elements, and its lanes take them in turn.
Vals RadixSort::getTileIndices(Val tile) const {
  Val first = tile + warp * (kWarpSize * row.items) + lane;
  return llvm::map_to_vector(llvm::seq(row.items), [&](int64_t item) {
    return first + item * kWarpSize;
  });
}

/// Constant distances from one address take fewer registers than clamped
/// indices.
Vals RadixSort::loadTiles(const Buffer &copy, ArrayRef<Val> indices,
                          Val padding) const {
  Buffer own = copy + indices.front();
  return llvm::map_to_vector(
      llvm::seq<int64_t>(indices.size()), [&](int64_t i) {
        int64_t distance = i / row.items * tileSize + i % row.items * kWarpSize;
        auto load = [&] { return Vals{own.load(b.i32(distance))}; };
        return b.ifElse(indices[i] < end, load, padding)[0];
      });
}

/// A block is alone on its SM, so nothing else hides the latency of its loads.
void RadixSort::prefetchTile(const Buffer &copy, Val tile,
                             unsigned width) const {
  constexpr int64_t kLineBits = 1024;
  int64_t perLine = kLineBits / width;
  for (int64_t first = 0; first < tileSize; first += row.threads * perLine) {
    Val place = row.thread * perLine + first;
    b.ifThen((pass != 0) & (place < tileSize) & (tile + place < end),
             [&] { copy.prefetch(tile + place); });
  }
}

/// Padding gets the last key, and so ends up behind the tile's elements.
Vals RadixSort::readKeys(ArrayRef<Val> indices) {
  Val padding = row.codec.getLast(b);
  return b.ifElse(
      pass == 0,
      [&] {
        Vals values = llvm::map_to_vector(indices, [&](Val index) {
          return row.readOne(umin(index, end - 1));
        });
        for (auto [value, index] : llvm::zip_equal(values, indices))
          value = choose(index < end, row.codec.encode(value), padding);
        return values;
      },
      [&] { return loadTiles(from.keys, indices, padding); });
}

/// The keys of a tile, which may lie past the end of the stretch.
Vals RadixSort::readTile(Val tile) {
  return b.ifElse(
      tile < end, [&] { return readKeys(getTileIndices(tile)); },
      Vals(row.items, row.codec.getLast(b)));
}

/// The highest byte in which any two keys of the row differ, or else 0.
Val RadixSort::findLastPass() {
  pass = b.i32(0);
  b.ifThen(row.thread < passes, [&] { counters.store(row.thread, b.i32(0)); });
  b.syncBlock();
  Val differences = row.codec.getLast(b).like(0);
  b.forRange(begin, end, tileSize, &differences, [&](Val tile) {
    Val first = row.codec.encode(row.readOne(tile.like(0)));
    Vals indices = getTileIndices(tile);
    for (auto [index, key] : llvm::zip_equal(indices, readKeys(indices)))
      differences = differences | choose(index < end, key ^ first, 0);
  });
  Val own = b.i32(0);
  for (int64_t byte : llvm::seq<int64_t>(1, passes))
    own = choose((differences >> (byte * kDigitBits)) != 0, b.i32(byte), own);
  counters.increment(own);

  auto getHighestCounted = [&] {
    b.syncBlock();
    Val highest = b.i32(0);
    for (int64_t byte : llvm::seq<int64_t>(1, passes))
      highest = choose(counters.load(b.i32(byte)) != 0, b.i32(byte), highest);
    b.syncBlock();
    return highest;
  };
  Val highest = getHighestCounted();
  if (!barrier)
    return highest;
  const Coordinate &block = row.blocks.member;
  Buffer all = row.blocks.getWorkspace(32, row.blocks.hostMembers);
  b.ifThen(row.thread == 0, [&] { all.store(block.index, highest); });
  barrier->sync(b.i32(2));
  b.forRange(row.thread, block.extent, row.threads,
             [&](Val other) { counters.increment(all.load(other)); });
  return getHighestCounted();
}

/// How many of this block's keys have this thread's digit.
Val RadixSort::countDigits() {
  // A stretch may hold more equal digits than a 32-bit counter can count.
  constexpr int64_t kMaxBatch = int64_t(1) << 30;
  Val total = row.length.like(0);
  b.forRange(begin, end, kMaxBatch, &total, [&](Val batch) {
    b.ifThen(row.thread < kRadixDigits,
             [&] { counters.store(row.thread, b.i32(0)); });
    b.syncBlock();
    // With no ranks to hold, there is room for the keys of two tiles.
    b.forRange(batch, umin(batch + kMaxBatch, end), 2 * tileSize,
               [&](Val tile) {
                 Vals indices = getTileIndices(tile);
                 indices.append(getTileIndices(tile + tileSize));
                 for (int64_t ahead : {2, 3})
                   prefetchTile(from.keys, tile + ahead * tileSize,
                                row.codec.getWidth());
                 Vals keys = readKeys(indices);
                 for (size_t i = 0; i < keys.size(); ++i)
                   b.ifThen(indices[i] < end,
                            [&] { counters.increment(getDigit(keys[i])); });
               });
    b.syncBlock();
    total = total + forOwnDigit([&] { return counters.load(row.thread); });
  });
  return total;
}

/// The rank of this block's first key with this thread's digit.
Val RadixSort::findStart(Val count) {
  if (!barrier)
    return sumThreads(row, count).before;

  const Coordinate &block = row.blocks.member;
  Buffer counts = row.blocks.getWorkspace(
      count.getWidth(),
      onHost(b, [&] { return row.blocks.hostMembers * kRadixDigits; }));
  Val ownsDigit = row.thread < kRadixDigits;
  b.ifThen(ownsDigit, [&] {
    counts.store(block.index * kRadixDigits + row.thread, count);
  });
  barrier->sync(b.i32(0));

  constexpr int64_t kMaxLoadsInFlight = 24;
  int64_t batch = std::min(block.bound, kMaxLoadsInFlight);
  Val total = count.like(0), earlier = total;
  b.forRange(b.i32(0), choose(ownsDigit, block.extent, 0), batch,
             {&total, &earlier}, [&](Val first) {
               for (int64_t i = 0; i < batch; ++i) {
                 Val other = first + i;
                 Val theirs = counts.load(
                     umin(other, block.extent - 1) * kRadixDigits + row.thread);
                 total = total + choose(other < block.extent, theirs, 0);
                 earlier = earlier + choose(other < block.index, theirs, 0);
               }
             });
  return sumThreads(row, total).before + earlier;
}

/// For each key, how many earlier keys of the warp have its digit. Leaves the
/// warp's count of each digit in its counters.
Vals RadixSort::rankInWarp(ArrayRef<Val> keys) {
  constexpr int64_t kEach = kRadixDigits / kWarpSize;
  Buffer own = counters + warp * kRadixDigits;
  own.store(lane * kEach, Vals(kEach, b.i32(0)));
  b.syncWarp();

  Val lowerLanes = (b.i32(1) << lane) - 1;
  Vals ranks;
  for (Val key : keys) {
    // A ballot for each bit is quicker than `match.any`, whose time grows with
    // the number of different values.
    Val digit = getDigit(key), peers = b.i32(-1);
    for (int64_t bit = 0; bit < kDigitBits; ++bit) {
      Val set = (digit & (1 << bit)) != 0;
      Val votes = b.ballot(set);
      peers = peers & choose(set, votes, ~votes);
    }
    Val seen = own.load(digit), place = b.countOnes(peers & lowerLanes);
    b.syncWarp();
    b.ifThen(place == 0, [&] { own.store(digit, seen + b.countOnes(peers)); });
    b.syncWarp();
    ranks.push_back(seen + place);
  }
  return ranks;
}

/// Moves one tile, advances `start` past the keys with this thread's digit, and
/// replaces `keys` with those of the next tile.
void RadixSort::moveTile(Val tile, Val &start, Vals &keys) {
  Vals indices = getTileIndices(tile);
  prefetchTile(from.positions, tile, row.length.getWidth());
  prefetchTile(from.keys, tile + tileSize, row.codec.getWidth());
  Vals ranks = rankInWarp(keys);
  auto readPositions = [&] { return loadTiles(from.positions, indices, end); };
  Vals positions = b.ifElse(pass != 0, readPositions, indices);
  b.syncBlock();

  // The counters become the places in the tile where each warp's keys start.
  auto getCounter = [&](int64_t warp) {
    return row.thread + warp * kRadixDigits;
  };
  Val count = forOwnDigit([&] {
    Val sum = b.i32(0);
    for (int64_t i = 0; i < warps; ++i)
      sum = sum + counters.load(getCounter(i));
    return sum;
  });
  Val before = sumThreads(row, count).before;
  b.ifThen(row.thread < kRadixDigits, [&] {
    offsets.store(row.thread, start - before);
    Vals counts = llvm::map_to_vector(llvm::seq(warps), [&](int64_t i) {
      return counters.load(getCounter(i));
    });
    Val place = before;
    for (int64_t i = 0; i < warps; ++i) {
      counters.store(getCounter(i), place);
      place = place + counts[i];
    }
  });
  start = start + count;
  b.syncBlock();

  for (auto [key, position, rank] : llvm::zip_equal(keys, positions, ranks)) {
    Val place = counters.load(warp * kRadixDigits + getDigit(key)) + rank;
    staged.keys.store(place, key);
    staged.positions.store(place, position);
  }
  // The next keys arrive while these are written.
  keys = readTile(tile + tileSize);
  b.syncBlock();

  auto forEachStaged = [&](function_ref<void(Val, Val, Val)> body) -> Vals {
    Val size = umin(end - tile, tileSize).resize(32);
    // The loads of a batch are in flight together.
    int64_t batch = std::gcd<int64_t>(row.items, 4);
    b.forRange(row.thread, size, row.threads * batch, [&](Val first) {
      SmallVector<std::array<Val, 3>> elements;
      for (int64_t i = 0; i < batch; ++i) {
        Val place = first + i * row.threads, key = staged.keys.load(place);
        elements.push_back({offsets.load(getDigit(key)) + place,
                            staged.positions.load(place), key});
      }
      for (int64_t i = 0; i < batch; ++i)
        b.ifThen(first + i * row.threads < size,
                 [&] { std::apply(body, elements[i]); });
    });
    return {};
  };
  auto writeResult = [&](Val rank, Val position, Val key) {
    b.ifThen(rank < row.count, [&] { row.write(rank, position, key); });
  };
  auto writeCopy = [&](Val rank, Val position, Val key) {
    to.keys.store(rank, key);
    to.positions.store(rank, position);
  };
  b.ifElse(
      pass == last, [&] { return forEachStaged(writeResult); },
      [&] { return forEachStaged(writeCopy); });
}

void sortByRadix(const KeyedRow &row) { RadixSort(row).run(); }

} // namespace mlir::fuser
