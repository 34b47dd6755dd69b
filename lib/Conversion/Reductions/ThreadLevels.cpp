// Reductions in a warp, block or cluster.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

// Lanes that share a warp combine through shuffles. That leaves one partial
// result in each part of the team, and those meet in shared memory in one of
// two ways. A narrow state is *gathered*: after a single barrier every part
// reads all of them. A wide state would make those reads the bottleneck, so it
// goes up a binary tree, and the root's result is sent back.

#include "Levels.h"

#include "../Collectives/Cluster.h"
#include "fuser/Dialect/BatchInvariance.h"
#include "fuser/Dialect/SharedMemory.h"
#include "mlir/IR/Matchers.h"

namespace mlir::fuser {

/// Reading more words than this in each thread costs more than a tree's
/// barriers.
constexpr int64_t kMaxGatheredWords = 40;
/// This many partial results are quicker to read than to shuffle.
constexpr int64_t kMaxSerialParts = 4;
constexpr int64_t kScratchWords = kTreeBytes / 4;

Vals ThreadReducer::reduce(Vals state, bool repeated) {
  bool alone = threads.part.bound == 1 && blocks == 1;
  state = reduceLanes(state, threads.lane.bound, alone || blocks > 1);
  if (alone)
    return state;

  Scope whole{blocks, threads.part};
  if (canGather(whole))
    return gather(state, whole, repeated);
  for (const Scope &scope :
       {Scope{1, threads.part}, Scope{blocks, Coordinate::getUnit(b)}})
    if (scope.blocks * scope.part.bound > 1)
      state = canGather(scope) ? gather(state, scope, repeated)
                               : reduceByTree(state, scope);
  return state;
}

Vals ThreadReducer::reduceToFirst(Vals state) {
  Scope whole{1, threads.part};
  if (threads.part.bound == 1 || canGather(whole))
    return reduce(state, /*repeated=*/false);
  return reduceByTree(reduceLanes(state, threads.lane.bound, false), whole,
                      /*broadcast=*/false);
}

Val ThreadReducer::getClusterRank() {
  return b.fromIndex(b.getLaunch().getBlockIds().x) % blocks;
}

/// Returns the most partial results that all the teams of one block can have
/// together.
int64_t ThreadReducer::countSlots(const Scope &scope) const {
  return std::min(scope.part.bound * threads.team.bound,
                  threads.blockBound / threads.lane.bound);
}

/// Numbers the partial results so that the accesses of a warp are contiguous.
Val ThreadReducer::getSlot(Val part, Val parts) const {
  return threads.lane.bound == kWarpSize
             ? threads.team.index * parts + part
             : part * threads.team.extent + threads.team.index;
}

/// Combines each run of `lanes` lanes. The first of a run gets the result, and
/// with `broadcast` all do.
Vals ThreadReducer::reduceLanes(Vals state, int64_t lanes, bool broadcast) {
  int64_t mask = 0;
  for (int64_t bit :
       ArrayRef(threads.laneBits).take_front(llvm::Log2_64(lanes))) {
    Vals other = b.shuffle(state, gpu::ShuffleMode::XOR, b.i32(bit));
    state = reduction.combine(state, other);
    mask |= bit;
  }
  if (!mask || !broadcast || reduction.symmetric)
    return state;
  // The lanes took their operands in different orders, so their last bits may
  // differ.
  Val first = b.getThread() & ((kWarpSize - 1) & ~mask);
  return b.shuffle(state, gpu::ShuffleMode::IDX, first);
}

bool ThreadReducer::canGather(const Scope &scope) const {
  int64_t words = TupleBuffer::getSlotWords(reduction.types);
  int64_t reads = llvm::divideCeilSigned(scope.blocks * scope.part.bound,
                                         threads.lane.bound);
  return reads * words <= kMaxGatheredWords &&
         scope.blocks * countSlots(scope) * words <= kScratchWords;
}

Vals ThreadReducer::gather(Vals state, const Scope &scope, bool repeated) {
  int64_t slots = scope.blocks * countSlots(scope);
  int64_t size = slots * TupleBuffer::getSlotWords(reduction.types);
  Buffer words =
      Buffer::getShared(b, "partials", 32, repeated ? 2 * size : size);
  if (repeated)
    words = words + alternate(b) * size;
  TupleBuffer partials(words, reduction.types, b.i32(slots));

  const Coordinate &lane = threads.lane;
  Coordinate holder = scope.part;
  if (scope.blocks == 1) {
    b.ifThen(lane.index == 0, [&] {
      partials.store(getSlot(holder.index, holder.extent), state);
    });
    b.syncBlock();
  } else {
    // Each lane sends to other blocks, so that nothing is read remotely and a
    // block may exit as soon as it is done.
    holder = Coordinate{getClusterRank(), b.i32(blocks), blocks}.then(holder);
    Val slot = getSlot(holder.index, holder.extent);
    std::optional<Mailbox> mailbox;
    if (repeated)
      awaitPeers(b);
    else
      mailbox.emplace(b, holder.extent * threads.team.extent *
                             partials.getSlotBytes());
    // If all members of the team already hold the same state, they all share
    // the sending.
    Coordinate sender = scope.part.bound == 1 ? threads.getMember() : lane;
    b.forRange(sender.index, blocks, sender.extent, [&](Val block) {
      (mailbox ? mailbox->address(partials, block) : partials.inBlock(block))
          .store(slot, state);
    });
    mailbox ? mailbox->wait() : b.syncCluster();
  }

  int64_t readers =
      std::min<int64_t>(lane.bound, llvm::PowerOf2Ceil(holder.bound));
  bool isInvariant = isBatchInvariant(b.getLaunch());
  if ((holder.bound <= kMaxSerialParts &&
       holder.bound * countWords(reduction.types) <= kMaxGatheredWords) ||
      (isInvariant && lane.bound < kWarpSize))
    readers = 1;
  bool full = holder.bound % readers == 0 &&
              matchPattern(Value(holder.extent), m_Constant());
  // A tree adds neighbours, and so must this where the two are to agree.
  bool isPairwise = readers == 1 && isInvariant;
  SmallVector<Vals> runs;
  for (int64_t first = 0; first < holder.bound; first += readers) {
    Val part = (lane.index & (readers - 1)) + first;
    Vals partial = partials.load(
        getSlot(full ? part : umin(part, holder.extent - 1), holder.extent));
    if (!full)
      partial = choose(part < holder.extent, partial, reduction.getIdentity());
    bool isLast = first + readers >= holder.bound;
    for (int64_t bits = first;
         !runs.empty() && (!isPairwise || isLast || bits % 2); bits /= 2)
      partial = reduction.combine(runs.pop_back_val(), partial);
    runs.push_back(partial);
  }
  state = runs.front();
  return reduceLanes(state, readers, /*broadcast=*/true);
}

Vals ThreadReducer::reduceByTree(Vals state, const Scope &scope,
                                 bool broadcast) {
  bool remote = scope.blocks > 1;
  Val index = remote ? getClusterRank() : scope.part.index;
  Val count = remote ? b.i32(blocks) : scope.part.extent;
  Val leads = remote ? threads.getMember().index == 0 : threads.lane.index == 0;
  Val step = b.i32(1);
  b.doWhile(Carried(state, {&step}), [&] {
    Val phase = index & (step * 2 - 1);
    Val receives = leads & (phase == 0) & (index + step < count);
    Vals other =
        transfer(state, scope, leads & (phase == step), receives, index + step,
                 /*isLast=*/false);
    state = b.ifElse(
        receives, [&] { return reduction.combine(state, other); }, state);
    step = step * 2;
    return step < count;
  });
  if (!broadcast)
    return state;
  return transfer(state, scope, leads & (index == 0), b.boolean(true), b.i32(0),
                  /*isLast=*/true);
}

/// Returns the state of the part or block `source`, in the threads that
/// receive. A state too wide for the staging buffer goes in several pieces.
Vals ThreadReducer::transfer(ArrayRef<Val> state, const Scope &scope, Val sends,
                             Val receives, Val source, bool isLast) {
  bool remote = scope.blocks > 1;
  int64_t slots = countSlots({1, threads.part});
  int64_t piece = std::min<int64_t>(TupleBuffer::getSlotWords(reduction.types),
                                    llvm::alignDown(kScratchWords / slots, 4));
  if (!staging)
    staging = Buffer::getShared(b, "partials", 32, slots * piece);
  auto sync = [&] { remote ? b.syncCluster() : b.syncBlock(); };

  const Coordinate &part = scope.part;
  Vals words = packWords(state), received;
  for (ArrayRef<Val> rest = words; !rest.empty();) {
    ArrayRef<Val> sent = rest.take_front(piece);
    rest = rest.drop_front(sent.size());
    TupleBuffer buffer(*staging, getTypes(sent), b.i32(slots));
    Val own = getSlot(part.index, part.extent);
    b.ifThen(sends, [&] { buffer.store(own, sent); });
    sync();
    auto receive = [&] {
      return remote ? buffer.inBlock(source).load(own)
                    : buffer.load(getSlot(source, part.extent));
    };
    received.append(b.ifElse(receives, receive, sent));
    // Each part sends once, so only another piece or tree takes its slot again.
    if (isLast || sent.size() < words.size())
      sync();
  }
  return unpackWords(received, reduction.types);
}

} // namespace mlir::fuser
