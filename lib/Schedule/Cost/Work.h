// Counts what a scheduled kernel does.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_LIB_SCHEDULE_COST_WORK_H
#define FUSER_LIB_SCHEDULE_COST_WORK_H

// The counts come from the loop nest, and so serve every scheduler alike.

#include "Sweep.h"

namespace mlir::fuser {

/// What requests do to L1 and L2.
struct CacheTraffic {
  /// The 128-byte lines that loads look up in L1.
  double loadedLines = 0;
  /// The lines and sectors of stores, which all go through to L2.
  double storedLines = 0, storedSectors = 0;

  void add(const Requests &requests, bool isStore);
};

/// How a kernel goes over one of its inputs or results.
struct Grain {
  CacheTraffic traffic;
  /// The size of the tensor.
  double bytes = 0;
  /// The tensor's axis along which neighbouring lanes or threads lie.
  int64_t across = kNoAxis;
  /// The tensor's axis that is sorted or scanned.
  int64_t ordered = kNoAxis;
};

struct Work {
  static Work count(KernelOp kernel, const LoopNest &nest,
                    const SizeAnalysis &sizes, TypicalSizes &typical);

  /// The bytes that must come from device memory or go to it, and those of them
  /// that an earlier pass has read.
  double bytes = 0, reread = 0;
  /// The bytes that one block asks of L2 after another has, and those of them
  /// in tensors that L2 cannot hold.
  double refetched = 0, missed = 0;
  CacheTraffic traffic;
  /// Summed over all threads.
  double instructions = 0;

  double blocks = 1, blockThreads = 1, sharedBytes = 0;
  /// The blocks that the kernel asks to fit one SM, which caps its registers.
  double minBlocks = 1;
  /// The registers that a thread's loads and states occupy together.
  double words = 0;
  /// Those of them that are loaded from tensors small enough to stay in L1.
  double weightWords = 0;
  /// How often a thread waits for memory or for its block, one after another.
  double waits = 0;
  /// How often blocks meet through global memory.
  double meetings = 0;

  /// By the kernel's block arguments and results.
  DenseMap<Value, Grain> grains;
};

} // namespace mlir::fuser

#endif // FUSER_LIB_SCHEDULE_COST_WORK_H
