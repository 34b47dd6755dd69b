//===- RegisterAllocation.cpp - Linear scan for the simulator -------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// An unrolled kernel has tens of thousands of values, and a cooperative launch
// thousands of warps, so the values must share registers. A write touches only
// the active lanes, so what is right for one thread is right for a divergent
// warp, provided that only registers with the same lane size share a place.
//
//===----------------------------------------------------------------------===//

#include "Program.h"

#include "llvm/ADT/STLExtras.h"

#include <queue>

using namespace mlir::fuser::sim;

namespace {
struct Interval {
  uint32_t begin = UINT32_MAX, end = 0;
  unsigned laneSize = 0;
  uint32_t position = 0;
};
} // namespace

template <typename Fn>
static void forEachRegister(Instruction &instruction, Fn &&fn) {
  auto visit = [&](Reg &reg) {
    if (!reg.isConstant)
      fn(reg);
  };
  visit(instruction.result);
  llvm::for_each(instruction.operands, visit);
  llvm::for_each(instruction.parts, visit);
}

static std::vector<Interval> computeIntervals(Program &program,
                                              unsigned numRegisters) {
  std::vector<Interval> intervals(numRegisters);
  // The head and the tail of each backward branch.
  std::vector<std::pair<uint32_t, uint32_t>> loops;
  for (uint32_t pc = 0; pc < program.instructions.size(); ++pc) {
    Instruction &instruction = program.instructions[pc];
    forEachRegister(instruction, [&](Reg reg) {
      Interval &interval = intervals[reg.position];
      interval.begin = std::min(interval.begin, pc);
      interval.end = pc;
      interval.laneSize = reg.type.getLaneSize();
    });
    if (instruction.opcode == Opcode::Jump ||
        instruction.opcode == Opcode::Branch)
      for (uint32_t target : instruction.targets)
        if (target <= pc)
          loops.emplace_back(target, pc);
  }

  // A value that enters a loop lives until the loop's last turn.
  llvm::sort(loops);
  for (Interval &interval : intervals)
    for (auto [head, tail] : loops)
      if (interval.begin < head && head <= interval.end)
        interval.end = std::max(interval.end, tail);
  return intervals;
}

void mlir::fuser::sim::allocateRegisters(Program &program,
                                         unsigned numVirtualRegisters) {
  std::vector<Interval> intervals =
      computeIntervals(program, numVirtualRegisters);

  auto endsLater = [](Interval *a, Interval *b) { return a->end > b->end; };
  std::priority_queue<Interval *, std::vector<Interval *>, decltype(endsLater)>
      live(endsLater);
  std::vector<uint32_t> freePositions[3];
  auto getFreeList = [&](Interval &interval) -> std::vector<uint32_t> & {
    return freePositions[interval.laneSize / 8];
  };

  std::vector<bool> isPlaced(numVirtualRegisters);
  for (uint32_t pc = 0; pc < program.instructions.size(); ++pc) {
    for (; !live.empty() && live.top()->end < pc; live.pop())
      getFreeList(*live.top()).push_back(live.top()->position);

    forEachRegister(program.instructions[pc], [&](Reg &reg) {
      Interval &interval = intervals[reg.position];
      if (!isPlaced[reg.position]) {
        isPlaced[reg.position] = true;
        live.push(&interval);
        if (std::vector<uint32_t> &free = getFreeList(interval); free.empty()) {
          interval.position = program.frameSize;
          program.frameSize += Register::getFootprint(interval.laneSize);
        } else {
          interval.position = free.back();
          free.pop_back();
        }
      }
      reg.position = interval.position;
    });
  }
}
