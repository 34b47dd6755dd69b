//===- NetworkSort.cpp - Sorts keys with a network ------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A key and its index are packed into one word. Words with different indices
// never tie, so the sort is stable.
//
// A comparison of wide words takes three times the instructions of one of 32
// bits, or more. So the network first sorts *short* words, which hold only the
// leading bits of each key's distance from the smallest. That leaves out of
// order only keys that are nearly equal, and exchanges of neighbours put those
// right. Where a few rounds of that do not, the wide words are sorted after
// all.
//
//===----------------------------------------------------------------------===//

#include "Network.h"

namespace mlir::fuser {

namespace {
struct WordFormat {
  /// The indices are below `indices`, a power of two.
  WordFormat(const KeyCodec &codec, int64_t indices)
      : keyWidth(codec.getWidth()) {
    unsigned indexBits = llvm::Log2_64(indices);
    width = std::max<unsigned>(
        llvm::PowerOf2Ceil(codec.getBits() + std::max(indexBits, 1U)), 32);
    // A wide word is several registers, and the index gets one of its own.
    shift = width == 32 ? indexBits : width / 2;
  }
  Val pack(Val key, Val index) const {
    return (key.resize(width) << shift) | index.resize(width);
  }
  Val getKey(Val word) const { return (word >> shift).resize(keyWidth); }
  Val getIndex(Val word) const {
    return shift < 32 ? word & ((int64_t(1) << shift) - 1) : word.resize(32);
  }

  unsigned keyWidth, width, shift;
};
} // namespace

bool needsTable(const KeyCodec &codec, int64_t items, int64_t threads) {
  // A smaller network is over before the short words would repay their making.
  return items >= 4 && items * threads >= 64 &&
         WordFormat(codec, items * threads).width > 32;
}

namespace {
class KeySort {
public:
  KeySort(const KeyedRow &row, const Unsorted &input, int64_t threads,
          std::optional<int64_t> bound)
      : codec(row.codec), b(row.b), input(input), bound(bound),
        items(int64_t(input.own.keys.size())), size(items * threads),
        format(codec, size), network(row, threads, items * format.width) {}
  Ranked run();

private:
  Val pad(Val key, Val index) const {
    return choose(index < input.count, key, codec.getLast(b));
  }
  Ranked lookUp(ArrayRef<Val> indices) const;
  Vals applyNetwork(Vals words) const {
    return bound ? network.findSmallest(words, *bound) : network.sort(words);
  }
  Ranked sortWholeWords(const Ranked &own) const;
  Ranked sortShortWords() const;
  void exchangeNeighbours(Ranked &ranked) const;
  Val repair(Ranked &ranked) const;
  Val isWronglyChosen(const Ranked &ranked) const;

  const KeyCodec &codec;
  DeviceBuilder &b;
  const Unsorted &input;
  std::optional<int64_t> bound;
  int64_t items, size;
  WordFormat format;
  Network network;
};
} // namespace

static Vals join(const Ranked &ranked) {
  return llvm::to_vector<3>(
      llvm::concat<const Val>(ranked.keys, ranked.indices));
}

static Ranked split(ArrayRef<Val> joined) {
  size_t half = joined.size() / 2;
  return {Vals(joined.take_front(half)), Vals(joined.drop_front(half))};
}

Ranked KeySort::run() {
  if (!needsTable(codec, items, network.threads))
    return sortWholeWords(input.own);
  Ranked ranked = sortShortWords();
  Val isWrong = bound ? isWronglyChosen(ranked) : repair(ranked);
  auto sortAgain = [&] {
    return join(sortWholeWords(bound ? lookUp(input.own.indices) : ranked));
  };
  return split(b.ifElse(isWrong, sortAgain, join(ranked)));
}

Ranked KeySort::lookUp(ArrayRef<Val> indices) const {
  Ranked found{{}, Vals(indices)};
  for (Val index : indices)
    found.keys.push_back(
        pad(input.lookUp(umin(index, input.count - 1)), index));
  return found;
}

Ranked KeySort::sortWholeWords(const Ranked &own) const {
  Vals words;
  for (auto [key, index] : llvm::zip_equal(own.keys, own.indices))
    words.push_back(format.pack(pad(key, index), index));
  Ranked ranked;
  for (Val word : applyNetwork(words)) {
    ranked.keys.push_back(format.getKey(word));
    ranked.indices.push_back(format.getIndex(word));
  }
  return ranked;
}

Ranked KeySort::sortShortWords() const {
  auto widen = [](ArrayRef<Val> lhs, ArrayRef<Val> rhs) {
    return Vals{umin(lhs[0], rhs[0]), umax(lhs[1], rhs[1])};
  };
  Vals range(2, input.own.keys.front());
  for (Val key : llvm::drop_begin(input.own.keys))
    range = widen(range, {key, key});
  range = network.combine(range, widen);

  Val scale = b.countLeadingZeros((range[1] - range[0]) | 1);
  Vals words;
  for (auto [key, index] : llvm::zip_equal(input.own.keys, input.own.indices)) {
    Val leading = ((key - range[0]) << scale) >> (codec.getWidth() - 32);
    leading = choose(index < input.count, leading.resize(32), -1);
    words.push_back((leading & -size) | index);
  }
  return lookUp(llvm::map_to_vector(applyNetwork(words),
                                    [&](Val word) { return word % size; }));
}

/// Whether any key is larger than the next, of those at multiples of `step`.
static Val hasInversion(ArrayRef<Val> keys, size_t step) {
  Val found = keys.front().getBuilder().boolean(false);
  for (size_t i = 0; i + 1 < keys.size(); i += step)
    found = found | (keys[i] > keys[i + 1]);
  return found;
}

/// Orders the pairs that start at even ranks, and then those at odd ones. Equal
/// keys never change places.
void KeySort::exchangeNeighbours(Ranked &ranked) const {
  auto &[keys, indices] = ranked;
  for (int64_t first : {0, 1}) {
    for (int64_t i = first; i + 1 < items; i += 2) {
      Vals ordered = choose(keys[i] > keys[i + 1],
                            {keys[i + 1], indices[i + 1], keys[i], indices[i]},
                            {keys[i], indices[i], keys[i + 1], indices[i + 1]});
      std::tie(keys[i], indices[i], keys[i + 1], indices[i + 1]) =
          std::tie(ordered[0], ordered[1], ordered[2], ordered[3]);
    }
  }
  if (network.threads == 1)
    return;
  Vals head{keys.front(), indices.front()}, tail{keys.back(), indices.back()};
  Vals before = network.getNeighbour(tail, /*isNext=*/false);
  Vals after = network.getNeighbour(head, /*isNext=*/true);
  Val thread = b.getThread() % network.threads;
  head = choose((thread != 0) & (before[0] > head[0]), before, head);
  tail = choose((thread != network.threads - 1) & (tail[0] > after[0]), after,
                tail);
  std::tie(keys.front(), indices.front(), keys.back(), indices.back()) =
      std::tie(head[0], head[1], tail[0], tail[1]);
}

/// Returns whether keys are still out of order, in the warp or the block.
Val KeySort::repair(Ranked &ranked) const {
  // The longer the row, the fewer bits a short word has, and the more keys
  // share them.
  int64_t rounds = std::max<int64_t>(llvm::Log2_64(size) - 4, 2);
  Val round = b.i32(0), isWrong = b.boolean(true);
  Buffer latestWrong;
  if (network.threads > kWarpSize) {
    latestWrong = Buffer::getShared(b, "round", 32, 1);
    b.ifThen(b.getThread() == 0, [&] { latestWrong.store(round, round); });
  }
  Vals held = join(ranked);
  b.doWhile({held, {&round, &isWrong}}, [&] {
    ranked = split(held);
    exchangeNeighbours(ranked);
    held = join(ranked);
    round = round + 1;
    isWrong = hasInversion(ranked.keys, 2);
    if (network.threads <= kWarpSize) {
      isWrong = b.anyInWarp(isWrong);
    } else {
      b.ifThen(isWrong, [&] { latestWrong.raiseTo(b.i32(0), round); });
      b.syncBlock();
      isWrong = latestWrong.load(b.i32(0)) == round;
    }
    return isWrong & (round < rounds);
  });
  ranked = split(held);
  return isWrong;
}

/// The smallest keys are right if they are in order, and no other key is below
/// the last of them.
Val KeySort::isWronglyChosen(const Ranked &ranked) const {
  auto countBelowLast = [&](const Ranked &some) {
    Val count = b.i32(0);
    for (auto [key, index] : llvm::zip_equal(some.keys, some.indices))
      count = count + (pad(key, index) < ranked.keys.back());
    return count;
  };
  Val below = network.combine({countBelowLast(input.own)},
                              [](ArrayRef<Val> lhs, ArrayRef<Val> rhs) {
                                return Vals{lhs[0] + rhs[0]};
                              })[0];
  return b.anyInWarp(hasInversion(ranked.keys, 1) |
                     (below != countBelowLast(ranked)));
}

Ranked sortKeys(const KeyedRow &row, const Unsorted &keys, int64_t threads,
                std::optional<int64_t> bound) {
  return KeySort(row, keys, threads, bound).run();
}

void sortByNetwork(const KeyedRow &row) {
  DeviceBuilder &b = row.b;
  // A key carries its position, so the loads can go where they coalesce.
  Ranked own;
  for (int64_t item = 0; item < row.items; item += row.lanes) {
    Val position = row.thread * row.lanes + item * row.threads;
    for (auto [lane, value] :
         llvm::enumerate(row.read(position, row.lanes, row.length))) {
      own.keys.push_back(row.codec.encode(value));
      own.indices.push_back(position + int64_t(lane));
    }
  }
  bool prunes =
      row.bound && *row.bound <= row.items && row.threads <= kWarpSize;
  bool hasTable = needsTable(row.codec, row.items, row.threads);

  // Shared memory turns consecutive ranks in a thread into consecutive ranks in
  // neighbouring threads, for coalesced stores. The odd pitch avoids bank
  // conflicts. Before that, the same memory holds the table of keys.
  int64_t held = prunes ? *row.bound : row.items, pitch = held | 1;
  int64_t holders = prunes ? 1 : row.threads;
  WordFormat format(row.codec, row.threads * row.items);
  int64_t parts = format.width / 32, keyParts = row.codec.getWidth() / 32;
  int64_t stride = holders * pitch * parts;
  if (hasTable)
    stride = int64_t(llvm::alignTo(
        std::max(stride, row.threads * (row.items + row.lanes) * keyParts), 4));
  Buffer memory =
      Buffer::getShared(b, "ranked", 32, row.rows * stride) + row.row * stride;

  for (int64_t item = 0; hasTable && item < row.items; item += row.lanes)
    memory.store(own.indices[item] * keyParts,
                 packWords(ArrayRef(own.keys).slice(item, row.lanes)));
  if (hasTable)
    row.sync();
  auto lookUp = [&](Val index) {
    return unpackWords(memory.load(index * keyParts, keyParts),
                       own.keys.front().getType())[0];
  };
  Ranked ranked = sortKeys(row, {own, row.length.resize(32), lookUp},
                           row.threads, prunes ? row.bound : std::nullopt);
  if (hasTable)
    row.sync();

  b.ifThen(row.thread < holders, [&] {
    for (int64_t i : llvm::seq(held))
      memory.store((row.thread * pitch + i) * parts,
                   packWords(format.pack(ranked.keys[i], ranked.indices[i])));
  });
  row.sync();
  b.forRange(row.thread, row.count.resize(32), row.threads, [&](Val rank) {
    Val slot = rank / held * pitch + rank % held;
    Val word = unpackWords(memory.load(slot * parts, parts),
                           b.getIntegerType(format.width))[0];
    row.write(rank, format.getIndex(word), format.getKey(word));
  });
}

} // namespace mlir::fuser
