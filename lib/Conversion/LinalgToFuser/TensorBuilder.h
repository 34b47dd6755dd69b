//===- TensorBuilder.h - Creates fuser ops from mixed sizes -----*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FUSER_LIB_CONVERSION_LINALGTOFUSER_TENSORBUILDER_H
#define FUSER_LIB_CONVERSION_LINALGTOFUSER_TENSORBUILDER_H

#include "fuser/Dialect/FuserOps.h"

namespace mlir::fuser {

/// Whether fuser ops take tensors, or scalars, of this type.
bool isSupportedType(Type type);

/// Creates shape ops and reductions, and works out their result types. An op
/// that would change nothing is not created.
class TensorBuilder : public LaneBuilder {
public:
  explicit TensorBuilder(Operation *op) : LaneBuilder(op->getLoc(), op) {}

  /// Looks through the `tensor.empty` and `linalg.fill` behind a destination,
  /// so that asking for its size does not keep it alive.
  OpFoldResult getSize(Value tensor, int64_t axis);
  SmallVector<OpFoldResult> getSizes(Value tensor);
  OpFoldResult multiply(ArrayRef<OpFoldResult> sizes);

  Value full(Value element, ArrayRef<OpFoldResult> sizes);
  Value iota(int64_t axis, ArrayRef<OpFoldResult> sizes);
  Value permute(Value source, ArrayRef<int64_t> order);
  Value broadcast(Value source, ArrayRef<int64_t> axes);
  Value squeeze(Value source, ArrayRef<int64_t> axes);
  Value reshape(Value source, ArrayRef<OpFoldResult> sizes);
  Value retype(Value source, Type type);
  Value slice(Value source, ArrayRef<int64_t> axes,
              ArrayRef<OpFoldResult> offsets, ArrayRef<OpFoldResult> sizes,
              ArrayRef<int64_t> steps);

  /// Adds `axes` and stretches them, to give the shape `sizes`.
  Value stretch(Value source, ArrayRef<int64_t> axes,
                ArrayRef<OpFoldResult> sizes);

  /// Reduces with the arith op of this name, which `getIdentityOf` must know.
  Value reduce(Value source, ArrayRef<int64_t> axes, StringRef combiner);
  /// Applies the binary arith op of this name to each element.
  Value combine(StringRef combiner, Value lhs, Value rhs);
};

/// The identity of an associative and commutative arith op; null for any other.
TypedAttr getIdentityOf(StringRef combiner, Type type);

} // namespace mlir::fuser

#endif // FUSER_LIB_CONVERSION_LINALGTOFUSER_TENSORBUILDER_H
