//===- StreamedLoads.h - Keeps a product's matrix out of L1 -----*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Fuser gives the tensor cores the rows, which a block reads again and again,
// as their first factor. The second is the matrix, which is read once, half a
// cache line at a time, and would push the rows out of L1.
//
//===----------------------------------------------------------------------===//

#ifndef FUSER_LIB_COMPILER_STREAMEDLOADS_H
#define FUSER_LIB_COMPILER_STREAMEDLOADS_H

#include "llvm/IR/Function.h"

namespace mlir::fuser {

/// Makes the wide loads of that matrix pass by L1, and bring whole lines to L2.
/// LLVM has no such loads of its own.
void streamMatrices(llvm::Function &function);

} // namespace mlir::fuser

#endif // FUSER_LIB_COMPILER_STREAMEDLOADS_H
