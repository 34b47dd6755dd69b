// The loops in which a stage goes over its elements.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_LIB_SCHEDULE_COST_SWEEP_H
#define FUSER_LIB_SCHEDULE_COST_SWEEP_H

// An access has an offset in terms of the threads' coordinates and the loops'
// variables. Evaluating it for one warp shows how many sectors and cache lines
// a request touches, and the variables in it say how often that happens.

#include "TypicalSizes.h"
#include "fuser/Analysis/LoopNest.h"
#include "fuser/Support/Layout.h"

namespace mlir::fuser {

/// What all threads of a launch ask of memory for one access.
struct Requests {
  /// The instructions, each counted for every thread.
  double count = 0;
  /// The 128-byte lines and the sectors that each warp's request touches.
  double lines = 0, sectors = 0;
  /// The sectors that remain if each block gets every one only once.
  double fetched = 0;
  /// The registers that one thread's loads fill at a time.
  double words = 0;
};

class Sweep {
public:
  Sweep(const StagePlan &plan, const LoopNest &nest, TypicalSizes &numbers);

  /// Adds a loop inside the others, and returns its variable.
  Expr addLoop(double extent, bool isUnrolled);
  double countThreads() const;
  /// How often a thread's serial loops turn.
  double countTurns() const;
  /// How often all threads together compute something of this index.
  double countEvaluations(ArrayRef<Expr> index) const;
  Requests measure(Expr offset, int64_t bytes, bool isStore) const;
  /// The variables of its unrolled loops, from the outermost, and of its lanes.
  SmallVector<Expr> getUnrolled() const;
  /// The axis of an index along which neighbouring lanes or threads lie.
  int64_t findAcross(ArrayRef<Expr> index) const;

  const StagePlan &plan;
  Expr lane;
  /// The share of the stage's threads that take part.
  double share = 1;

private:
  struct Loop {
    Expr variable;
    double extent;
    bool isUnrolled;
  };

  double countRepeats(ArrayRef<Expr> index, bool onlyUnrolled = false) const;
  void visitTypicalPlace() const;
  bool visitThread(int64_t thread) const;
  std::pair<int64_t, int64_t> findPieces(Expr offset, int64_t bytes,
                                         ArrayRef<int64_t> addresses,
                                         bool isStore) const;
  double countFetched(Expr offset, int64_t bytes, int64_t pieces,
                      ArrayRef<int64_t> addresses, double sectors) const;

  const LoopNest &nest;
  TypicalSizes &numbers;
  SmallVector<Loop> loops;
};

} // namespace mlir::fuser

#endif // FUSER_LIB_SCHEDULE_COST_SWEEP_H
