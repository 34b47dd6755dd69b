//===- Faults.cpp - Explains what a kernel did wrong ----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Machine.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir::fuser;
using namespace mlir::fuser::sim;
using llvm::formatv;
using llvm::StringRef;
using llvm::Twine;

//===----------------------------------------------------------------------===//
// From addresses to indices
//===----------------------------------------------------------------------===//

/// The axes that move through memory, from the largest stride down.
static llvm::SmallVector<size_t> getAxesByStride(const BufferInfo &buffer) {
  llvm::SmallVector<size_t> axes;
  for (size_t axis = 0; axis < buffer.strides.size(); ++axis)
    if (buffer.strides[axis] != 0 && buffer.sizes[axis] > 1)
      axes.push_back(axis);
  llvm::sort(axes, [&](size_t a, size_t b) {
    return std::abs(buffer.strides[a]) > std::abs(buffer.strides[b]);
  });
  return axes;
}

std::pair<llvm::SmallVector<int64_t>, bool>
mlir::fuser::sim::findIndex(const BufferInfo &buffer, int64_t offset) {
  int64_t rest = llvm::divideFloorSigned(offset, int64_t{buffer.elementSize});
  llvm::SmallVector<size_t> axes = getAxesByStride(buffer);
  if (axes.empty()) {
    llvm::SmallVector<int64_t> index(std::max<size_t>(buffer.sizes.size(), 1));
    index.back() = rest;
    return {index, rest == 0};
  }

  llvm::SmallVector<int64_t> index(buffer.sizes.size());
  bool isElement = true;
  for (size_t axis : axes) {
    int64_t stride = std::abs(buffer.strides[axis]), size = buffer.sizes[axis];
    int64_t steps = llvm::divideFloorSigned(rest, stride);
    rest -= steps * stride;
    isElement &= steps >= 0 && steps < size;
    index[axis] = buffer.strides[axis] < 0 ? size - 1 - steps : steps;
  }
  return {index, isElement && rest == 0};
}

bool mlir::fuser::sim::hasGaps(const BufferInfo &buffer) {
  llvm::SmallVector<size_t> axes = getAxesByStride(buffer);
  int64_t span = 1, numElements = 1;
  for (size_t axis : llvm::reverse(axes)) {
    if (std::abs(buffer.strides[axis]) < span)
      return false;
    span += std::abs(buffer.strides[axis]) * (buffer.sizes[axis] - 1);
    numElements *= buffer.sizes[axis];
  }
  return numElements < span;
}

const SharedBuffer *Machine::findSharedBuffer(const Target &target) const {
  if (target.region->space != Space::Shared || program.sharedBuffers.empty() ||
      target.region->offset != program.staticSharedSize)
    return nullptr;
  for (const SharedBuffer &buffer : llvm::reverse(program.sharedBuffers))
    if (static_cast<int64_t>(buffer.offset) <= target.offset)
      return &buffer;
  return &program.sharedBuffers.front();
}

//===----------------------------------------------------------------------===//
// Messages
//===----------------------------------------------------------------------===//

static std::string formatList(llvm::ArrayRef<int64_t> values) {
  return formatv("[{0}]", llvm::iterator_range(values));
}

std::string Machine::describeThread(uint32_t block, unsigned warp,
                                    LaneMask lanes) const {
  Dim3 b = delinearize(block, launch.grid);
  Dim3 t = delinearize(warp * kWarpSize + firstLane(lanes), launch.block);
  return formatv("block ({0}, {1}, {2}) thread ({3}, {4}, {5})", b.x, b.y, b.z,
                 t.x, t.y, t.z);
}

/// Collects a report, which becomes the launch's fault when it is complete.
class Machine::Fault {
public:
  Fault(Machine &machine, StringRef kind, std::optional<uint32_t> pc)
      : machine(machine) {
    details.kind = kind;
    details.kernel = machine.program.name;
    details.location = getLocation(pc);
    details.seed = machine.simulation.seed;
    message =
        getPrefix(pc) + details.kind + " in kernel " + details.kernel + ":";
  }
  Fault(const Fault &) = delete;

  ~Fault() {
    note() << "the simulator's seed is " + Twine(details.seed);
    if (!machine.fault)
      machine.fault = Report{std::move(message), std::move(details)};
  }

  Fault &operator<<(const Twine &text) {
    message += " " + text.str();
    return *this;
  }
  Fault &note() {
    message += "\n  note:";
    return *this;
  }
  Fault &noteAt(uint32_t pc) {
    message += "\n  " + getPrefix(pc) + "note:";
    return *this;
  }

  Fault &thread(uint32_t block, unsigned warp, LaneMask lanes) {
    return *this << details.threads.emplace_back(
               machine.describeThread(block, warp, lanes));
  }
  Fault &thread(const Warp &warp, LaneMask lanes) {
    return thread(warp.block->history.id, warp.index, lanes);
  }

  Fault &place(const Target &target) {
    const Region &region = *target.region;
    if (region.space == Space::None)
      return *this << "an address that points into no buffer";
    details.tensor = region.name;
    const SharedBuffer *shared = machine.findSharedBuffer(target);
    if (region.buffer) {
      details.index = findIndex(*region.buffer, target.offset).first;
    } else if (shared) {
      details.tensor = shared->name;
      details.index = {llvm::divideFloorSigned(
          target.offset - static_cast<int64_t>(shared->offset),
          int64_t{shared->elementSize})};
    } else {
      details.index = {target.offset};
      return *this << details.tensor + " at byte " + Twine(target.offset);
    }
    return *this << details.tensor + formatList(details.index) +
                        (shared ? " in shared memory" : "");
  }

private:
  const std::string &getLocation(std::optional<uint32_t> pc) const {
    const Program &program = machine.program;
    return program.locations[pc ? program.instructions[*pc].location : 0];
  }
  std::string getPrefix(std::optional<uint32_t> pc) const {
    return getLocation(pc).empty() ? "" : getLocation(pc) + ": ";
  }

  Machine &machine;
  std::string message;
  KernelFault::Details details;
};

void Machine::failAccess(StringRef kind, Warp &warp, Path thread,
                         const Target &target, const Twine &verb,
                         const Twine &note) {
  Fault report(*this, kind, thread.pc);
  (report.thread(warp, thread.lanes) << verb).place(target);
  if (std::string text = note.str(); !text.empty())
    report.note() << text;

  const Region &region = *target.region;
  if (kind != "out-of-bounds" || region.space == Space::None)
    return;
  if (region.buffer && !region.buffer->sizes.empty())
    report.note() << region.name + " has sizes " +
                         formatList(region.buffer->sizes) + " and strides " +
                         formatList(region.buffer->strides);
  else
    report.note() << region.name + " has " + Twine(region.size) + " bytes";
}

void Machine::failRace(Warp &warp, Path thread, const Target &target,
                       bool isWrite, const Access &earlier) {
  Fault report(*this, target.owner ? "shared-race" : "global-race", thread.pc);
  (report.thread(warp, thread.lanes) << (isWrite ? "writes" : "reads"))
      .place(target);
  report.noteAt(earlier.pc).thread(earlier.block, earlier.warp, earlier.lanes)
      << (earlier.isWrite ? "wrote it," : "read it,")
      << (earlier.block == warp.block->history.id
              ? "and no barrier lies between the two"
              : "and no release and acquire order the two");
}

void Machine::failWaiting(StringRef kind, Warp &warp, Path path,
                          const Twine &problem) {
  Fault report(*this, kind, path.pc);
  report.thread(warp, path.lanes) << problem;
  if (!kind.starts_with("divergent") && kind != "deadlock")
    return;

  // Show one of those that it waits for: in its own warp, for a shuffle.
  llvm::ArrayRef<Warp> others = warp.block->warps;
  if (kind == "divergent-shuffle")
    others = warp;
  for (const Warp &other : others) {
    for (const Path &elsewhere : other.paths) {
      if (elsewhere.pc == path.pc)
        continue;
      report.noteAt(elsewhere.pc).thread(other, elsewhere.lanes)
          << (elsewhere.state == Path::AtBarrier ? "waits at this barrier"
                                                 : "is here");
      return;
    }
  }
  for (const Warp &other : others) {
    if (LaneMask exited = other.history->lanes & ~other.live) {
      report.note().thread(other, exited) << "has exited";
      return;
    }
  }
}

void Machine::failStall() {
  // Of all who are stuck, blame the one that the others are likely waiting for.
  enum Cause { Shuffle, Spin, Barrier, ClusterBarrier };
  std::optional<std::tuple<Cause, Warp *, Path>> worst;
  for (Cluster &cluster : clusters) {
    for (Block &block : cluster.blocks) {
      for (Warp &warp : block.warps) {
        for (Path path : warp.paths) {
          bool atCluster =
              program.instructions[path.pc].opcode == Opcode::ClusterWait;
          Cause cause = path.state == Path::AtBarrier ? Barrier
                        : path.state != Path::Waiting ? Spin
                        : atCluster                   ? ClusterBarrier
                                                      : Shuffle;
          if (cause == Shuffle && warp.isQueued)
            continue;
          if (!worst || cause < std::get<Cause>(*worst))
            worst = {cause, &warp, path};
        }
      }
    }
  }

  auto [cause, warp, path] = *worst;
  switch (cause) {
  case Shuffle:
    return failWaiting("divergent-shuffle", *warp, path,
                       "waits for lanes of its mask that never come");
  case Barrier:
    return failWaiting("divergent-barrier", *warp, path,
                       "waits at a barrier that only " +
                           Twine(warp->block->numArrived) + " of " +
                           Twine(launch.block.volume()) + " threads reach");
  case ClusterBarrier:
    return failWaiting("deadlock", *warp, path,
                       "waits at its cluster's barrier, at which " +
                           Twine(warp->block->cluster->numMissing) +
                           " threads never arrive");
  case Spin:
    std::string problem = "spins on memory that no running thread changes";
    if (numWaitingClusters)
      problem += ", while blocks that do not fit on the device wait to start";
    return failWaiting("deadlock", *warp, path, problem);
  }
}

void Machine::checkOutputs() {
  for (const Region &region : regions) {
    if (!region.states || !region.buffer->isFinal || region.hasGaps)
      continue;
    ByteState *end = region.states + region.size;
    ByteState *first = std::find(region.states, end, kUnwritten);
    if (first == end)
      continue;
    Fault report(*this, "unwritten-output", std::nullopt);
    (report << "no thread writes").place({&region, first - region.states});
    return;
  }
}
