//===- Machine.h - One launch on the simulator ------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FUSER_LIB_SIMULATOR_MACHINE_H
#define FUSER_LIB_SIMULATOR_MACHINE_H

#include "RaceDetector.h"

#include "fuser/Runtime/Error.h"
#include "fuser/Simulator/Simulator.h"

#include "llvm/ADT/DenseSet.h"

#include <map>
#include <random>

namespace mlir::fuser::sim {

/// What is known of a byte of memory.
enum ByteState : uint8_t {
  kUnwritten,
  kWritten,
  /// Written, with a value that depends on something never initialized.
  kUndefined,
};

/// What fresh memory holds: a NaN in every format, and -1.
constexpr uint8_t kGarbageByte = 0xff;

/// Memory of a block or of a warp, with a state for each byte.
struct Storage {
  std::vector<uint8_t> bytes;
  std::vector<ByteState> states;

  void reset(size_t size, ByteState state) {
    bytes.assign(size, kGarbageByte);
    states.assign(size, state);
  }
};

/// What the region bits of an address stand for.
struct Region {
  Space space = Space::None;
  llvm::StringRef name;
  /// The address of the first byte, and the number of bytes.
  uint64_t base = 0, size = 0;
  /// Shared and local memory: where the region starts in its storage.
  uint64_t offset = 0;
  /// Global and constant memory. Without states, every byte counts as written.
  uint8_t *bytes = nullptr;
  ByteState *states = nullptr;
  const BufferInfo *buffer = nullptr;
  bool isWritable = true, canRace = false;
  /// Whether some of the bytes lie between the tensor's elements.
  bool hasGaps = false;
};

/// The lanes of a warp that are at one instruction.
struct Path {
  enum State : uint8_t {
    Ready,
    /// Polling memory in vain, so the warp's other paths go first.
    Spinning,
    /// Will try its instruction again when something has changed.
    Waiting,
    AtBarrier,
  };

  uint32_t pc;
  LaneMask lanes;
  State state = Ready;
};

struct Block;
struct Cluster;

struct Warp {
  Block *block = nullptr;
  WarpHistory *history = nullptr;
  uint32_t index = 0;
  LaneMask live = 0;
  /// All but the path that is running.
  llvm::SmallVector<Path, 4> paths;
  bool isQueued = false;
  std::vector<Register> frame;
  Storage local;

  /// At the cluster's barrier: the lanes that have arrived in this phase, and
  /// those whose phase is complete but who have not waited yet.
  LaneMask arrived = 0, released = 0;
  /// The lanes that have waited once, and so know that the cluster has started.
  LaneMask sawCluster = 0;

  /// What the warp has polled since the launch last made progress.
  llvm::SmallDenseSet<uint64_t> polls;
  uint64_t pollEpoch = 0;
};

struct Block {
  Cluster *cluster = nullptr;
  Dim3 index;
  uint32_t rank = 0, numLiveThreads = 0;
  std::vector<Warp> warps;
  Storage shared;
  BlockHistory history;

  /// The barrier that is filling up.
  uint32_t barrierPc = 0, numArrived = 0, numVotes = 0;
  /// The last access of each thread of another block to this one's memory.
  llvm::DenseMap<uint64_t, Access> visits;
};

/// The unit that starts and retires; a single block without clusters.
struct Cluster {
  std::vector<Block> blocks;
  uint32_t numLiveThreads = 0, numMissing = 0;
  const Release *arriving = nullptr, *completed = nullptr;
};

/// Where the access of one lane lands.
struct Target {
  const Region *region;
  /// From the region's first byte.
  int64_t offset;
  uint8_t *bytes;
  ByteState *states;
  /// Identifies the place among all global and shared memory.
  uint64_t location;
  /// The block whose shared memory it is.
  Block *owner;
};

/// Runs the blocks of a launch, a few at a time unless they must be resident
/// together, and switches between their warps at random.
///
/// A warp runs the ready path with the lowest address, which brings divergent
/// lanes back together. A path that must wait steps aside, so lanes may wait
/// for each other as they can on the hardware.
class Machine {
public:
  /// `states` has an entry for each of the launch's buffers, which may be null.
  /// `capacity` is the most blocks that the device can hold.
  Machine(const Program &program, const Launch &launch, Simulation &simulation,
          llvm::ArrayRef<ByteState *> states, uint64_t capacity);

  llvm::Error run();

private:
  /// What a path does after an instruction. One that stops has been put aside
  /// or has ended, or the launch has faulted.
  enum class Step { Continue, Stop, StopWarp };

  Register &get(Warp &warp, Reg reg) {
    return (reg.isConstant ? constants : warp.frame)[reg.position];
  }
  /// The lanes where a predicate holds.
  LaneMask test(Warp &warp, Reg predicate, LaneMask lanes);

  // Machine.cpp
  void bindParameters(llvm::ArrayRef<ByteState *> states);
  void startCluster();
  void startBlock(Block &block);
  void wake(Warp &warp);
  static void addPath(Warp &warp, Path path);
  Step exit(Warp &warp, Path path);

  // Execute.cpp
  void runWarp(Warp &warp);
  Step runPath(Warp &warp, Path path, unsigned &budget);
  Step execute(Warp &warp, Path &path, const Instruction &instruction);
  void compute(Warp &warp, Path path, const Instruction &instruction);
  void readSpecial(Warp &warp, Path path, const Instruction &instruction);
  void traceNaN(Warp &warp, Path path, Reg result, llvm::ArrayRef<Reg> sources);

  // Synchronize.cpp
  Step barrier(Warp &warp, Path path, const Instruction &instruction);
  Step arriveAtCluster(Warp &warp, Path path, const Instruction &instruction);
  Step waitForCluster(Warp &warp, Path path);
  void completeClusterPhase(Cluster &cluster);
  Step collective(Warp &warp, Path &path, const Instruction &instruction);
  bool exchange(Warp &warp, Path path, const Instruction &instruction);
  bool isRepeatedPoll(Warp &warp, Path path, uint64_t address);
  Step yield(Warp &warp, Path path, bool isSpinning);

  // Memory.cpp
  bool resolve(Warp &warp, Path thread, uint64_t address, unsigned size,
               unsigned alignment, bool isWrite, Target &target);
  bool resolveAll(Warp &warp, Path path, const Instruction &instruction,
                  Target *targets);
  bool checkRead(Warp &warp, Path thread, const Target &target, unsigned size,
                 LaneMask &undefined);
  bool checkRace(Warp &warp, Path thread, const Target &target, bool isWrite,
                 bool changes);
  bool checkStoredValue(Warp &warp, Path path, Reg value, unsigned offset,
                        const Target *targets);
  void checkVisits(Warp &warp, Path path);
  Step load(Warp &warp, Path path, const Instruction &instruction);
  Step store(Warp &warp, Path path, const Instruction &instruction);
  Step update(Warp &warp, Path path, const Instruction &instruction);

  // Reports.cpp
  Step print(Warp &warp, Path path, const Instruction &instruction);
  Step failAssertion(Warp &warp, Path path, const Instruction &instruction);
  /// Reads a value for one lane, and moves `address` past it. A bad address
  /// records a fault, and reads as zero.
  template <typename T>
  T readNext(Warp &warp, Path lane, uint64_t &address);
  std::string readString(Warp &warp, Path lane, uint64_t address);
  void countTraffic(Path path, const Instruction &instruction,
                    const Target *targets);
  void deliverReports();

  // Faults.cpp
  class Fault;
  void failAccess(llvm::StringRef kind, Warp &warp, Path thread,
                  const Target &target, const llvm::Twine &verb,
                  const llvm::Twine &note);
  void failRace(Warp &warp, Path thread, const Target &target, bool isWrite,
                const Access &earlier);
  void failWaiting(llvm::StringRef kind, Warp &warp, Path path,
                   const llvm::Twine &problem);
  void failStall();
  void checkOutputs();
  std::string describeThread(uint32_t block, unsigned warp,
                             LaneMask lanes) const;
  const SharedBuffer *findSharedBuffer(const Target &target) const;

  const Program &program;
  const Launch &launch;
  Simulation &simulation;
  const bool checks;
  std::mt19937_64 random;

  std::vector<Register> constants;
  std::vector<Region> regions;
  /// The x, y and z of each thread of a block.
  std::vector<uint32_t> threadIds[3];

  /// Clusters start in the order first, first + stride, ... modulo their count.
  Dim3 clusterGrid;
  uint64_t nextCluster = 0, clusterStride = 1;
  uint64_t numWaitingClusters = 0, numResidentClusters = 0, maxResidentClusters;
  std::deque<Cluster> clusters;
  std::vector<Cluster *> retiredClusters;
  std::vector<Warp *> queue;

  /// Counts the events that may end a spin-wait, and the polls since the last.
  uint64_t progress = 0, numIdlePolls = 0;
  void noteProgress() {
    ++progress;
    numIdlePolls = 0;
  }

  HappensBefore order;
  RaceDetector races{order};

  /// What each thread printed, keyed by block and thread.
  std::map<std::pair<uint32_t, uint32_t>, std::string> output;
  std::map<std::pair<bool, llvm::StringRef>, BufferTraffic> traffic;
  uint64_t executed = 0;

  struct Report {
    std::string message;
    KernelFault::Details details;
  };
  std::optional<Report> fault;
};

/// The position of `linear` in a box whose x runs fastest.
inline Dim3 delinearize(uint64_t linear, Dim3 box) {
  return {static_cast<uint32_t>(linear % box.x),
          static_cast<uint32_t>(linear / box.x % box.y),
          static_cast<uint32_t>(linear / box.x / box.y)};
}

/// The location of the first byte of a block's shared memory. No host address
/// has the top bit.
inline uint64_t getSharedLocation(const Block &block) {
  return uint64_t{1} << 63 | uint64_t{block.history.id} << 24;
}

/// The index of the element at a byte offset from a buffer's first byte, and
/// whether the element is one of the tensor's.
std::pair<llvm::SmallVector<int64_t>, bool> findIndex(const BufferInfo &buffer,
                                                      int64_t offset);

/// Whether a buffer's elements are distinct and leave room between them.
bool hasGaps(const BufferInfo &buffer);

} // namespace mlir::fuser::sim

#endif // FUSER_LIB_SIMULATOR_MACHINE_H
