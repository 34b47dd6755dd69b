// Transforms the loops of a stage whose domain is spelled with digits.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_LIB_SCHEDULE_SCHEDULERS_NAMEDLOOPS_H
#define FUSER_LIB_SCHEDULE_SCHEDULERS_NAMEDLOOPS_H

#include "Digits.h"

namespace mlir::fuser {

/// Names a stage's loops, so that one recipe serves stages that lack some.
class NamedLoops {
public:
  /// A loop that the stage does not have is `kNone`, and so are its parts.
  using Name = int;
  static constexpr Name kNone = 0;

  /// Starts with a loop for each digit.
  NamedLoops(Schedule &schedule, StageOp stage, const Spelling &spelling);

  SmallVector<Name> get(ArrayRef<Expr> digits) const {
    return llvm::map_to_vector(
        digits, [&](Expr digit) { return byDigit.lookup(digit); });
  }
  Name merge(ArrayRef<Name> parts);
  std::pair<Name, Name> split(Name name, int64_t factor);
  /// Puts the loops in this order, and gives them these types.
  void arrange(ArrayRef<std::pair<Name, ParallelType>> loops);
  int64_t find(Name name) const {
    return llvm::find(names, name) - names.begin();
  }

  Recipe recipe;
  /// The axes of extent 1 that iterate, and those that reduce.
  SmallVector<Name> keptUnits, reducedUnits;

private:
  void moveToEnd(Name name);

  SmallVector<Name> names;
  DenseMap<Expr, Name> byDigit;
  Name next = kNone + 1;
};

} // namespace mlir::fuser

#endif // FUSER_LIB_SCHEDULE_SCHEDULERS_NAMEDLOOPS_H
