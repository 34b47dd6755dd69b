//===- Passes.h - The two ends of the pipeline ------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FUSER_COMPILER_PASSES_H
#define FUSER_COMPILER_PASSES_H

#include "fuser/Compiler/Pipeline.h"
#include "mlir/Pass/Pass.h"

namespace mlir::fuser {

/// The spellings of `KernelFormat` in a pass option.
llvm::cl::ValuesClass getKernelFormatValues();

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "fuser/Compiler/Passes.h.inc"

} // namespace mlir::fuser

#endif // FUSER_COMPILER_PASSES_H
