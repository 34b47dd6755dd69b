//===- Importer.h - Converts the ops of one function ------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// The ops are converted in order, each in place. An op that cannot be converted
// stays, with a reason, and its results are inputs like any other to the rest.
//
//===----------------------------------------------------------------------===//

#ifndef FUSER_LIB_CONVERSION_LINALGTOFUSER_IMPORTER_H
#define FUSER_LIB_CONVERSION_LINALGTOFUSER_IMPORTER_H

#include "TensorBuilder.h"

#include <list>

namespace mlir::fuser::importer {

/// What replaces each result of an op. One without uses may be null.
using Results = FailureOr<Values>;
inline Results toResults(FailureOr<Value> value) {
  return failed(value) ? Results(failure()) : Results(Values{*value});
}

/// What the conversions of one function's ops share.
class Importer {
public:
  Importer(func::FuncOp function, bool takesAll)
      : takesAll(takesAll), sizes(function, SizeAnalysis::Unvisited()),
        b(sizes) {}

  /// Converts the function, and gives the ops that stay, with the reasons.
  SmallVector<std::pair<Operation *, std::string>> run();

  /// The tensor that fuser ops read in place of `tensor`. It holds i64 for
  /// `index`, and is a `fuser.full` for an empty or a filled one.
  Value resolve(Value tensor);
  /// An element as a scalar. One that the host knows, such as a size, is not
  /// read from the tensor.
  Value readElement(Value tensor, ValueRange indices);
  /// The elements of a small tensor of sizes, whose shape is static.
  Shape readSizes(Value tensor);
  /// Whether a scalar is computed from a tensor's elements. Kernels compute
  /// such a scalar again, so that the host need not wait for it.
  bool isOnDevice(Value scalar) const { return onDevice.contains(scalar); }
  /// A block outside the function, for scalar code that is only analysed.
  Block *createScratch() { return &scratch.emplace_back(); }
  /// Says why the current op stays.
  LogicalResult refuse(const Twine &reason);

  /// Whether to take also what a library or a host compiler does better.
  const bool takesAll;

private:
  void convertRegion(Region &region);
  Results convertOp(Operation *op);
  void replace(Operation *op, ArrayRef<Value> values);

  SizeAnalysis sizes;
  DenseMap<Value, Value> standIns;
  DenseSet<Value> onDevice;
  std::list<Block> scratch;
  SmallVector<Operation *> replaced;
  std::string reason;
  DenseMap<Operation *, std::string> reasons;

public:
  TensorBuilder b;
};

/// Whether the op is one of those that the importer answers for.
bool isProducerOp(Operation *op);

/// Inlines calls, and rewrites what has a simpler form in upstream's dialects.
/// Gives the functions that have something to convert.
SmallVector<func::FuncOp> prepare(Operation *root);
/// Runs `change`, and erases the private functions that it leaves unused.
void dropOrphans(Operation *root, function_ref<void()> change);
/// Rewrites StableHLO's control flow, if the op is that, in `scf`.
void convertControlFlow(Operation *op);
Value expandAffine(LaneBuilder &b, AffineExpr expr, ValueRange dims,
                   ValueRange symbols = {});

// The conversions, by dialect.
Results convertLinalgOp(Importer &importer, Operation *op);
Results convertTensorOp(Importer &importer, Operation *op);
Results convertStableHLOOp(Importer &importer, Operation *op);
Results convertTMTensorOp(Importer &importer, Operation *op);
Results convertElementwiseOp(Importer &importer, Operation *op);
/// Converts an `scf.for` nest that writes one element at each step.
Results convertWritingLoops(Importer &importer, Operation *op);
void convertAssertion(TensorBuilder &b, Value condition, StringRef message);

inline constexpr StringLiteral kIsMalformed =
    "its operands, results and attributes do not fit each other";

inline int64_t getRank(Value tensor) {
  return cast<ShapedType>(tensor.getType()).getRank();
}

/// The two slice ops of `tensor`, with no axis dropped.
Value extractSlice(Importer &importer, Value source,
                   ArrayRef<OpFoldResult> offsets, ArrayRef<Expr> sizes,
                   ArrayRef<OpFoldResult> steps);
Value insertSlice(Importer &importer, Value part, Value whole,
                  ArrayRef<OpFoldResult> offsets, ArrayRef<OpFoldResult> steps);

/// Integers whose order is IEEE's total order of these floats, and back.
Value toTotalOrder(TensorBuilder &b, Value floats);
Value fromTotalOrder(TensorBuilder &b, Value integers, Type real);
/// Sorts tensors together. `comparator` takes two elements of each in turn.
Results convertSort(Importer &importer, ValueRange tensors, int64_t axis,
                    Block &comparator);

/// Finds the variances and softmaxes among a function's converted ops.
void recognizeComposites(func::FuncOp function);

} // namespace mlir::fuser::importer

#endif // FUSER_LIB_CONVERSION_LINALGTOFUSER_IMPORTER_H
