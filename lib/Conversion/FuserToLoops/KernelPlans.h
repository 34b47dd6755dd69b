// Checks that a function's kernels can be lowered, and plans each one.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_LIB_CONVERSION_FUSERTOLOOPS_KERNELPLANS_H
#define FUSER_LIB_CONVERSION_FUSERTOLOOPS_KERNELPLANS_H

#include "fuser/Analysis/LoopNest.h"

namespace mlir::fuser {

struct KernelPlan {
  std::unique_ptr<LoopNest> nest;
  IntegerType indexType;
};
using KernelPlans = DenseMap<Operation *, KernelPlan>;

/// Checks the schedules, and adds guards for what their lowering assumes. A
/// kernel whose results are all empty gets no plan.
FailureOr<KernelPlans> planKernels(func::FuncOp function,
                                   const SizeAnalysis &sizes);

} // namespace mlir::fuser

#endif // FUSER_LIB_CONVERSION_FUSERTOLOOPS_KERNELPLANS_H
