//===- Simulator.h - A GPU on the CPU, with checks --------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// The simulator runs the LLVM module that the NVPTX backend gets. Its "device
// memory" is ordinary host memory. docs/debugging.md describes the checks.
//
//===----------------------------------------------------------------------===//

#ifndef FUSER_SIMULATOR_SIMULATOR_H
#define FUSER_SIMULATOR_SIMULATOR_H

#include "fuser/Runtime/Device.h"

#include <functional>
#include <vector>

namespace mlir::fuser {

/// The memory traffic of one launch on one tensor or shared buffer.
struct BufferTraffic {
  std::string name;
  bool isShared = false;
  uint64_t bytesRead = 0, bytesWritten = 0;
  /// One request is one memory instruction, executed by one warp.
  uint64_t requests = 0;
  /// What the requests cost: 32-byte sectors of global memory, or passes over
  /// the banks of shared memory.
  uint64_t transactions = 0;
  /// Their cost with perfect coalescing, or without bank conflicts.
  uint64_t idealTransactions = 0;
};

struct KernelTraffic {
  std::string kernel;
  std::vector<BufferTraffic> buffers;
  /// The simulator's own instructions, each counted once for a warp.
  uint64_t instructions = 0;
};

/// The options and the reports of some launches, all from one thread.
struct Simulation {
  /// Look for races and for uses of unwritten data, which costs time and
  /// memory. Bad addresses, divergence and deadlock are always found.
  bool checks = true;
  /// Fault at the first store of a NaN, naming the line where it arose.
  bool trapNaN = false;
  /// Append an entry to `traffic` for each launch.
  bool recordTraffic = false;
  /// Decides the order of blocks, warps and lanes.
  uint64_t seed = 0;

  /// Polled every few milliseconds, on the launching thread. True
  /// ends the launch with `ErrorKind::Interrupted`.
  std::function<bool()> isInterrupted;
  /// Receives what a launch printed, in place of standard output.
  std::function<void(llvm::StringRef)> print;

  std::vector<KernelTraffic> traffic;
};

/// Formats a traffic report as one table for each launch.
std::string formatTraffic(llvm::ArrayRef<KernelTraffic> traffic);

/// Creates a simulator that has the limits of the best-known GPU of `chip`.
llvm::Expected<std::unique_ptr<Device>>
createSimulator(llvm::StringRef chip = "sm_90");

} // namespace mlir::fuser

#endif // FUSER_SIMULATOR_SIMULATOR_H
