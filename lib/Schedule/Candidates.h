// The ways to schedule a kernel, and the choice among them.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_LIB_SCHEDULE_CANDIDATES_H
#define FUSER_LIB_SCHEDULE_CANDIDATES_H

// Each scheduler that takes a kernel proposes parameters. Once their guards are
// facts, a candidate is tried on a copy of the kernel. Its loop nest proves it,
// and gives the counts that the model prices.

#include "Cost/Model.h"
#include "fuser/Schedule/Scheduler.h"

namespace mlir::fuser {

struct Candidate {
  Candidate(const Scheduler &scheduler, const Fusion &fusion,
            const Heuristics &heuristics)
      : scheduler(&scheduler), parameters(scheduler.getParameters(fusion)),
        heuristics(heuristics) {}
  /// The scheduler's name, and the parameters that are not 1.
  std::string describe() const;

  const Scheduler *scheduler;
  SmallVector<Heuristics::Parameter> parameters;
  Heuristics heuristics;
  /// Whether these are not the parameters that the scheduler prefers.
  bool isAlternative = false;
  /// Empty until it is priced, and if its loop nest cannot be built.
  std::optional<Price> price;
  /// For each of the kernel's inputs and then each result, once it is priced.
  SmallVector<Grain, 0> grains;
};

struct Proposal {
  KernelOp kernel;
  /// Empty if no scheduler takes the kernel, and only the first if the kernel
  /// is not worth pricing.
  SmallVector<Candidate, 1> candidates;
};

/// Whether some of the fusion's accesses may fall across the grain.
bool isIrregular(const Fusion &fusion);
/// Whether a price could change the plan enough to pay for the time to compile,
/// and for the variants that the guards on dynamic sizes bring.
bool isWorthPricing(const Fusion &fusion, Bucket &bucket);

/// Asks the schedulers about each kernel, and commits the guards.
SmallVector<Proposal, 1> propose(Schedule &schedule,
                                 ArrayRef<KernelOp> kernels);
/// The cheapest candidate that is legal; null if none is.
Candidate *choose(Schedule &schedule, Proposal &proposal);
/// Whether a candidate computes the kernel, if its scheduler cannot be sure.
bool isLegal(Schedule &schedule, KernelOp kernel, const Candidate &candidate);

/// The cheapest way to run a kernel, with its price. Empty if there is none.
std::optional<Candidate> appraise(Schedule &schedule, KernelOp kernel);

} // namespace mlir::fuser

#endif // FUSER_LIB_SCHEDULE_CANDIDATES_H
