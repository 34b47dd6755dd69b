// Searches the schedulers' parameters for the ones that suit a call best.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_RUNTIME_AUTOTUNE_H
#define FUSER_RUNTIME_AUTOTUNE_H

// The search knows no scheduler and no parameter by name. It starts from what
// the heuristics chose, and takes the kernels in turn. It doubles and halves
// each parameter; when no such step gains, it doubles one and halves another,
// since their product often has to cover a row.

#include "fuser/Runtime/Program.h"

#include <map>

namespace mlir::fuser::runtime {

/// Holds a scheduler's parameters for one kernel, by name.
using KernelParameters = std::map<std::string, int64_t>;

/// A trial is one candidate, which differs from the best one before it in a
/// single kernel.
struct Trial {
  enum class Outcome {
    Measured,
    /// It gave the code of an earlier candidate, and was not run.
    Duplicate,
    /// It could not be compiled or launched.
    Refused,
    /// Its results differ from the default's by more than rounding.
    Wrong,
  };

  unsigned kernel = 0;
  KernelParameters parameters;
  Outcome outcome = Outcome::Measured;
  /// This is the cost of the whole call, as `Device::rate` gives it.
  double cost = 0;
  /// This says why the candidate was not measured.
  std::string problem;
};

struct TuningReport {
  /// For each kernel.
  std::vector<KernelParameters> defaults, best;
  double defaultCost = 0, bestCost = 0;
  std::vector<Trial> trials;
};

struct TuningOptions {
  /// For each kernel.
  unsigned maxCandidates = 64;
  /// The stream, and the simulator's options for the runs that are checked.
  RunOptions run;
  /// Gets a line of text for each step. An error ends the search.
  function_ref<llvm::Error(StringRef)> progress;
};

/// From now on `program` uses the winner for arguments with these sizes,
/// strides, alignments and integers, in every process that shares the disk
/// cache. The arguments are left as they are.
llvm::Expected<TuningReport> autotune(Program &program,
                                      ArrayRef<Argument> arguments,
                                      Executor &executor,
                                      const TuningOptions &options);

StringRef getName(Trial::Outcome outcome);

} // namespace mlir::fuser::runtime

#endif // FUSER_RUNTIME_AUTOTUNE_H
