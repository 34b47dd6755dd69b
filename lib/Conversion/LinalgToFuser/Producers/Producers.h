//===- Producers.h - The ops that are known by name alone -------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// JAX and torch-mlir leave some ops in their own dialects, which Fuser does not
// link. Nothing has verified those, so each conversion first verifies what it
// relies on.
//
//===----------------------------------------------------------------------===//

#ifndef FUSER_LIB_CONVERSION_LINALGTOFUSER_PRODUCERS_PRODUCERS_H
#define FUSER_LIB_CONVERSION_LINALGTOFUSER_PRODUCERS_PRODUCERS_H

#include "../Domain.h"

namespace mlir::fuser::importer {

using Axes = SmallVector<int64_t>;

/// Whether the op has so many tensors as operands and results, and so many
/// regions of one block.
bool isWellFormed(Operation *op, unsigned numOperands, unsigned numResults,
                  unsigned numRegions = 0);
/// The axis of the first operand that the attribute `dimension` names.
std::optional<int64_t> getAxis(Operation *op);
/// Whether these are distinct axes of a tensor of this rank.
bool areAxes(ArrayRef<int64_t> axes, int64_t rank);
/// A list among the op's attributes; empty if it is not there.
Axes getList(Operation *op, StringRef name);
/// One field of an attribute such as `#stablehlo.gather<offset_dims = [1]>`.
Axes getField(Attribute numbers, StringRef name);
/// The sizes in an operand, if there are `count` of them.
std::optional<Shape> readSizes(Importer &importer, Value tensor, int64_t count);

/// The conversions of the StableHLO ops with these names.
namespace hlo {
Results convertGather(Importer &importer, Operation *op);
Results convertScatter(Importer &importer, Operation *op);
Results convertDynamicSlice(Importer &importer, Operation *op);
Results convertDynamicUpdateSlice(Importer &importer, Operation *op);
Results convertReduce(Importer &importer, Operation *op);
Results convertReduceWindow(Importer &importer, Operation *op);
Results convertDynamicReduceWindow(Importer &importer, Operation *op);
Results convertSelectAndScatter(Importer &importer, Operation *op);
Results convertConvolution(Importer &importer, Operation *op);
} // namespace hlo

} // namespace mlir::fuser::importer

#endif // FUSER_LIB_CONVERSION_LINALGTOFUSER_PRODUCERS_PRODUCERS_H
