//===- Domain.h - Turns scalar code over loops into tensor ops --*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Most ops say how to compute one element from its indices. Each such op is
// first written as scalar code, in a block whose arguments are the indices:
//
//   ^bb0(%i, %j):
//     %a = tensor.extract %x[%i, 2 * %j + 1]
//     %b = tensor.extract %bias[%j]
//     %c = math.exp %b
//     %d = arith.addf %a, %c
//
// Then each scalar is *lifted* to a tensor, with one axis for each loop that it
// depends on. Here `%a` is a slice of `%x`, `%c` is a map over `j` alone, and
// `%d` stretches that over `i`. An extract becomes views where its indices are
// affine, and a gather where they are not. What depends on no loop and on no
// tensor stays a scalar, on the host.
//
// So the result does not depend on where a producer puts its broadcasts, or on
// how many ops it puts into one body.
//
//===----------------------------------------------------------------------===//

#ifndef FUSER_LIB_CONVERSION_LINALGTOFUSER_DOMAIN_H
#define FUSER_LIB_CONVERSION_LINALGTOFUSER_DOMAIN_H

#include "Importer.h"

#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

namespace mlir::fuser::importer {

/// A set of loops, with one bit for each.
using LoopSet = uint64_t;
/// The loop that each axis of a tensor stands for.
using Labels = SmallVector<int64_t>;
/// The label of an axis of extent 1.
inline constexpr int64_t kNoLoop = -1;

inline LoopSet only(int64_t loop) { return LoopSet(1) << loop; }
Labels listLoops(LoopSet loops);

/// A tensor whose axes are `loops`, in their order, or a scalar on the host.
struct Lifted {
  Value value;
  LoopSet loops = 0;
};

/// An index that is `offset` plus a constant multiple of each of some loops.
struct AffineIndex {
  Expr offset;
  SmallVector<std::pair<int64_t, int64_t>, 2> loopsAndSteps;
  LoopSet loops = 0;
};

/// A value that is `combiner(accumulator, term)`, for an associative arith op.
struct Accumulation {
  StringRef combiner;
  Value term;
};

class Domain {
public:
  Domain(Importer &importer, ArrayRef<Expr> extents);

  // Writing the scalar code.

  ValueRange getIndices() { return body->getArguments(); }
  Value extract(Value tensor, ValueRange indices);
  /// Copies a body, on scalars or on tensors of rank 0, and gives what it
  /// yields. `loopIndices` stand for `linalg.index`.
  Results inlineBody(Block &block, ValueRange arguments,
                     ValueRange loopIndices = {});
  /// Refuses the current op unless all of the code can be lifted.
  LogicalResult verify();

  // Analysing it.

  /// An integer in terms of the loops' variables; null if it depends on data.
  Expr evaluate(Value scalar, int depth = 0);
  std::optional<AffineIndex> getAffine(Value index);
  /// Whether `scalar`, or an assertion, is computed from one of `sources`.
  bool dependsOn(Value scalar, ValueRange sources);
  /// The term may depend on none of `states`.
  std::optional<Accumulation> matchAccumulation(Value result, Value accumulator,
                                                ValueRange states);

  // Lifting it.

  Lifted lift(Value scalar);
  /// The same, after the code's assertions.
  Lifted liftResult(Value scalar);
  /// A tensor with these axes, among which are all that `lifted` has.
  Value arrange(Lifted lifted, ArrayRef<int64_t> labels);
  /// The result as a tensor over the whole domain.
  Value generate(Value scalar);

  Importer &importer;
  TensorBuilder &b;
  /// Appends to the scalar code.
  LaneBuilder scalars;
  Shape extents;
  /// For each loop its variable, or 0 if its extent is 1.
  Shape variables;
  /// The loops that make windows in a read that has been lifted.
  LoopSet slidingLoops = 0;

private:
  /// A loop that combines `begin` up to `end` along one axis of an extract.
  struct Range {
    Combiner kind;
    int64_t axis;
    Value end;
  };

  /// The part of `whole` in which `condition` is known.
  Domain(Domain &whole, int64_t loop, Expr start, Expr extent, Value condition,
         bool holds);
  Expr createVariable(Expr extent);
  bool isInside(Value scalar);
  bool canLift(Operation *op);
  /// The condition under which the op runs; null if it always does.
  Value getGuard(Operation *op);
  Value matchStretched(Operation *op);
  bool isBoundsTest(Operation *assertion);

  void liftDefinition(Value scalar);
  Lifted liftIndex(int64_t loop);
  void liftMaths(Operation *op);
  Lifted liftChoice(OpResult result);
  std::optional<Lifted> liftAsCat(OpResult result);
  Lifted liftRangeLoop(scf::ForOp loop);

  // In Reads.cpp.
  Lifted read(Value tensor, Values indices, Value guard,
              std::optional<Range> range = std::nullopt);
  Lifted readMerged(Value tensor, ValueRange indices, ArrayRef<int64_t> axes,
                    Value guard, std::optional<Range> range);
  bool canView(const AffineIndex &index, Expr extent, bool isGuarded);
  Value view(Value tensor, int64_t axis, const AffineIndex &index,
             bool isGuarded, Labels &labels);
  Value relabel(Value tensor, Labels from, ArrayRef<int64_t> to);

  Block *body;
  /// What each loop's index is where its variable is 0.
  Shape starts;
  DenseMap<Value, Expr> assumed, values;
  DenseMap<Value, Lifted> lifted;
};

bool isScalarMaths(Operation *op);

/// `lhs > rhs`, `lhs <= rhs` or the like, on integers or floats.
struct Comparison {
  Value lhs, rhs;
  bool isGreater, isStrict, isUnsigned;
  /// Whether a NaN makes it false.
  bool isOrdered;

  Comparison mirror() const {
    return {rhs, lhs, !isGreater, isStrict, isUnsigned, isOrdered};
  }
};
std::optional<Comparison> matchComparison(Value condition);
/// The two sides of a test for equality.
std::optional<std::pair<Value, Value>> matchEquality(Value condition);
/// The float that a condition tests for NaN, or null.
Value matchNaNTest(Value condition);

/// Loops that update some states at each point, as those of `linalg.generic`.
struct Nest {
  Shape extents;
  LoopSet reduced = 0;
  /// For each state, the axes of its result. One that is not used has none.
  SmallVector<std::optional<Labels>> results;
  /// Whether no operand is as large as the domain, as in a matmul.
  bool reusesInputs = false;
  /// The first states, given the indices.
  function_ref<Values(Domain &, ValueRange)> start;
  /// The next states, given the indices and the states.
  function_ref<Results(Domain &, ValueRange, ValueRange)> step;
};
Results convertNest(Importer &importer, const Nest &nest);
/// The best term and its position, or nothing if the two states are not those.
Values findSearch(Domain &domain, Value best, Value place, Value newBest,
                  Value newPlace, LoopSet reduced);
bool isConstant(Domain &domain, Value scalar, TypedAttr value);
/// The places of the loops `reduced` among `loops`.
SmallVector<int64_t> getAxes(LoopSet reduced, LoopSet loops);
/// The element of a tensor whose axes are `loops`.
Value extractOver(Domain &domain, Value tensor, LoopSet loops);
inline constexpr StringLiteral kIsContraction =
    "it reuses its inputs as a matmul does, and the option 'contractions' is "
    "off";

/// One write, at each point of a domain, in scalars of that domain.
struct Write {
  Values indices;
  /// An empty combiner replaces the element, and the last write wins.
  Accumulation update;
  /// Null if each point writes.
  Value mask;
  /// Whether the indices are in range wherever the mask holds.
  bool isInRange = false;
};
FailureOr<Value> scatter(Domain &domain, Value destination, Write write);
/// The same, with an update that `body` computes from `arguments`, of which one
/// is the element's `old` value.
Results scatterWith(Domain &domain, Value destination, Write write, Block &body,
                    ValueRange arguments, Value old);

} // namespace mlir::fuser::importer

#endif // FUSER_LIB_CONVERSION_LINALGTOFUSER_DOMAIN_H
