// Describes calls and their timings in JSON.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_RUNTIME_REPORT_H
#define FUSER_RUNTIME_REPORT_H

#include "fuser/Runtime/Model.h"

namespace mlir::fuser::runtime {

/// Says all that is needed to make the call without this library: its outputs,
/// results, scratch memory and launches, and also its guards and the report.
/// docs/command-line.md lists the fields.
llvm::json::Value describe(const Explanation &explanation,
                           const DeviceInfo &device);

/// Compiles to PTX, and returns that description as indented text.
llvm::Expected<std::string> emitLaunchDescription(const Model &model,
                                                  ArrayRef<Argument> arguments,
                                                  const DeviceInfo &device);

/// Times each launch of a call, over any number of whole runs.
class Profiler {
public:
  Profiler(const Call &call, Device &device);

  /// To be called from `RunOptions::launcher`.
  llvm::Error measure(DeviceKernel &kernel, const Launch &launch);
  /// Returns each launch, with its median time and its resources.
  llvm::json::Value getReport();

private:
  struct Entry {
    LaunchInfo launch;
    KernelResources resources;
    std::vector<double> seconds;
  };

  Device &device;
  std::vector<Entry> entries;
  size_t numMeasured = 0;
};

} // namespace mlir::fuser::runtime

#endif // FUSER_RUNTIME_REPORT_H
