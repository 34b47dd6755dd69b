//===- Network.cpp - Sorting networks -------------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A bitonic network, in the form in which every comparison puts the smaller
// word first: two sorted runs are merged by comparing one with the mirror image
// of the other, and then by comparing at distances that halve. Each thread
// holds consecutive words, so the short distances, which are most of the steps,
// stay in registers. Longer ones use shuffles, and shared memory between warps.
//
//===----------------------------------------------------------------------===//

#include "Network.h"

namespace mlir::fuser {

WordFormat::WordFormat(const KeyCodec &codec, int64_t indices)
    : keyWidth(codec.getWidth()) {
  unsigned indexBits = llvm::Log2_64(indices);
  width = std::max<unsigned>(
      llvm::PowerOf2Ceil(codec.getBits() + std::max(indexBits, 1U)), 32);
  // A wide word is several registers, and the index gets one of its own.
  shift = width == 32 ? indexBits : width / 2;
}

Val WordFormat::pack(Val key, Val index) const {
  return (key.resize(width) << shift) | index.resize(width);
}

Val WordFormat::getIndex(Val word) const {
  return shift < 32 ? word & ((int64_t(1) << shift) - 1) : word.resize(32);
}

static void order(Val &first, Val &second) {
  // Cheaper than a maximum, which would compare a wide word again.
  Val smaller = umin(first, second);
  second =
      first.getWidth() == 32 ? umax(first, second) : first ^ second ^ smaller;
  first = smaller;
}

/// Batcher's odd-even merge sort, which makes fewer comparisons than a bitonic
/// one but is too irregular to spread over threads.
static void sortInThread(MutableArrayRef<Val> words) {
  size_t size = words.size();
  for (size_t run = 1; run < size; run *= 2)
    for (size_t distance = run; distance > 0; distance /= 2)
      for (size_t i = distance % run; i + distance < size; i += 2 * distance)
        for (size_t j = i; j < i + distance && j + distance < size; ++j)
          if (j / (2 * run) == (j + distance) / (2 * run))
            order(words[j], words[j + distance]);
}

static void sortBitonic(MutableArrayRef<Val> words) {
  for (size_t distance = words.size() / 2; distance > 0; distance /= 2)
    for (size_t i = 0; i < words.size(); ++i)
      if (!(i & distance))
        order(words[i], words[i + distance]);
}

/// The first half of the merge of two sorted runs.
static Vals mergeFirstHalf(ArrayRef<Val> lhs, ArrayRef<Val> rhs) {
  Vals first;
  for (auto [word, mirrored] : llvm::zip_equal(lhs, llvm::reverse(rhs)))
    first.push_back(umin(word, mirrored));
  sortBitonic(first);
  return first;
}

/// Shared memory for the words of every thread in the block.
static TupleBuffer getExchange(const Row &row, ArrayRef<Val> words) {
  int64_t threads = row.threads * row.rows;
  SmallVector<Type> types = getTypes(words);
  return {Buffer::getShared(row.b, "words", 32,
                            threads * TupleBuffer::getSlotWords(types)),
          types, row.b.i32(threads)};
}

/// Merges the sorted words of single threads into sorted runs of `threads`.
static Vals mergeThreads(DeviceBuilder &b, Vals words, int64_t threads,
                         const std::optional<TupleBuffer> &exchange) {
  Val thread = b.getThread();
  auto fetch = [&](Val mask) {
    auto inWarp = [&] { return b.shuffle(words, gpu::ShuffleMode::XOR, mask); };
    if (threads <= kWarpSize)
      return inWarp();
    return b.ifElse(mask < kWarpSize, inWarp, [&] {
      exchange->store(thread, words);
      b.syncBlock();
      Vals others = exchange->load(thread ^ mask);
      b.syncBlock();
      return others;
    });
  };
  // The thread with `bit` clear keeps the smaller word of each pair.
  auto keep = [&](auto others, Val bit) {
    Val larger = (thread & bit) != 0;
    for (auto [word, other] : llvm::zip_equal(words, others))
      word = choose((word < other) ^ larger, word, other);
  };

  Val run = b.i32(1);
  b.whileDo(
      Carried(words, {&run}), [&] { return run < threads; },
      [&] {
        Vals mirrored = fetch(run * 2 - 1);
        keep(llvm::reverse(mirrored), run);
        Val distance = run / 2;
        b.whileDo(
            Carried(words, {&distance}), [&] { return distance != 0; },
            [&] {
              keep(fetch(distance), distance);
              distance = distance / 2;
            });
        sortBitonic(words);
        run = run * 2;
      });
  return words;
}

Vals sortWords(const Row &row, Vals words, int64_t threads) {
  sortInThread(words);
  if (threads == 1)
    return words;
  std::optional<TupleBuffer> exchange;
  if (threads > kWarpSize)
    exchange = getExchange(row, words);
  return mergeThreads(row.b, words, threads, exchange);
}

/// Gives every thread the `bound` smallest words of the row. Each merge drops
/// its second half.
static Vals findSmallest(const Row &row, Vals words, int64_t bound) {
  Vals smallest;
  for (size_t i = 0; i < words.size(); i += bound) {
    MutableArrayRef<Val> run = MutableArrayRef(words).slice(i, bound);
    sortInThread(run);
    smallest = i == 0 ? Vals(run) : mergeFirstHalf(smallest, run);
  }
  DeviceBuilder &b = row.b;
  Val distance = b.i32(1);
  b.whileDo(
      Carried(smallest, {&distance}), [&] { return distance < row.threads; },
      [&] {
        smallest = mergeFirstHalf(
            smallest, b.shuffle(smallest, gpu::ShuffleMode::XOR, distance));
        distance = distance * 2;
      });
  return smallest;
}

void sortByNetwork(const KeyedRow &row) {
  DeviceBuilder &b = row.b;
  WordFormat format(row.codec, row.threads * row.items);

  // A word carries its position, so the loads can go where they coalesce.
  // Padding has the last key and a position past the end, and so sorts last.
  Vals words;
  for (int64_t item = 0; item < row.items; item += row.lanes) {
    Val position = row.thread * row.lanes + item * row.threads;
    Vals values = row.read(position, row.lanes, row.length);
    for (auto [lane, value] : llvm::enumerate(values)) {
      Val key = choose(position < row.length, row.codec.encode(value),
                       row.codec.getLast(b));
      words.push_back(format.pack(key, position + int64_t(lane)));
    }
  }

  bool prunes =
      row.bound && *row.bound <= row.items && row.threads <= kWarpSize;
  words = prunes ? findSmallest(row, words, *row.bound)
                 : sortWords(row, words, row.threads);

  // Shared memory turns consecutive ranks in a thread into consecutive ranks in
  // neighbouring threads, for coalesced stores. The odd pitch avoids bank
  // conflicts.
  auto held = int64_t(words.size());
  int64_t holders = prunes ? 1 : row.threads, pitch = held | 1;
  int64_t parts = format.getWidth() / 32;
  Buffer ranked =
      Buffer::getShared(b, "ranked", 32, row.rows * holders * pitch * parts) +
      row.row * (holders * pitch * parts);
  b.ifThen(row.thread < holders, [&] {
    for (auto [i, word] : llvm::enumerate(words))
      ranked.store((row.thread * pitch + int64_t(i)) * parts, packWords(word));
  });
  row.sync();
  b.forRange(row.thread, row.count.resize(32), row.threads, [&](Val rank) {
    Val slot = rank / held * pitch + rank % held;
    Val word = unpackWords(ranked.load(slot * parts, parts),
                           words.front().getType())[0];
    row.write(rank, format.getIndex(word), format.getKey(word));
  });
}

} // namespace mlir::fuser
