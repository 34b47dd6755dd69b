// Makes kernels of ops, and rearranges kernels that have no schedule yet.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_LIB_SCHEDULE_KERNELS_H
#define FUSER_LIB_SCHEDULE_KERNELS_H

#include "Segments.h"
#include "fuser/Schedule/Schedule.h"
#include "llvm/ADT/StringSet.h"

namespace mlir::fuser {

class KernelBuilder {
public:
  explicit KernelBuilder(func::FuncOp function);

  /// Copies a segment's ops into a new kernel.
  KernelOp build(const Segment &segment);
  /// Makes the ops outside the kernels read the kernels' results.
  void redirectUses();
  /// Erases a kernel that was built only to be priced.
  void discard(Schedule &schedule, KernelOp kernel);

private:
  /// The op's own name, unless a copy of it in another kernel has that.
  std::string createName(Operation *op);

  llvm::MapVector<Value, Value> stored;
  llvm::StringSet<> names;
  int64_t nextNumber;
};

/// Replaces a kernel by one for each of its collectives and other outputs.
/// Fails if it is such a kernel already, or if it overwrites an argument.
LogicalResult cutIntoPlainKernels(KernelOp kernel);

/// Puts kernels that transpose around those that would read or write across
/// the grain, wherever that is cheaper.
void transposeAround(Schedule &schedule, KernelBuilder &kernels);

} // namespace mlir::fuser

#endif // FUSER_LIB_SCHEDULE_KERNELS_H
