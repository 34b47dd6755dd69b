// Keeps memory alive for as long as a captured graph may use it.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_PYTHON_CAPTURE_H
#define FUSER_PYTHON_CAPTURE_H

#include "Framework.h"

namespace mlir::fuser::python {

/// A graph holds only addresses. Unless the framework itself runs the capture
/// and reserves them, it would give the memory of a call's workspace to other
/// arrays, which each replay would then overwrite.
struct CapturedMemory {
  /// Null if `stream` is not being captured, or if the framework of `like`
  /// takes care of the memory.
  static CapturedMemory *find(Device &device, Stream stream, const Array &like);
  /// Lets go of the memory of the graphs that are gone.
  static void releaseUnused();

  std::vector<Array> arrays;
  std::vector<ManagedMemory> blocks;
};

} // namespace mlir::fuser::python

#endif // FUSER_PYTHON_CAPTURE_H
