// Builds a whole fusion: its inputs, its ops and its outputs.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_BUILDERS_DEFINITION_H
#define FUSER_BUILDERS_DEFINITION_H

#include "fuser/Builders/FusionBuilder.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/OwningOpRef.h"

namespace mlir::fuser::build {

/// The table has `define_tensor`, `define_scalar` and `add_output` too.
class Definition : public FusionBuilder {
public:
  /// What an argument of the function holds of the caller's input.
  enum class Role {
    Whole,
    /// A complex tensor, with a last axis for the two parts.
    Pairs,
    RealPart,
    ImaginaryPart,
    /// A tensor's one element, as a scalar.
    Element,
    /// No input, but a seed that the caller draws for each call.
    Seed,
  };
  struct FunctionArgument {
    Operand operand;
    Role role;
    size_t input;
  };
  struct FunctionResult {
    Tensor tensor;
    /// Its axes from the largest stride to the smallest; empty for row-major.
    Axes order;
    /// The argument that it overwrites.
    std::optional<unsigned> alias;
    /// Whether its last axis holds the two parts of complex numbers.
    bool isComplex = false;
  };

  explicit Definition(Location loc);
  Definition *getDefinition() override { return this; }

  /// Declares an input, whose dynamic sizes are -1. The axes of `dense` must
  /// step over the axis that follows them in `order`.
  Tensor defineTensor(ArrayRef<int64_t> shape, DataType dtype, Axes order = {},
                      Axes dense = {});
  Scalar defineScalar(DataType dtype);
  /// An input without axes that is passed by value.
  Tensor defineHostTensor(DataType dtype);
  /// An input that the caller promises is not negative.
  Scalar defineSize();
  /// The one element of an input tensor.
  Scalar readBack(Tensor input);
  /// The call's seed, and an offset that no other draw has.
  std::pair<Tensor, int64_t> takeRandomStream();

  /// A scalar comes back as a tensor without axes.
  void addOutput(Operand x, Axes order = {});
  /// Overwrites `input` with `x`, converted and broadcast to fit.
  void update(Tensor input, Operand x);

  /// A new function of the ops that the outputs and the checks need.
  OwningOpRef<func::FuncOp> createFunction(StringRef name = "fusion");

  /// As the caller lists them.
  SmallVector<Operand> inputs;
  SmallVector<FunctionArgument> arguments;
  SmallVector<FunctionResult, 0> results;

private:
  Operand addArgument(Type type, DataType dtype, Role role, size_t input);

  /// Holds every op so far. Its type is not kept current.
  OwningOpRef<func::FuncOp> draft;
  Tensor seed;
  int64_t numDraws = 0;
};

} // namespace mlir::fuser::build

#endif // FUSER_BUILDERS_DEFINITION_H
