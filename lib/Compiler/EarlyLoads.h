//===- EarlyLoads.h - Keeps a thread's loads in flight together -*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A kernel loads and computes in every thread, and branches only around its
// stores. Both LLVM and the driver's compiler would sink a load into the one
// branch that uses it, where its latency adds to that of all before it.
//
//===----------------------------------------------------------------------===//

#ifndef FUSER_LIB_COMPILER_EARLYLOADS_H
#define FUSER_LIB_COMPILER_EARLYLOADS_H

#include "llvm/IR/Module.h"
#include "llvm/IR/ValueHandle.h"

namespace mlir::fuser {

/// While this lives, LLVM leaves the loads of inputs and of shared memory where
/// they are.
class PinnedLoads {
public:
  explicit PinnedLoads(llvm::Module &module);
  PinnedLoads(const PinnedLoads &) = delete;
  PinnedLoads &operator=(const PinnedLoads &) = delete;
  ~PinnedLoads();

private:
  /// The function whose calls use the loads, unless it was dropped as unused.
  llvm::WeakVH pin;
};

/// Replaces each branch that the driver's compiler could sink a load into with
/// a predicated store, which LLVM does not emit by itself.
void predicateStores(llvm::Function &function);

} // namespace mlir::fuser

#endif // FUSER_LIB_COMPILER_EARLYLOADS_H
