//===- Memory.cpp - Loads, stores and atomics, with their checks ----------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Machine.h"
#include "Operations.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/Sequence.h"

#include <cstring>

using namespace mlir::fuser;
using namespace mlir::fuser::sim;
using llvm::Twine;

static_assert(llvm::endianness::native == llvm::endianness::little,
              "a lane's low bytes are copied to and from memory as they are");

/// Calls `fn` with the size, as a constant if it is a common one, so that a
/// `memcpy` of that size is a single move.
template <typename Fn>
static void withSize(unsigned size, Fn &&fn) {
  switch (size) {
  case 2:
    return fn(std::integral_constant<unsigned, 2>());
  case 4:
    return fn(std::integral_constant<unsigned, 4>());
  case 8:
    return fn(std::integral_constant<unsigned, 8>());
  default:
    return fn(size);
  }
}

static uint8_t *getLaneBytes(Register &reg, ScalarType type, unsigned lane) {
  return reg.lanes<uint8_t>() + size_t{lane} * type.getLaneSize();
}

//===----------------------------------------------------------------------===//
// Checks
//===----------------------------------------------------------------------===//

bool Machine::resolve(Warp &warp, Path thread, uint64_t address, unsigned size,
                      unsigned alignment, bool isWrite, Target &target) {
  unsigned number = Address::getRegion(address);
  const Region &region = regions[number < regions.size() ? number : 0];
  uint64_t offset = (address & Address::kWithoutRank) - region.base;
  target = {&region, static_cast<int64_t>(offset), nullptr, nullptr, 0,
            nullptr};
  auto refuse = [&](llvm::StringRef kind, const Twine &note) {
    failAccess(kind, warp, thread, target,
               (isWrite ? "writes " : "reads ") + Twine(size) +
                   (size == 1 ? " byte of" : " bytes of"),
               note);
    return false;
  };

  if (LLVM_UNLIKELY(offset > region.size || size > region.size - offset))
    return refuse("out-of-bounds", "");
  if (LLVM_UNLIKELY(address & (alignment - 1)))
    return refuse("misaligned", "the access needs an alignment of " +
                                    Twine(alignment) +
                                    " bytes, and is off by " +
                                    Twine(address & (alignment - 1)));
  if (LLVM_UNLIKELY(isWrite && !region.isWritable))
    return refuse("read-only", "the kernel may only read it");

  Storage *storage = nullptr;
  if (region.space == Space::Local) {
    storage = &warp.local;
    offset += firstLane(thread.lanes) * program.localSize;
  } else if (region.space == Space::Shared) {
    target.owner = warp.block;
    if (uint64_t rank = address >> Address::kRankShift) {
      std::vector<Block> &blocks = warp.block->cluster->blocks;
      if (rank > blocks.size())
        return refuse("out-of-bounds",
                      "the address is in block " + Twine(rank - 1) +
                          " of a cluster of " + Twine(blocks.size()));
      target.owner = &blocks[rank - 1];
    }
    storage = &target.owner->shared;
    target.location = getSharedLocation(*target.owner) + region.offset + offset;
  }

  if (storage) {
    target.bytes = &storage->bytes[region.offset + offset];
    target.states = &storage->states[region.offset + offset];
  } else {
    target.bytes = region.bytes + offset;
    target.states = region.states ? region.states + offset : nullptr;
    target.location = reinterpret_cast<uintptr_t>(target.bytes);
  }

  if (LLVM_UNLIKELY(isWrite && region.hasGaps))
    for (unsigned i = 0; i < size; i += region.buffer->elementSize)
      if (!findIndex(*region.buffer, target.offset + i).second)
        return refuse("out-of-bounds", "that is between the tensor's elements");
  if (LLVM_UNLIKELY(checks && target.owner && target.owner != warp.block)) {
    if (!(warp.sawCluster & thread.lanes))
      return refuse("shared-race",
                    "it is the memory of another block, which may not have "
                    "started: the thread has passed no cluster barrier");
    if (target.owner->numLiveThreads == 0)
      return refuse("shared-race",
                    "it is the memory of another block, which has exited");
  }
  return true;
}

bool Machine::resolveAll(Warp &warp, Path path, const Instruction &instruction,
                         Target *targets) {
  const uint64_t *addresses =
      get(warp, instruction.operands[0]).lanes<uint64_t>();
  for (unsigned lane : EachLane(path.lanes))
    if (!resolve(warp, {path.pc, laneBit(lane)}, addresses[lane],
                 instruction.size, instruction.alignment,
                 instruction.opcode != Opcode::Load, targets[lane]))
      return false;

  if (!instruction.order.isAtomic &&
      targets[firstLane(path.lanes)].region->space == Space::Global)
    noteProgress();
  if (simulation.recordTraffic)
    countTraffic(path, instruction, targets);
  return true;
}

bool Machine::checkRead(Warp &warp, Path thread, const Target &target,
                        unsigned size, LaneMask &undefined) {
  if (!target.states)
    return true;
  for (unsigned i = 0; i < size; ++i) {
    if (target.states[i] == kWritten)
      continue;
    if (target.states[i] == kUndefined) {
      undefined |= thread.lanes;
      continue;
    }
    Target byte = target;
    byte.offset += i;
    failAccess("unwritten-read", warp, thread, byte, "reads",
               "nothing has written it yet; if another thread should have, a "
               "barrier is missing");
    return false;
  }
  return true;
}

bool Machine::checkRace(Warp &warp, Path thread, const Target &target,
                        bool isWrite, bool changes) {
  if (!target.region->canRace)
    return true;
  const Instruction &instruction = program.instructions[thread.pc];
  const BlockHistory &block = warp.block->history;
  Access access{block.id,
                thread.lanes,
                block.clock,
                thread.pc,
                warp.index,
                isWrite,
                instruction.order.isAtomic};
  if (target.owner && target.owner != warp.block)
    target.owner->visits[uint64_t{block.id} << 16 | warp.index << 8 |
                         firstLane(thread.lanes)] = access;

  std::optional<Access> earlier = races.record(
      target.location, instruction.size, access, *warp.history, changes);
  if (earlier)
    failRace(warp, thread, target, isWrite, *earlier);
  return !earlier;
}

bool Machine::checkStoredValue(Warp &warp, Path path, Reg value,
                               unsigned offset, const Target *targets) {
  const Register &reg = get(warp, value);
  auto refuse = [&](llvm::StringRef kind, unsigned lane, const Twine &verb,
                    const Twine &note) {
    Target element = targets[lane];
    element.offset += offset;
    failAccess(kind, warp, {path.pc, laneBit(lane)}, element, verb, note);
    return false;
  };

  for (unsigned lane : EachLane(checks ? reg.undefined & path.lanes : 0))
    if (targets[lane].region->space == Space::Global)
      return refuse("undefined-value", lane, "writes an undefined value to",
                    "the value depends on a variable that was never "
                    "initialized, or on a lane that took no part in a shuffle");

  if (!simulation.trapNaN)
    return true;
  for (unsigned lane : EachLane(path.lanes & ~reg.undefined)) {
    bool hasOrigin = reg.nan & laneBit(lane);
    if (!(value.type.isFloat() ? isNaN(reg.get(value.type, lane), value.type)
                               : hasOrigin))
      continue;
    const Instruction &origin =
        program.instructions[hasOrigin ? reg.nanOrigin : path.pc];
    const std::string &location = program.locations[origin.location];
    refuse("nan", lane, "writes a NaN to",
           Twine(origin.opcode == Opcode::Load ? "it was read from memory"
                                               : "it first appeared") +
               (location.empty() ? " earlier" : " at ") + location);
    fault->details.location = location;
    return false;
  }
  return true;
}

/// A block's memory goes with it, so it must outlive the accesses of others.
void Machine::checkVisits(Warp &warp, Path path) {
  for (const auto &entry : warp.block->visits) {
    const Access &visit = entry.second;
    if (llvm::any_of(warp.block->warps, [&](const Warp &member) {
          return llvm::any_of(llvm::seq(kWarpSize), [&](unsigned lane) {
            return !order.getUnordered(visit, *member.history, lane);
          });
        }))
      continue;
    failWaiting("shared-race", warp, path,
                "ends its block with no cluster barrier after " +
                    describeThread(visit.block, visit.warp, visit.lanes) +
                    " used the block's shared memory");
    return;
  }
}

//===----------------------------------------------------------------------===//
// Instructions
//===----------------------------------------------------------------------===//

Machine::Step Machine::load(Warp &warp, Path path,
                            const Instruction &instruction) {
  Target targets[kWarpSize];
  if (!resolveAll(warp, path, instruction, targets))
    return Step::Stop;
  bool isAtomic = instruction.order.isAtomic;
  bool isSpinning =
      isAtomic &&
      isRepeatedPoll(warp, path, targets[firstLane(path.lanes)].location);

  LaneMask undefined = 0;
  for (unsigned lane : EachLane(checks && !isSpinning ? path.lanes : 0)) {
    Path thread{path.pc, laneBit(lane)};
    const Target &target = targets[lane];
    if (!checkRead(warp, thread, target, instruction.size, undefined) ||
        !checkRace(warp, thread, target, /*isWrite=*/false, /*changes=*/false))
      return Step::Stop;
    if (isAtomic)
      order.readAtomic(*warp.history, lane, target.location, instruction.order);
  }

  unsigned offset = 0;
  for (Reg part : instruction.parts) {
    Register &reg = get(warp, part);
    withSize(part.type.getStoreSize(), [&](auto size) {
      for (unsigned lane : EachLane(path.lanes)) {
        Bits value = 0;
        std::memcpy(&value, targets[lane].bytes + offset, size);
        reg.set(part.type, lane, value);
      }
    });
    if (part.type.bits % 8)
      for (unsigned lane : EachLane(path.lanes))
        reg.set(part.type, lane,
                reg.get(part.type, lane) % (Bits{1} << part.type.bits));

    // As in registers, a value counts as defined if any of it is.
    LaneMask undefinedHere = 0;
    unsigned size = part.type.getStoreSize();
    for (unsigned lane : EachLane(undefined))
      if (!llvm::is_contained(
              llvm::ArrayRef(targets[lane].states + offset, size), kWritten))
        undefinedHere |= laneBit(lane);
    reg.setUndefined(path.lanes, undefinedHere);
    if (simulation.trapNaN)
      traceNaN(warp, path, part, {});
    offset += size;
  }
  return isAtomic ? yield(warp, path, isSpinning) : Step::Continue;
}

Machine::Step Machine::store(Warp &warp, Path path,
                             const Instruction &instruction) {
  Target targets[kWarpSize];
  if (!resolveAll(warp, path, instruction, targets))
    return Step::Stop;

  // Each lane's bytes are assembled first, to compare them with the old ones.
  size_t size = instruction.size;
  llvm::SmallVector<uint8_t, 16 * kWarpSize> staged;
  staged.resize_for_overwrite(size * kWarpSize);
  unsigned offset = 0;
  for (Reg part : instruction.parts) {
    if (!checkStoredValue(warp, path, part, offset, targets))
      return Step::Stop;
    Register &reg = get(warp, part);
    withSize(part.type.getStoreSize(), [&](auto partSize) {
      for (unsigned lane : EachLane(path.lanes))
        std::memcpy(&staged[lane * size + offset],
                    getLaneBytes(reg, part.type, lane), partSize);
    });
    offset += part.type.getStoreSize();
  }

  bool isAtomic = instruction.order.isAtomic;
  for (unsigned lane : EachLane(path.lanes)) {
    const Target &target = targets[lane];
    const uint8_t *bytes = &staged[lane * size];
    if (checks) {
      if (!checkRace(warp, {path.pc, laneBit(lane)}, target, /*isWrite=*/true,
                     std::memcmp(target.bytes, bytes, size) != 0))
        return Step::Stop;
      if (isAtomic)
        order.writeAtomic(*warp.history, lane, target.location,
                          instruction.order, /*isUpdate=*/false);
      if (ByteState *state = target.states)
        for (Reg part : instruction.parts)
          state =
              std::fill_n(state, part.type.getStoreSize(),
                          get(warp, part).undefined & laneBit(lane) ? kUndefined
                                                                    : kWritten);
    }
    std::memcpy(target.bytes, bytes, size);
  }
  if (!isAtomic)
    return Step::Continue;
  noteProgress();
  return yield(warp, path, /*isSpinning=*/false);
}

Machine::Step Machine::update(Warp &warp, Path path,
                              const Instruction &instruction) {
  Target targets[kWarpSize];
  if (!resolveAll(warp, path, instruction, targets) ||
      !checkStoredValue(warp, path, instruction.operands[1], 0, targets))
    return Step::Stop;

  ScalarType type = instruction.result.type;
  Register &old = get(warp, instruction.result);
  const Register &a = get(warp, instruction.operands[1]),
                 &b = get(warp, instruction.operands[2]);
  Register updated[1 + kWarpSize];
  LaneMask undefined = 0;
  bool changes = false;

  // The lanes take their turns in no particular order.
  int turn = static_cast<int>(random() % kWarpSize);
  for (unsigned rotated : EachLane(llvm::rotr(path.lanes, turn))) {
    unsigned lane = (rotated + turn) % kWarpSize;
    Path thread{path.pc, laneBit(lane)};
    const Target &target = targets[lane];
    if (checks) {
      if (!checkRead(warp, thread, target, instruction.size, undefined))
        return Step::Stop;
      // What an update acquires comes before its own write, which in turn is
      // part of what it releases.
      order.readAtomic(*warp.history, lane, target.location, instruction.order);
      if (!checkRace(warp, thread, target, /*isWrite=*/true, /*changes=*/true))
        return Step::Stop;
      order.writeAtomic(*warp.history, lane, target.location, instruction.order,
                        /*isUpdate=*/true);
    }
    Bits before = 0;
    std::memcpy(&before, target.bytes, instruction.size);
    old.set(type, lane, before);
    instruction.function(*updated, old, a, b, thread.lanes, instruction.bits);
    Bits after = updated->get(type, lane);
    std::memcpy(target.bytes, &after, instruction.size);
    changes |= after != before;
  }
  old.setUndefined(path.lanes, undefined);

  if (changes)
    noteProgress();
  return yield(
      warp, path,
      !changes &&
          isRepeatedPoll(warp, path, targets[firstLane(path.lanes)].location));
}
