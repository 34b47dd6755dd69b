// Reductions over the blocks of a grid.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

// Each block writes its partial result to a slot of a workspace. Whichever
// block then combines the slots does so in the order of their numbers, so the
// result does not depend on the order in which blocks run.

#include "Levels.h"

namespace mlir::fuser {

/// One block reads this much from L2 in about the time that another round of
/// tickets takes.
constexpr int64_t kWordsPerTicket = int64_t(64) * 1024;
/// Each thread loads as many slots as its registers hold before it uses the
/// first, to hide L2's latency. Addresses and counters take some too.
constexpr int64_t kRegistersPerSM = 65536, kSpareRegisters = 24;
constexpr int64_t kMaxLoadsInFlight = 4;
/// A thread that combines all of its team's slots alone waits for many more.
constexpr int64_t kMaxLoadsAlone = 8;
/// Up to this many words for each block, it is quicker for all blocks to
/// combine the slots than to wait until one has.
constexpr int64_t kMaxRedundantWords = 64;
/// That is also quicker for wider slots, as long as a block reads no more than
/// so many words in total.
constexpr int64_t kMaxRedundantTotal = int64_t(48) * 1024;

namespace {
class GridReducer {
public:
  GridReducer(DeviceBuilder &b, const Reduction &reduction,
              const ThreadTeam &threads, const BlockTeam &blocks)
      : b(b), reduction(reduction), threads(threads), blocks(blocks),
        inBlock(b, reduction, threads, /*blocks=*/1),
        words(TupleBuffer::getSlotWords(reduction.types)) {}

  GridResult reduce(Vals state, bool broadcast);

private:
  TupleBuffer getSlots(Val hostCount);
  Val locate(Val slot) const;
  void publish(const TupleBuffer &slots, Val slot, ArrayRef<Val> state);
  Vals combineSlots(const TupleBuffer &slots, Val first, Val count);
  GridResult reduceByTickets(Vals state);
  Vals reduceEverywhere(ArrayRef<Val> state);

  DeviceBuilder &b;
  const Reduction &reduction;
  const ThreadTeam &threads;
  const BlockTeam &blocks;
  ThreadReducer inBlock;
  int64_t words;
};
} // namespace

GridResult GridReducer::reduce(Vals state, bool broadcast) {
  state = inBlock.reduceToFirst(state);
  if (!broadcast)
    return reduceByTickets(state);
  if (int64_t slot = threads.team.bound * words;
      slot <= kMaxRedundantWords ||
      slot * blocks.member.bound <= kMaxRedundantTotal)
    return {reduceEverywhere(state), b.boolean(true)};

  GridResult result = reduceByTickets(state);
  TupleBuffer slots =
      getSlots(onHost(b, [&] { return blocks.hostMembers.like(1); }));
  b.ifThen(result.valid, [&] { publish(slots, b.i32(0), result.state); });
  GridBarrier(b, blocks).sync(alternate(b));
  return {slots.load(locate(b.i32(0))), b.boolean(true)};
}

/// A slot holds one state for each team of threads in a block.
TupleBuffer GridReducer::getSlots(Val hostCount) {
  Val states = onHost(b, [&] { return hostCount * threads.team.bound; });
  return {blocks.getWorkspace(32, onHost(b, [&] { return states * words; })),
          reduction.types, onHost(b, [&] { return b.fromIndex(states, 64); })};
}

Val GridReducer::locate(Val slot) const {
  return slot.resize(64) * threads.team.extent + threads.team.index;
}

void GridReducer::publish(const TupleBuffer &slots, Val slot,
                          ArrayRef<Val> state) {
  b.ifThen(threads.getMember().index == 0,
           [&] { slots.store(locate(slot), state); });
}

/// Combines a range of slots with all the threads of the block.
Vals GridReducer::combineSlots(const TupleBuffer &slots, Val first, Val count) {
  Coordinate member = threads.getMember();
  auto resident =
      b.getLaunch()->getAttrOfType<IntegerAttr>(FuserDialect::kMinBlocks);
  int64_t registers = kRegistersPerSM / threads.blockBound /
                      std::max<int64_t>(resident ? resident.getInt() : 1, 1);
  int64_t batch = std::clamp<int64_t>(
      (registers - kSpareRegisters) / words - 1, 1,
      member.bound == 1 ? kMaxLoadsAlone : kMaxLoadsInFlight);
  Vals state = reduction.getIdentity();
  b.forRange(member.index, count, member.extent * batch, Carried(state),
             [&](Val start) {
               SmallVector<Vals> partials;
               for (int64_t i = 0; i < batch; ++i) {
                 Val slot = start + member.extent * i;
                 Vals partial =
                     slots.load(locate(first + umin(slot, count - 1)));
                 partials.push_back(i == 0 ? partial
                                           : choose(slot < count, partial,
                                                    reduction.getIdentity()));
               }
               for (const Vals &partial : partials)
                 state = reduction.combine(state, partial);
             });
  return inBlock.reduce(state, /*repeated=*/false);
}

/// Each run of `fanIn` blocks shares a ticket. The last block of a run to
/// arrive combines the run's slots, and represents it in the next round, until
/// one block is left. Narrow states need only one round.
GridResult GridReducer::reduceByTickets(Vals state) {
  int64_t fanIn =
      std::max<int64_t>(kWordsPerTicket / (threads.team.bound * words), 4);
  // All rounds together have at most twice the runs of the first.
  Val hostRuns =
      onHost(b, [&] { return divideUp(blocks.hostMembers, fanIn) * 2; });
  TupleBuffer slots =
      getSlots(onHost(b, [&] { return blocks.hostMembers + hostRuns; }));
  Buffer tickets = blocks.getTickets(hostRuns);

  Val index = blocks.member.index, count = blocks.member.extent;
  Val firstSlot = b.i32(0), firstTicket = b.i32(0), last = b.boolean(true);
  b.doWhile(
      Carried(state, {&index, &count, &firstSlot, &firstTicket, &last}), [&] {
        publish(slots, firstSlot + index, state);
        Val run = index / fanIn;
        Val size = umin(count - run * fanIn, fanIn);
        last = arriveLast(b, tickets + (firstTicket + run), size);
        state = b.ifElse(
            last,
            [&] { return combineSlots(slots, firstSlot + run * fanIn, size); },
            state);
        firstSlot = firstSlot + count;
        count = divideUp(count, fanIn);
        firstTicket = firstTicket + count;
        index = run;
        return last & (count > 1);
      });
  return {state, last};
}

Vals GridReducer::reduceEverywhere(ArrayRef<Val> state) {
  TupleBuffer slots =
      getSlots(onHost(b, [&] { return blocks.hostMembers * 2; }));
  Val turn = alternate(b);
  Val first = turn * blocks.member.extent;
  publish(slots, first + blocks.member.index, state);
  GridBarrier(b, blocks).sync(turn);
  return combineSlots(slots, first, blocks.member.extent);
}

GridResult reduceOverGrid(DeviceBuilder &b, const Reduction &reduction,
                          const ThreadTeam &threads, const BlockTeam &blocks,
                          Vals state, bool broadcast) {
  return GridReducer(b, reduction, threads, blocks)
      .reduce(std::move(state), broadcast);
}

} // namespace mlir::fuser
