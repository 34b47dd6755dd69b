// Runs a program on host arrays, whichever the device.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_RUN_EXECUTION_H
#define FUSER_RUN_EXECUTION_H

#include "HostTensor.h"
#include "fuser/Runtime/Autotune.h"
#include "fuser/Runtime/Model.h"

namespace mlir::fuser::run {

/// Copies the arguments to the device, makes the call, and copies the results
/// back. A scalar comes back as a tensor of rank 0. With `tuning`, it
/// autotunes each program before its first call.
llvm::Expected<std::vector<HostTensor>>
execute(const runtime::Model &model, ArrayRef<runtime::Argument> arguments,
        runtime::Executor &executor, const runtime::RunOptions &options,
        const runtime::TuningOptions *tuning);

} // namespace mlir::fuser::run

#endif // FUSER_RUN_EXECUTION_H
