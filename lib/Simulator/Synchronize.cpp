//===- Synchronize.cpp - Barriers, warp collectives and spin-waits --------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Machine.h"

#include "llvm/ADT/STLExtras.h"

using namespace mlir::fuser::sim;

//===----------------------------------------------------------------------===//
// Blocks and clusters
//===----------------------------------------------------------------------===//

Machine::Step Machine::barrier(Warp &warp, Path path,
                               const Instruction &instruction) {
  Block &block = *warp.block;
  addPath(warp, {path.pc, path.lanes, Path::AtBarrier});
  if (block.numArrived && block.barrierPc != path.pc) {
    failWaiting("divergent-barrier", warp, path,
                "waits at another barrier than the rest of its block");
    return Step::Stop;
  }
  block.barrierPc = path.pc;
  block.numArrived += llvm::popcount(path.lanes);
  block.numVotes +=
      llvm::popcount(test(warp, instruction.operands[0], path.lanes));
  // If some threads have exited, this never completes, and is reported then.
  if (block.numArrived != launch.block.volume())
    return Step::Stop;

  for (Warp &member : block.warps) {
    member.paths = {{path.pc + 1, member.live}};
    if (!instruction.result.isConstant) {
      Register &result = get(member, instruction.result);
      std::fill_n(result.lanes<uint32_t>(), kWarpSize, block.numVotes);
      result.setUndefined(kAllLanes, 0);
    }
    wake(member);
  }
  block.numArrived = block.numVotes = 0;
  if (checks)
    order.barrier(block.history);
  return Step::StopWarp;
}

void Machine::completeClusterPhase(Cluster &cluster) {
  cluster.numMissing = cluster.numLiveThreads;
  cluster.completed = std::exchange(cluster.arriving, nullptr);
  for (Block &block : cluster.blocks) {
    for (Warp &warp : block.warps) {
      warp.released |= std::exchange(warp.arrived, 0);
      if (warp.live)
        wake(warp);
    }
  }
}

Machine::Step Machine::arriveAtCluster(Warp &warp, Path path,
                                       const Instruction &instruction) {
  if (LaneMask again = path.lanes & (warp.arrived | warp.released)) {
    failWaiting("divergent-barrier", warp, {path.pc, again},
                "arrives at its cluster's barrier twice without waiting");
    return Step::Stop;
  }
  Cluster &cluster = *warp.block->cluster;
  if (checks)
    cluster.arriving =
        order.arrive(*warp.history, path.lanes, instruction.order.releases,
                     cluster.arriving);
  warp.arrived |= path.lanes;
  cluster.numMissing -= llvm::popcount(path.lanes);
  if (cluster.numMissing == 0)
    completeClusterPhase(cluster);
  return Step::Continue;
}

Machine::Step Machine::waitForCluster(Warp &warp, Path path) {
  if (path.lanes & ~warp.released) {
    addPath(warp, {path.pc, path.lanes, Path::Waiting});
    return Step::Stop;
  }
  warp.released &= ~path.lanes;
  warp.sawCluster |= path.lanes;
  if (checks)
    order.acquire(*warp.history, path.lanes, warp.block->cluster->completed);
  return Step::Continue;
}

//===----------------------------------------------------------------------===//
// Warps
//===----------------------------------------------------------------------===//

/// Runs a collective for the lanes of `path`, which all name each other.
bool Machine::exchange(Warp &warp, Path path, const Instruction &instruction) {
  if (instruction.opcode == Opcode::SyncWarp) {
    if (checks)
      order.syncWarp(*warp.history, path.lanes);
    return true;
  }

  Reg input = instruction.operands[1];
  Register &result = get(warp, instruction.result);
  const Register &values = get(warp, input);
  uint32_t *out = result.lanes<uint32_t>();
  auto broadcast = [&](uint32_t value) {
    for (unsigned lane : EachLane(path.lanes))
      out[lane] = value;
  };
  // A mask with some undefined bits is still of use, so it counts as defined.
  LaneMask undefined = 0;

  switch (instruction.opcode) {
  case Opcode::Shuffle: {
    const uint32_t *sources =
        get(warp, instruction.operands[2]).lanes<uint32_t>();
    LaneMask members = get(warp, instruction.operands[0])
                           .lanes<uint32_t>()[firstLane(path.lanes)];
    LaneMask exited = members & warp.history->lanes & ~warp.live;
    for (unsigned lane : EachLane(path.lanes)) {
      LaneMask source = laneBit(sources[lane]);
      if (source & exited) {
        failWaiting("divergent-shuffle", warp, {path.pc, laneBit(lane)},
                    "shuffles from lane " + llvm::Twine(sources[lane]) +
                        ", which has exited");
        return false;
      }
      out[lane] =
          source & path.lanes ? values.lanes<uint32_t>()[sources[lane]] : ~0U;
      if (source & (~path.lanes | values.undefined))
        undefined |= laneBit(lane);
    }
    break;
  }
  case Opcode::Ballot:
    broadcast(test(warp, input, path.lanes));
    break;
  case Opcode::Match:
    broadcast(0);
    for (unsigned lane : EachLane(path.lanes))
      for (unsigned other : EachLane(path.lanes))
        if (values.get(input.type, lane) == values.get(input.type, other))
          out[lane] |= laneBit(other);
    break;
  default: {
    // Each step leaves the total so far in the lane that it took in.
    std::vector<Register> carry(Register::getFootprint(4));
    uint32_t total = values.lanes<uint32_t>()[firstLane(path.lanes)];
    for (unsigned lane : EachLane(path.lanes & (path.lanes - 1))) {
      carry[0].lanes<uint32_t>()[lane] = total;
      instruction.function(result, carry[0], values, values, laneBit(lane), 32);
      total = out[lane];
    }
    broadcast(total);
    undefined = values.undefined & path.lanes ? kAllLanes : 0;
  }
  }

  result.setUndefined(path.lanes, undefined);
  if (simulation.trapNaN && instruction.opcode == Opcode::Shuffle) {
    for (unsigned lane : EachLane(path.lanes))
      if (values.nan & path.lanes &
          laneBit(get(warp, instruction.operands[2]).lanes<uint32_t>()[lane]))
        result.nan |= laneBit(lane);
    result.nanOrigin = values.nanOrigin;
  }
  return true;
}

Machine::Step Machine::collective(Warp &warp, Path &path,
                                  const Instruction &instruction) {
  // Take along those who have been waiting here.
  llvm::erase_if(warp.paths, [&](const Path &other) {
    if (other.pc == path.pc)
      path.lanes |= other.lanes;
    return other.pc == path.pc;
  });

  const uint32_t *masks = get(warp, instruction.operands[0]).lanes<uint32_t>();
  LaneMask waiting = 0;
  for (LaneMask rest = path.lanes; rest;) {
    unsigned leader = firstLane(rest);
    LaneMask team = masks[leader] & warp.live;
    LaneMask present = (team & path.lanes) | laneBit(leader);
    for (unsigned lane : EachLane(present)) {
      if (masks[lane] == masks[leader] && team & laneBit(lane))
        continue;
      failWaiting("divergent-shuffle", warp, {path.pc, laneBit(lane)},
                  masks[lane] & laneBit(lane)
                      ? "passes another mask than the lanes that name it"
                      : "is not in the mask that it passes");
      return Step::Stop;
    }
    if (present != team)
      waiting |= present;
    else if (!exchange(warp, {path.pc, team}, instruction))
      return Step::Stop;
    rest &= ~present;
  }

  if (waiting)
    addPath(warp, {path.pc, waiting, Path::Waiting});
  path.lanes &= ~waiting;
  return path.lanes ? Step::Continue : Step::Stop;
}

//===----------------------------------------------------------------------===//
// Spin-waits
//===----------------------------------------------------------------------===//

bool Machine::isRepeatedPoll(Warp &warp, Path path, uint64_t address) {
  if (std::exchange(warp.pollEpoch, progress) != progress)
    warp.polls.clear();
  // The shift keeps clear of the keys that the set reserves.
  uint64_t poll = llvm::hash_combine(path.pc, path.lanes, address) >> 1;
  return !warp.polls.insert(poll).second;
}

Machine::Step Machine::yield(Warp &warp, Path path, bool isSpinning) {
  // Others sometimes get in after an atomic access, as their order may matter.
  if (!isSpinning && random() % 4 != 0)
    return Step::Continue;
  numIdlePolls += isSpinning;
  addPath(warp,
          {path.pc + 1, path.lanes, isSpinning ? Path::Spinning : Path::Ready});
  return Step::StopWarp;
}
