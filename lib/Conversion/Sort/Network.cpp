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

Network::Network(const Row &row, int64_t threads, int64_t bits)
    : row(row), b(row.b), threads(threads) {
  if (threads > kWarpSize)
    exchange =
        Buffer::getShared(b, "words", 32, row.threads * row.rows * bits / 32);
}

Vals Network::passThroughBlock(ArrayRef<Val> values, Val source) const {
  TupleBuffer slots(exchange, getTypes(values), b.i32(row.threads * row.rows));
  slots.store(b.getThread(), values);
  b.syncBlock();
  Vals others = slots.load(source);
  b.syncBlock();
  return others;
}

Vals Network::getNeighbour(ArrayRef<Val> values, bool isNext) const {
  if (threads <= kWarpSize)
    return b.shuffle(values,
                     isNext ? gpu::ShuffleMode::DOWN : gpu::ShuffleMode::UP,
                     b.i32(1));
  Val thread = b.getThread(), own = thread % threads;
  return passThroughBlock(
      values, thread - own + (own + (isNext ? 1 : threads - 1)) % threads);
}

Vals Network::combine(Vals tuple, Combine function) const {
  for (int64_t mask = 1; mask < threads; mask *= 2)
    tuple = function(tuple,
                     mask < kWarpSize
                         ? b.shuffle(tuple, gpu::ShuffleMode::XOR, b.i32(mask))
                         : passThroughBlock(tuple, b.getThread() ^ mask));
  return tuple;
}

/// The sorted words of single threads are merged into ever longer runs.
Vals Network::sort(Vals words) const {
  sortInThread(words);
  if (threads == 1)
    return words;
  Val thread = b.getThread();
  auto fetch = [&](Val mask) {
    auto inWarp = [&] { return b.shuffle(words, gpu::ShuffleMode::XOR, mask); };
    if (threads <= kWarpSize)
      return inWarp();
    return b.ifElse(mask < kWarpSize, inWarp,
                    [&] { return passThroughBlock(words, thread ^ mask); });
  };
  // The thread with `bit` clear keeps the smaller word of each pair.
  auto keep = [&](auto others, Val bit) {
    Val larger = (thread & bit) != 0;
    for (auto [word, other] : llvm::zip_equal(words, others))
      word = word.getWidth() == 32
                 ? choose(larger, umax(word, other), umin(word, other))
                 : choose((word < other) ^ larger, word, other);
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

/// Each merge drops its second half.
Vals Network::findSmallest(Vals words, int64_t bound) const {
  Vals smallest;
  for (size_t i = 0; i < words.size(); i += bound) {
    MutableArrayRef<Val> run = MutableArrayRef(words).slice(i, bound);
    sortInThread(run);
    smallest = i == 0 ? Vals(run) : mergeFirstHalf(smallest, run);
  }
  Val distance = b.i32(1);
  b.whileDo(
      Carried(smallest, {&distance}), [&] { return distance < threads; },
      [&] {
        smallest = mergeFirstHalf(
            smallest, b.shuffle(smallest, gpu::ShuffleMode::XOR, distance));
        distance = distance * 2;
      });
  return smallest;
}

} // namespace mlir::fuser
