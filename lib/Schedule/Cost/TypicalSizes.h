// Numbers that stand for the sizes of a bucket.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_LIB_SCHEDULE_COST_TYPICALSIZES_H
#define FUSER_LIB_SCHEDULE_COST_TYPICALSIZES_H

// A price needs numbers, and a plan may not depend on the example's. So each
// dynamic size is guarded to lie between two steps, and one fixed number stands
// for all that do. That number is odd: whatever is known to divide a size shows
// in its coefficient already.

#include "fuser/Analysis/Bucket.h"

namespace mlir::fuser {

class TypicalSizes {
public:
  /// Each step is `ratio` times the one before it.
  TypicalSizes(const SizeAnalysis &sizes, Bucket &bucket, double ratio);

  /// The value of a size, or of an index whose variables are set. Where data
  /// decides an index, it is scattered over its range.
  int64_t get(Expr expr);
  /// The value of a size, as one factor of a count.
  double count(Expr size) {
    return static_cast<double>(std::max<int64_t>(get(size), 0));
  }
  void set(Expr variable, int64_t value) { values[variable.getAtom()] = value; }

private:
  int64_t get(const Atom &atom);
  int64_t choose(const Atom &symbol);

  const SizeAnalysis &sizes;
  Bucket &bucket;
  double ratio;
  DenseMap<const Atom *, int64_t> values;
};

} // namespace mlir::fuser

#endif // FUSER_LIB_SCHEDULE_COST_TYPICALSIZES_H
