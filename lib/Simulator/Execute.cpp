//===- Execute.cpp - The simulator's instruction loop ---------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Machine.h"
#include "Operations.h"

#include "llvm/ADT/STLExtras.h"

#include <cfenv>

using namespace mlir::fuser;
using namespace mlir::fuser::sim;

/// The branches that a warp takes before another gets its turn.
static constexpr unsigned kBranchesPerTurn = 256;

LaneMask Machine::test(Warp &warp, Reg predicate, LaneMask lanes) {
  const uint32_t *values = get(warp, predicate).lanes<uint32_t>();
  LaneMask result = 0;
  for (unsigned lane = 0; lane < kWarpSize; ++lane)
    result |= (values[lane] & 1) << lane;
  return result & lanes;
}

/// Which of `lanes` are undefined in a result, given that some operand is.
static LaneMask findUndefined(const Instruction &instruction, const Register &a,
                              const Register &b, const Register &c,
                              LaneMask lanes) {
  LaneMask undefined = (a.undefined | b.undefined | c.undefined) & lanes;
  if (instruction.dependence == Dependence::All)
    return undefined;
  if (instruction.dependence == Dependence::Packed)
    return (a.undefined & b.undefined) | c.undefined;

  ScalarType type = instruction.result.type;
  for (unsigned lane : EachLane(undefined)) {
    auto isDefined = [&](const Register &operand) {
      return !(operand.undefined & laneBit(lane));
    };
    auto decides = [&](const Register &operand) {
      return isDefined(operand) &&
             operand.get(type, lane) ==
                 (instruction.dependence == Dependence::OneDecides);
    };
    bool isKnown = false;
    if (instruction.dependence != Dependence::Chosen)
      isKnown = decides(a) || decides(b);
    else if (isDefined(a))
      isKnown = isDefined(a.lanes<uint32_t>()[lane] ? b : c);
    else
      isKnown = isDefined(b) && isDefined(c) &&
                b.get(type, lane) == c.get(type, lane);
    if (isKnown)
      undefined &= ~laneBit(lane);
  }
  return undefined;
}

void Machine::traceNaN(Warp &warp, Path path, Reg result,
                       llvm::ArrayRef<Reg> sources) {
  Register &reg = get(warp, result);
  LaneMask lanes = 0;
  if (result.type.isFloat()) {
    for (unsigned lane : EachLane(path.lanes))
      if (isNaN(reg.get(result.type, lane), result.type))
        lanes |= laneBit(lane);
  } else if (result.type.bits >= 16) {
    // An integer carries a NaN only if it was made from the bits of one.
    for (Reg source : sources)
      if (!source.type.isFloat())
        lanes |= get(warp, source).nan & path.lanes;
  }
  if (!lanes)
    return;

  reg.nan |= lanes;
  reg.nanOrigin = path.pc;
  for (Reg source : sources)
    if (get(warp, source).nan & laneBit(firstLane(lanes)))
      reg.nanOrigin = get(warp, source).nanOrigin;
}

inline void Machine::compute(Warp &warp, Path path,
                             const Instruction &instruction) {
  Register &result = warp.frame[instruction.result.position];
  const Register &a = get(warp, instruction.operands[0]),
                 &b = get(warp, instruction.operands[1]),
                 &c = get(warp, instruction.operands[2]);
  if (LLVM_LIKELY(instruction.rounding == Rounding::Nearest)) {
    instruction.function(result, a, b, c, path.lanes, instruction.bits);
  } else {
    constexpr int kModes[] = {FE_TONEAREST, FE_TOWARDZERO, FE_DOWNWARD,
                              FE_UPWARD};
    std::fesetround(kModes[static_cast<unsigned>(instruction.rounding)]);
    instruction.function(result, a, b, c, path.lanes, instruction.bits);
    std::fesetround(FE_TONEAREST);
  }

  bool usesUndefined = (a.undefined | b.undefined | c.undefined) & path.lanes;
  result.setUndefined(
      path.lanes,
      usesUndefined ? findUndefined(instruction, a, b, c, path.lanes) : 0);
  if (LLVM_UNLIKELY(simulation.trapNaN))
    traceNaN(warp, path, instruction.result, instruction.operands);
}

void Machine::readSpecial(Warp &warp, Path path,
                          const Instruction &instruction) {
  auto pick = [&](Dim3 value) {
    return std::array{value.x, value.y, value.z}[instruction.axis];
  };
  const Block &block = *warp.block;
  auto getUniform = [&]() -> uint32_t {
    switch (instruction.special) {
    case Special::ThreadId:
    case Special::LaneId:
      return 0;
    case Special::BlockSize:
      return pick(launch.block);
    case Special::BlockId:
      return pick(block.index);
    case Special::GridSize:
      return pick(launch.grid);
    case Special::ClusterId:
      return pick(block.index) / pick(launch.cluster);
    case Special::NumClusters:
      return pick(clusterGrid);
    case Special::BlockIdInCluster:
      return pick(block.index) % pick(launch.cluster);
    case Special::ClusterSize:
      return pick(launch.cluster);
    case Special::RankInCluster:
      return block.rank;
    case Special::BlocksInCluster:
      return launch.cluster.volume();
    case Special::WarpId:
      return warp.index;
    case Special::ActiveLanes:
      return path.lanes;
    case Special::DynamicSharedSize:
      return launch.dynamicSharedMemory;
    }
    llvm_unreachable("unknown special register");
  };

  Register &result = get(warp, instruction.result);
  const uint32_t *ids =
      &threadIds[instruction.axis][size_t{warp.index} * kWarpSize];
  uint32_t uniform = getUniform();
  for (unsigned lane : EachLane(path.lanes))
    result.lanes<uint32_t>()[lane] =
        instruction.special == Special::ThreadId ? ids[lane]
        : instruction.special == Special::LaneId ? lane
                                                 : uniform;
  result.setUndefined(path.lanes, 0);
}

Machine::Step Machine::execute(Warp &warp, Path &path,
                               const Instruction &instruction) {
  switch (instruction.opcode) {
  case Opcode::ReadSpecial:
    readSpecial(warp, path, instruction);
    return Step::Continue;
  case Opcode::Exit:
    return exit(warp, path);
  case Opcode::Trap:
    failWaiting("trap", warp, path, "reaches a trap or unreachable code");
    return Step::Stop;
  case Opcode::FailAssertion:
    return failAssertion(warp, path, instruction);
  case Opcode::Load:
    return load(warp, path, instruction);
  case Opcode::Store:
    return store(warp, path, instruction);
  case Opcode::Atomic:
    return update(warp, path, instruction);
  case Opcode::Fence:
    if (checks)
      for (unsigned lane : EachLane(path.lanes))
        order.fence(*warp.history, lane, instruction.order);
    return Step::Continue;
  case Opcode::Print:
    return print(warp, path, instruction);
  case Opcode::Barrier:
    return barrier(warp, path, instruction);
  case Opcode::ClusterArrive:
    return arriveAtCluster(warp, path, instruction);
  case Opcode::ClusterWait:
    return waitForCluster(warp, path);
  case Opcode::SyncWarp:
  case Opcode::Shuffle:
  case Opcode::Ballot:
  case Opcode::Match:
  case Opcode::ReduceAcrossWarp:
    return collective(warp, path, instruction);
  case Opcode::Compute:
  case Opcode::Jump:
  case Opcode::Branch:
    break;
  }
  llvm_unreachable("handled by runPath");
}

Machine::Step Machine::runPath(Warp &warp, Path path, unsigned &budget) {
  while (true) {
    const Instruction &instruction = program.instructions[path.pc];
    ++executed;
    if (instruction.opcode == Opcode::Compute) {
      compute(warp, path, instruction);
      ++path.pc;
      continue;
    }
    if (instruction.opcode != Opcode::Jump &&
        instruction.opcode != Opcode::Branch) {
      if (Step step = execute(warp, path, instruction); step != Step::Continue)
        return step;
      ++path.pc;
      continue;
    }

    LaneMask taken = instruction.opcode == Opcode::Jump
                         ? path.lanes
                         : test(warp, instruction.operands[0], path.lanes);
    if (taken && taken != path.lanes) {
      addPath(warp, {instruction.targets[1], path.lanes & ~taken});
      path.lanes = taken;
    }
    path.pc = instruction.targets[taken ? 0 : 1];
    bool isLowest = llvm::all_of(
        warp.paths, [&](const Path &other) { return path.pc < other.pc; });
    if (--budget == 0 || !isLowest) {
      addPath(warp, path);
      return budget ? Step::Stop : Step::StopWarp;
    }
  }
}

void Machine::runWarp(Warp &warp) {
  auto findNext = [&]() -> Path * {
    Path *next = llvm::min_element(warp.paths, [](Path a, Path b) {
      return std::pair(a.state, a.pc) < std::pair(b.state, b.pc);
    });
    return next != warp.paths.end() && next->state <= Path::Spinning ? next
                                                                     : nullptr;
  };

  unsigned budget = kBranchesPerTurn;
  while (Path *next = findNext()) {
    // Once all paths spin, each gets another turn.
    if (next->state == Path::Spinning)
      for (Path &path : warp.paths)
        if (path.state == Path::Spinning)
          path.state = Path::Ready;
    Path path = *next;
    warp.paths.erase(next);
    if (runPath(warp, path, budget) == Step::StopWarp || fault)
      break;
  }
  warp.isQueued = findNext();
  if (warp.isQueued)
    queue.push_back(&warp);
}
