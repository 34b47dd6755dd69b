//===- Machine.cpp - Starts, schedules and retires warps ------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Machine.h"

#include "llvm/ADT/STLExtras.h"

#include <chrono>
#include <cstring>
#include <numeric>

using namespace mlir::fuser;
using namespace mlir::fuser::sim;

/// Two are enough to vary the order of blocks, and keep the host's caches warm.
static constexpr uint64_t kUsualResidentClusters = 2;
/// How often each running warp may poll, with no thread anywhere touching
/// global memory, before more blocks are started, and before it is a deadlock.
static constexpr uint64_t kPollsBeforeStarting = 4, kPollsBeforeDeadlock = 4096;
static constexpr std::chrono::milliseconds kInterruptPeriod{20};
/// A simulated address keeps this much of the host address's alignment.
static constexpr uintptr_t kPreservedAlignment = 4096;

Machine::Machine(const Program &program, const Launch &launch,
                 Simulation &simulation, llvm::ArrayRef<ByteState *> states,
                 uint64_t capacity)
    : program(program), launch(launch), simulation(simulation),
      checks(simulation.checks), random(simulation.seed),
      constants(program.constants),
      clusterGrid{launch.grid.x / launch.cluster.x,
                  launch.grid.y / launch.cluster.y,
                  launch.grid.z / launch.cluster.z},
      maxResidentClusters(capacity / launch.cluster.volume()) {
  for (const Variable &variable : program.variables) {
    Region region;
    region.space = variable.space;
    region.name = variable.name;
    region.base = Address::getBase(regions.size());
    region.size = variable.size;
    region.offset = variable.offset;
    region.bytes = const_cast<uint8_t *>(variable.initializer.data());
    region.isWritable = variable.space != Space::Constant;
    region.canRace = variable.space == Space::Shared;
    if (variable.isDynamicShared) {
      region.name = "shared memory";
      region.size = launch.dynamicSharedMemory;
      region.offset = program.staticSharedSize;
    }
    regions.push_back(region);
  }
  bindParameters(states);

  for (uint64_t i = 0; i < llvm::alignTo(launch.block.volume(), kWarpSize);
       ++i) {
    Dim3 id = delinearize(i, launch.block);
    threadIds[0].push_back(id.x);
    threadIds[1].push_back(id.y);
    threadIds[2].push_back(id.z);
  }

  numWaitingClusters = clusterGrid.volume();
  nextCluster = random() % numWaitingClusters;
  do
    clusterStride = 1 + random() % numWaitingClusters;
  while (std::gcd(clusterStride, numWaitingClusters) != 1);
}

void Machine::bindParameters(llvm::ArrayRef<ByteState *> states) {
  auto getBegin = [](const BufferInfo &buffer) {
    return reinterpret_cast<uintptr_t>(buffer.begin);
  };
  auto isWritable = [](const BufferInfo &buffer) {
    return buffer.access != BufferInfo::Access::ReadOnly;
  };

  for (auto [index, parameter] : llvm::enumerate(program.parameters)) {
    Bits value = 0;
    std::memcpy(&value, launch.arguments[index],
                parameter.reg.type.getStoreSize());
    value &= ~Bits{0} >> (128 - parameter.reg.type.bits);

    if (parameter.isPointer) {
      const BufferInfo *buffer = llvm::find_if(
          launch.buffers, [parameter = index](const BufferInfo &buffer) {
            return buffer.parameter == parameter;
          });
      Region region;
      region.space = Space::Global;
      region.name = buffer->name;
      region.base = Address::getBase(regions.size()) +
                    getBegin(*buffer) % kPreservedAlignment;
      region.size = buffer->size;
      region.bytes = static_cast<uint8_t *>(const_cast<void *>(buffer->begin));
      region.states = states[buffer - launch.buffers.begin()];
      region.buffer = buffer;
      region.isWritable = isWritable(*buffer);
      region.hasGaps = checks && region.isWritable && hasGaps(*buffer);
      region.canRace =
          llvm::any_of(launch.buffers, [&](const BufferInfo &other) {
            return isWritable(other) &&
                   getBegin(other) < getBegin(*buffer) + buffer->size &&
                   getBegin(*buffer) < getBegin(other) + other.size;
          });
      regions.push_back(region);
      value = region.base + (static_cast<uint64_t>(value) - getBegin(*buffer));
    }
    for (unsigned lane = 0; lane < kWarpSize; ++lane)
      constants[parameter.reg.position].set(parameter.reg.type, lane, value);
  }
}

void Machine::startBlock(Block &block) {
  uint32_t numThreads = launch.block.volume();
  block.numLiveThreads = numThreads;
  block.shared.reset(program.staticSharedSize + launch.dynamicSharedMemory,
                     kUnwritten);
  block.visits.clear();
  block.warps.resize(llvm::divideCeil(numThreads, kWarpSize));
  block.history.warps.resize(block.warps.size());
  for (auto [index, warp] : llvm::enumerate(block.warps)) {
    warp.block = &block;
    warp.index = index;
    warp.live = llvm::maskTrailingOnes<LaneMask>(
        std::min<unsigned>(kWarpSize, numThreads - index * kWarpSize));
    warp.arrived = warp.released = warp.sawCluster = 0;
    warp.history = &block.history.warps[index];
    *warp.history = {&block.history, warp.index, warp.live};
    warp.frame.resize(program.frameSize);
    // Like a register, a local array may be read early if nothing comes of it.
    warp.local.reset(kWarpSize * program.localSize, kUndefined);
    warp.paths = {{0, warp.live}};
    wake(warp);
  }
}

void Machine::startCluster() {
  if (retiredClusters.empty())
    retiredClusters.push_back(&clusters.emplace_back());
  Cluster &cluster = *retiredClusters.back();
  retiredClusters.pop_back();
  --numWaitingClusters;
  ++numResidentClusters;
  nextCluster = (nextCluster + clusterStride) % clusterGrid.volume();
  noteProgress();

  cluster.blocks.resize(launch.cluster.volume());
  cluster.numLiveThreads = cluster.blocks.size() * launch.block.volume();
  cluster.numMissing = cluster.numLiveThreads;
  cluster.arriving = cluster.completed = nullptr;
  Dim3 origin = delinearize(nextCluster, clusterGrid);
  for (auto [rank, block] : llvm::enumerate(cluster.blocks)) {
    Dim3 inner = delinearize(rank, launch.cluster);
    block.cluster = &cluster;
    block.rank = rank;
    block.index = {origin.x * launch.cluster.x + inner.x,
                   origin.y * launch.cluster.y + inner.y,
                   origin.z * launch.cluster.z + inner.z};
    block.history = {(block.index.z * launch.grid.y + block.index.y) *
                             launch.grid.x +
                         block.index.x,
                     static_cast<uint32_t>(nextCluster)};
    startBlock(block);
  }
}

void Machine::addPath(Warp &warp, Path path) {
  for (Path &other : warp.paths) {
    if (other.pc == path.pc &&
        (other.state == Path::AtBarrier) == (path.state == Path::AtBarrier)) {
      other.lanes |= path.lanes;
      other.state = std::min(other.state, path.state);
      return;
    }
  }
  warp.paths.push_back(path);
}

void Machine::wake(Warp &warp) {
  for (Path &path : warp.paths)
    if (path.state == Path::Waiting)
      path.state = Path::Ready;
  if (!std::exchange(warp.isQueued, true))
    queue.push_back(&warp);
}

Machine::Step Machine::exit(Warp &warp, Path path) {
  Block &block = *warp.block;
  Cluster &cluster = *block.cluster;
  unsigned count = llvm::popcount(path.lanes);
  warp.live &= ~path.lanes;
  block.numLiveThreads -= count;
  cluster.numLiveThreads -= count;
  noteProgress();

  // Warp collectives and the cluster's barrier do not wait for the departed.
  wake(warp);
  cluster.numMissing -= llvm::popcount(path.lanes & ~warp.arrived);
  if (cluster.numMissing == 0 && cluster.numLiveThreads != 0)
    completeClusterPhase(cluster);

  if (block.numLiveThreads == 0 && checks) {
    checkVisits(warp, path);
    races.forget(getSharedLocation(block), block.shared.bytes.size());
  }
  if (cluster.numLiveThreads == 0) {
    --numResidentClusters;
    retiredClusters.push_back(&cluster);
  }
  return Step::Stop;
}

llvm::Error Machine::run() {
  using Clock = std::chrono::steady_clock;
  Clock::time_point nextPoll = Clock::now() + kInterruptPeriod;
  uint64_t wanted = launch.cooperative
                        ? maxResidentClusters
                        : std::min(kUsualResidentClusters, maxResidentClusters);

  while (!fault) {
    // Those who spin may be waiting for a block that would be running by now.
    if (numWaitingClusters && numResidentClusters < maxResidentClusters &&
        numIdlePolls > kPollsBeforeStarting * queue.size())
      wanted = std::min(2 * numResidentClusters, maxResidentClusters);
    while (numWaitingClusters && numResidentClusters < wanted)
      startCluster();
    if (numResidentClusters == 0)
      break;
    if (queue.empty() || numIdlePolls > kPollsBeforeDeadlock * queue.size()) {
      failStall();
      break;
    }

    std::swap(queue[random() % queue.size()], queue.back());
    Warp &warp = *queue.back();
    queue.pop_back();
    runWarp(warp);

    if (simulation.isInterrupted && Clock::now() > nextPoll) {
      if (simulation.isInterrupted())
        return makeError(ErrorKind::Interrupted, "the simulation of " +
                                                     program.name +
                                                     " was interrupted");
      nextPoll = Clock::now() + kInterruptPeriod;
    }
  }

  if (!fault)
    checkOutputs();
  deliverReports();
  if (fault)
    return llvm::make_error<KernelFault>(std::move(fault->message),
                                         std::move(fault->details));
  return llvm::Error::success();
}
