// The kernels that a function's ops are grouped into.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_LIB_SCHEDULE_SEGMENTS_H
#define FUSER_LIB_SCHEDULE_SEGMENTS_H

#include "fuser/Analysis/SizeAnalysis.h"
#include "llvm/ADT/SetVector.h"

namespace mlir::fuser {

/// The ops of one future kernel. An op may be in several segments.
struct Segment {
  /// Producers come before their consumers.
  llvm::SetVector<Operation *> ops;
  /// The values that it stores.
  llvm::SetVector<Value> outputs;
  /// The tensors that it loads.
  llvm::SetVector<Value> inputs;
  /// Why it is not part of the segment before it.
  std::string why;
  /// The op before which its kernel goes.
  Operation *position = nullptr;
};

/// Groups the function's ops. Each segment reads only those before it.
SmallVector<Segment, 0> findSegments(func::FuncOp function, bool whole);

} // namespace mlir::fuser

#endif // FUSER_LIB_SCHEDULE_SEGMENTS_H
