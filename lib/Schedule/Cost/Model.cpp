// Turns counts of work into times on one device.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

// The constants were fitted to the times of the speed fuzzer's programs on an
// H200. What differs most between GPUs comes from the device's description.

#include "Model.h"

#include <cmath>

using namespace mlir;
using namespace mlir::fuser;

/// The clock of a GPU under load, in cycles a microsecond.
static constexpr double kClock = 1750;
/// An SM starts four warps' instructions in a cycle.
static constexpr double kInstructionsPerCycle = 128;
/// A copy reaches this share of the memory's peak.
static constexpr double kUsableBandwidth = 0.93;
/// L2 has two halves, and each keeps a copy of what its SMs read in the other.
static constexpr double kUsableCache = 0.5;
/// A sector that is asked for again costs this share of one from memory, and so
/// much more if L2 has lost it.
static constexpr double kRefetched = 0.4, kMissed = 0.55;
/// An SM's cycles for each line and sector of a request.
static constexpr double kLoadedLine = 0.55;
static constexpr double kStoredLine = 3.4, kStoredSector = 0.15;
/// The microseconds of a load from busy memory, of a launch, and of blocks that
/// meet through global memory.
static constexpr double kLatency = 0.9, kLaunch = 2.5, kMeeting = 3;
/// An SM starts a block in so many microseconds at best.
static constexpr double kBlockStart = 0.08;
/// What one SM holds.
static constexpr double kRegisters = 65536, kBlocks = 32;
/// A thread's registers beside its loads and states, and the most it may have.
static constexpr double kOtherRegisters = 18, kMaxRegisters = 255;

/// The assembler keeps about this share of an unrolled loop's loads in flight.
static constexpr double kHeldWords = 0.5;
/// Half of the fitted programs are priced within this share of their time.
static constexpr double kError = 0.12;

/// Units that work at once also wait for each other, so the time is a little
/// more than the longest of theirs.
static double overlap(ArrayRef<double> times) {
  constexpr double kNorm = 2.75;
  double sum = 0;
  for (double time : times)
    sum += std::pow(time, kNorm);
  return std::pow(sum, 1 / kNorm);
}

double Price::getTotal() const {
  return overlap({memory, cache, instructions}) + overhead;
}

bool Price::isNearFloor() const {
  return !isClearlyLess(floor + overhead, getTotal() * (1 - kError));
}

bool fuser::isClearlyLess(double lhs, double rhs) {
  return lhs < rhs * (1 - kError);
}

PriceAttr Price::getAttr(MLIRContext *context, StringRef plan) const {
  auto toNanoseconds = [](double time) {
    constexpr double kForever = 1e15;
    return std::llround(std::min(time, kForever) * 1e3);
  };
  return PriceAttr::get(context, plan, toNanoseconds(getTotal()),
                        toNanoseconds(memory), toNanoseconds(cache),
                        toNanoseconds(instructions), toNanoseconds(overhead));
}

CostModel::CostModel(DeviceAttr device) {
  DeviceAttr typical =
      DeviceAttr::getTypical(device.getContext(), device.getCapability());
  auto get = [&](int64_t (DeviceAttr::*figure)() const) {
    int64_t own = (device.*figure)();
    return static_cast<double>(own ? own : (typical.*figure)());
  };
  multiprocessors = get(&DeviceAttr::getMultiprocessors);
  threads = get(&DeviceAttr::getThreadsPerSM);
  sharedBytes = get(&DeviceAttr::getSharedPerBlock);
  bytesPerMicrosecond = get(&DeviceAttr::getBandwidth) * 1e3 * kUsableBandwidth;
  cacheBytes = get(&DeviceAttr::getCache);
}

double CostModel::getMemoryTime(double bytes) const {
  return bytes / bytesPerMicrosecond;
}

double CostModel::getCacheTime(const CacheTraffic &traffic) const {
  return (traffic.loadedLines * kLoadedLine +
          traffic.storedLines * kStoredLine +
          traffic.storedSectors * kStoredSector) /
         (multiprocessors * kClock);
}

double CostModel::getInstructionTime(double instructions) const {
  return instructions / (multiprocessors * kClock * kInstructionsPerCycle);
}

/// Each wave of resident blocks sits through all of a thread's waits.
double CostModel::getLatencyTime(const Work &work) const {
  double registers =
      std::min(kOtherRegisters + work.words * kHeldWords, kMaxRegisters);
  double resident = std::floor(std::min(
      {kRegisters / registers / work.blockThreads, threads / work.blockThreads,
       kBlocks, sharedBytes / std::max(work.sharedBytes, 1.0)}));
  double waves = work.blocks / (multiprocessors * std::max(resident, 1.0));
  return std::max(std::max(waves, 1.0) * work.waits * kLatency,
                  work.blocks / multiprocessors * kBlockStart);
}

double CostModel::getUsableCache() const { return cacheBytes * kUsableCache; }

int64_t CostModel::getInstructionsPerByte() const {
  return std::llround(std::ceil(getMemoryTime(1) / getInstructionTime(1)));
}

int64_t CostModel::getInstructionsPerLaunch() const {
  return static_cast<int64_t>(
      llvm::PowerOf2Ceil(std::llround(kLaunch / getInstructionTime(1))));
}

Price CostModel::price(const Work &work) const {
  // A grid of few blocks leaves the other SMs idle.
  double crowding = std::max(multiprocessors / std::max(work.blocks, 1.0), 1.0);
  Price price;
  price.memory =
      overlap({getMemoryTime(work.bytes + work.refetched * kRefetched +
                             work.missed * kMissed),
               getLatencyTime(work)});
  price.cache = getCacheTime(work.traffic) * crowding;
  price.instructions = getInstructionTime(work.instructions) * crowding;
  // Registers that do not fit are spilled through L1. A weight is not held, but
  // loaded from there when it is needed.
  double room =
      std::min(kRegisters / work.blockThreads / work.minBlocks, kMaxRegisters);
  double held = kOtherRegisters + work.words - work.weightWords;
  price.cache *= std::max(held / room, 1.0);
  price.overhead = kLaunch + work.meetings * kMeeting;
  price.floor = getMemoryTime(work.bytes);
  price.rereads = getMemoryTime(work.reread);
  return price;
}
