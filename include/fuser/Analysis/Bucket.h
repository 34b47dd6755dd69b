// Answers questions about the example inputs, and guards the answers.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_ANALYSIS_BUCKET_H
#define FUSER_ANALYSIS_BUCKET_H

// A heuristic never sees an example's size. It asks whether the size is at most
// some limit, or a multiple of some factor, and the answer becomes a guard,
// whether it was yes or no. Every input that passes the guards would have had
// the same answers. So the schedule is a function of the bucket alone, and a
// result does not depend on which call came first.

#include "fuser/Analysis/SizeAnalysis.h"
#include "llvm/ADT/MapVector.h"

namespace mlir::fuser {

class Bucket {
public:
  explicit Bucket(const SizeAnalysis &sizes);

  /// Returns whether the example inputs give the size a value. If they do not,
  /// each question is answered from the size's known range alone.
  bool knows(Expr size) { return evaluate(size).has_value(); }
  bool isAtMost(Expr size, int64_t limit);
  bool isAtLeast(Expr size, int64_t limit) {
    return knows(size) ? !isAtMost(size, limit - 1)
                       : size.getRange().min >= limit;
  }
  /// Returns the first of the ascending `steps` that the size does not exceed,
  /// or `kUnbounded` if there is none.
  int64_t roundUp(Expr size, ArrayRef<int64_t> steps);
  static constexpr int64_t kUnbounded = INT64_MAX;

  /// Returns whether the size is a multiple of `factor` because one of its own
  /// factors is a suitable multiple. After `commit`, a new analysis shows that
  /// in the size's coefficient.
  bool isMultiple(Expr size, int64_t factor);
  /// Returns the largest power of two, up to `limit`, that divides the size.
  int64_t getFactor(Expr size, int64_t limit);
  /// Returns whether the size as a whole is a multiple of `factor`. The guard
  /// then says nothing about the size's own factors.
  bool isWholeMultiple(Expr size, int64_t factor);

  /// Adds guards for the arguments' layouts, for whether each extent is zero,
  /// and for whether each reduced extent is 1.
  static void specialize(func::FuncOp function);

  /// A guard is a condition on one size.
  struct Guard {
    Interval range;
    int64_t factor = 1;
  };
  /// Adds a guard that a user wrote. Fails if the example does not pass it.
  LogicalResult assume(Expr size, Guard guard);
  const llvm::MapVector<Expr, Guard> &getGuards() const { return guards; }

  /// Writes the guards into the function. A new `SizeAnalysis` sees them.
  void commit();

private:
  std::optional<int64_t> evaluate(Expr size);
  std::optional<int64_t> evaluate(const Atom &atom);
  std::optional<int64_t> evaluate(const SizeAnalysis::Definition &definition);
  Attribute fold(Value scalar);
  /// Folds a value whose operands have been folded already.
  Attribute foldOne(Value scalar);
  void narrow(Expr size, Interval range);
  void askTheBasics();
  void askIfExact(Operation *op);
  void askIfStructural(TensorOpInterface op);
  /// Guards a symbol to its value, if that is a multiple of `factor` and
  /// divides `multiple`. All other values share one guard.
  void pinIfRound(Expr symbol, int64_t factor, int64_t multiple);

  const SizeAnalysis &sizes;
  bool isGeneric;
  DenseMap<Value, Attribute> folded;
  llvm::MapVector<Expr, Guard> guards;
  SmallVector<std::pair<Value, Layout>> layouts;
};

} // namespace mlir::fuser

#endif // FUSER_ANALYSIS_BUCKET_H
