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
/// Keys, and the positions in the row that they came from. Where the two are
/// equally wide they alternate in memory, which makes each run of stores twice
/// as long.
class Pairs {
public:
  using Allocate = function_ref<Buffer(StringRef, unsigned, int64_t)>;

  Pairs() = default;
  /// `allocate` takes a name, a width, and the integers for each pair.
  Pairs(unsigned keyWidth, unsigned positionWidth, Allocate allocate)
      : step(keyWidth == positionWidth ? 2 : 1),
        keys(allocate("keys", keyWidth, step)),
        positions(step == 2 ? keys : allocate("positions", positionWidth, 1)) {}

  Pairs operator+(Val offset) const {
    Pairs rest = *this;
    rest.keys = keys + offset * step;
    rest.positions = positions + offset * step;
    return rest;
  }
  Val loadKey(Val index) const { return keys.load(index * step); }
  Vals load(Val index) const {
    return step == 2 ? keys.load(index * step, 2)
                     : Vals{keys.load(index), positions.load(index)};
  }
  void store(Val index, Val key, Val position) const {
    if (step == 2)
      return keys.store(index * step, {key, position});
    keys.store(index, key);
    positions.store(index, position);
  }
  void prefetch(Val index) const {
    keys.prefetch(index * step);
    if (step == 1)
      positions.prefetch(index);
  }

private:
  int64_t step = 1;
  Buffer keys, positions;
};

/// Each of the first `kRadixDigits` threads keeps the books of one digit.
class RadixSort {
public:
  explicit RadixSort(const KeyedRow &row);
  void run();

private:
  void runPass(Val index);
  Val getDigit(Val key) const;
  Val forOwnDigit(function_ref<Val()> body) const;
  Vals getTileIndices(Val tile, int64_t items) const;
  Vals readSource(ArrayRef<Val> indices) const;
  Vals readKeys(ArrayRef<Val> indices) const;
  Vals readTile(Val tile) const;
  Val countDigits();
  void noteDifferences(Val differences);
  Val findStart(Val count);
  Vals rankInWarp(ArrayRef<Val> keys);
  void moveTile(Val tile, Val &start, Vals &held);

  const KeyedRow &row;
  DeviceBuilder &b;
  int64_t warps, tileSize, passes;
  Val lane, warp, begin, end, pass, last;
  Pairs copies, from, to, staged;
  Buffer counters, offsets;
  /// For wide integers, the highest byte in which two keys differ.
  std::optional<Buffer> highestByte;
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
  int64_t count = std::min<int64_t>(passes - 1, 2);
  unsigned keyWidth = row.codec.getWidth(), width = row.length.getWidth();
  copies = {keyWidth, width, [&](StringRef, unsigned bits, int64_t each) {
              return row.blocks.getWorkspace(
                  bits, onHost(b, [&] {
                    return umax(row.hostLength * (count * each), 1);
                  }));
            }};
  staged = {keyWidth, width, [&](StringRef name, unsigned bits, int64_t each) {
              return Buffer::getShared(b, name, bits, tileSize * each);
            }};
  counters = Buffer::getShared(b, "counters", 32, warps * kRadixDigits);
  offsets = Buffer::getShared(b, "offsets", width, kRadixDigits);
  if (row.codec.isWideInteger())
    highestByte = Buffer::getShared(b, "highest", 32, 1);
  if (row.blocks.member.bound > 1)
    barrier.emplace(b, row.blocks);
}

void RadixSort::run() {
  if (highestByte)
    b.ifThen(row.thread == 0, [&] { highestByte->store(b.i32(0), b.i32(0)); });
  last = b.i32(passes - 1);
  b.forRange(b.i32(0), passes, 1, &last, [&](Val index) {
    last = b.ifElse(
        index <= last,
        [&] {
          runPass(index);
          return Vals{last};
        },
        Vals{last})[0];
  });
}

void RadixSort::runPass(Val index) {
  pass = index;
  Val length = row.length.resize(64);
  from = copies + ((pass + 1) % 2) * length;
  to = copies + (pass % 2) * length;

  Val count = countDigits();
  Vals held = readTile(begin);
  Val start = findStart(count);
  if (highestByte)
    last = highestByte->load(b.i32(0));
  b.forRange(begin, end, tileSize, {held, {&start}},
             [&](Val tile) { moveTile(tile, start, held); });
  if (!barrier)
    return b.syncBlock();
  b.ifThen(row.repeated ? b.boolean(true) : pass != last,
           [&] { barrier->sync(b.i32(1)); });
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
Vals RadixSort::getTileIndices(Val tile, int64_t items) const {
  Val first = tile + warp * (kWarpSize * items) + lane;
  return llvm::map_to_vector(
      llvm::seq(items), [&](int64_t item) { return first + item * kWarpSize; });
}

/// Padding gets the last key, and so ends up behind the tile's elements.
Vals RadixSort::readSource(ArrayRef<Val> indices) const {
  Vals keys = llvm::map_to_vector(
      indices, [&](Val index) { return row.readOne(umin(index, end - 1)); });
  for (auto [key, index] : llvm::zip_equal(keys, indices))
    key = choose(index < end, row.codec.encode(key), row.codec.getLast(b));
  return keys;
}

/// Constant distances from one address take fewer registers than clamped
/// indices.
Vals RadixSort::readKeys(ArrayRef<Val> indices) const {
  auto readCopy = [&] {
    Pairs own = from + indices.front().resize(64);
    Vals keys;
    for (auto [item, index] : llvm::enumerate(indices)) {
      Val distance = b.i32(int64_t(item) * kWarpSize);
      auto load = [&] { return Vals{own.loadKey(distance)}; };
      keys.append(b.ifElse(index < end, load, row.codec.getLast(b)));
    }
    return keys;
  };
  return b.ifElse(pass == 0, [&] { return readSource(indices); }, readCopy);
}

/// A thread's keys and then their positions, of a tile that may lie past the
/// end of the stretch.
Vals RadixSort::readTile(Val tile) const {
  Vals indices = getTileIndices(tile, row.items);
  auto readFirst = [&] {
    Vals held = readSource(indices);
    held.append(indices);
    return held;
  };
  auto readCopy = [&] {
    Pairs own = from + indices.front().resize(64);
    Vals keys, positions;
    for (auto [item, index] : llvm::enumerate(indices)) {
      Val distance = b.i32(int64_t(item) * kWarpSize);
      Vals pair = b.ifElse(index < end, [&] { return own.load(distance); },
                           {row.codec.getLast(b), end.like(0)});
      keys.push_back(pair[0]);
      positions.push_back(pair[1]);
    }
    keys.append(positions);
    return keys;
  };
  return b.ifElse((pass == 0) & (tile < end), readFirst, readCopy);
}

/// How many of this block's keys have this thread's digit.
Val RadixSort::countDigits() {
  // A stretch may hold more equal digits than a 32-bit counter can count.
  constexpr int64_t kMaxBatch = int64_t(1) << 30;
  // With no ranks or positions to hold, there is room for more keys.
  int64_t items = 2 * row.items, step = items * row.threads;
  Val total = row.length.like(0), differences = row.codec.getLast(b).like(0);
  b.forRange(begin, end, kMaxBatch, {&total, &differences}, [&](Val batch) {
    b.ifThen(row.thread < kRadixDigits,
             [&] { counters.store(row.thread, b.i32(0)); });
    b.syncBlock();
    Val steps = divideUp(umin(end - batch, kMaxBatch), step);
    Val any = highestByte ? row.codec.encode(row.readOne(end.like(0))) : Val();
    // Going backwards leaves in L2 what is moved first.
    b.forRange(end.like(0), steps, 1, &differences, [&](Val done) {
      Vals indices = getTileIndices(batch + (steps - 1 - done) * step, items);
      for (auto [index, key] : llvm::zip_equal(indices, readKeys(indices))) {
        b.ifThen(index < end,
                 [&, key = key] { counters.increment(getDigit(key)); });
        if (highestByte)
          differences = differences | choose(index < end, key ^ any, 0);
      }
    });
    if (highestByte)
      noteDifferences(differences);
    b.syncBlock();
    total = total + forOwnDigit([&] { return counters.load(row.thread); });
  });
  return total;
}

void RadixSort::noteDifferences(Val differences) {
  Val own = b.i32(0);
  for (int64_t byte : llvm::seq<int64_t>(1, passes))
    own = choose((differences >> (byte * kDigitBits)) != 0, b.i32(byte), own);
  b.ifThen(pass == 0, [&] { highestByte->raiseTo(b.i32(0), own); });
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
  Buffer bytes;
  if (highestByte) {
    bytes = row.blocks.getWorkspace(32, row.blocks.hostMembers);
    b.ifThen(row.thread == 0,
             [&] { bytes.store(block.index, highestByte->load(b.i32(0))); });
  }
  barrier->sync(b.i32(0));
  if (highestByte)
    b.forRange(row.thread, block.extent, row.threads, [&](Val other) {
      highestByte->raiseTo(b.i32(0), bytes.load(other));
    });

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
    Val digit = getDigit(key), peers = b.findPeers(digit, kDigitBits);
    Val rank = own.load(digit) + b.countOnes(peers & lowerLanes);
    b.syncWarp();
    b.ifThen((peers >> lane) == 1, [&] { own.store(digit, rank + 1); });
    b.syncWarp();
    ranks.push_back(rank);
  }
  return ranks;
}

/// Moves one tile, advances `start` past the keys with this thread's digit, and
/// replaces `held` with the next tile's.
void RadixSort::moveTile(Val tile, Val &start, Vals &held) {
  // A block is alone on its SM, so nothing else hides the latency of its loads.
  constexpr int64_t kPairsInLine = 16;
  for (int64_t first = 0; first < row.items; first += kPairsInLine) {
    Val place = row.thread * kPairsInLine + first * row.threads;
    Val ahead = tile + tileSize + place;
    b.ifThen((pass != 0) & (place < tileSize) & (ahead < end),
             [&] { from.prefetch(ahead.resize(64)); });
  }
  ArrayRef<Val> keys = ArrayRef(held).take_front(row.items);
  ArrayRef<Val> positions = ArrayRef(held).take_back(row.items);
  Vals ranks = rankInWarp(keys);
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
    staged.store(place, key, position);
  }
  // The next keys arrive while these are written.
  held = readTile(tile + tileSize);
  b.syncBlock();

  auto forEachStaged = [&](function_ref<void(Val, Val, Val)> body) -> Vals {
    Val size = umin(end - tile, tileSize).resize(32);
    // The loads of a batch are in flight together.
    int64_t batch = std::gcd<int64_t>(row.items, 4);
    b.forRange(row.thread, size, row.threads * batch, [&](Val first) {
      SmallVector<std::array<Val, 3>> elements;
      for (int64_t i = 0; i < batch; ++i) {
        Val place = first + i * row.threads;
        Vals pair = staged.load(place);
        elements.push_back(
            {offsets.load(getDigit(pair[0])) + place, pair[1], pair[0]});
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
    to.store(rank.resize(64), key, position);
  };
  b.ifElse(
      pass == last, [&] { return forEachStaged(writeResult); },
      [&] { return forEachStaged(writeCopy); });
}

void sortByRadix(const KeyedRow &row) { RadixSort(row).run(); }

} // namespace mlir::fuser
