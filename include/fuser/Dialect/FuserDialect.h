// The fuser dialect, with its types and attributes.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_DIALECT_FUSERDIALECT_H
#define FUSER_DIALECT_FUSERDIALECT_H

#include "fuser/Support/Layout.h"
#include "mlir/IR/BuiltinAttributes.h"
#include "mlir/IR/BuiltinTypes.h"
#include "mlir/IR/Dialect.h"
#include "mlir/IR/OpImplementation.h"

#include "fuser/Dialect/FuserDialect.h.inc"
#include "fuser/Dialect/FuserEnums.h.inc"

#define GET_ATTRDEF_CLASSES
#include "fuser/Dialect/FuserAttrs.h.inc"
#define GET_TYPEDEF_CLASSES
#include "fuser/Dialect/FuserTypes.h.inc"

namespace mlir::fuser {

/// This is the most axes that a tensor may have.
inline constexpr int64_t kMaxRank = 32;

/// The parallel types that name a coordinate of the launch come first.
inline constexpr unsigned kNumCoordinates = 7;
inline constexpr ParallelType kCoordinates[kNumCoordinates] = {
    ParallelType::BlockX,  ParallelType::BlockY, ParallelType::BlockZ,
    ParallelType::Cluster, ParallelType::GridX,  ParallelType::GridY,
    ParallelType::GridZ};
inline bool isCoordinate(ParallelType type) {
  return type <= ParallelType::GridZ;
}
inline bool isBlockCoordinate(ParallelType type) {
  return type <= ParallelType::BlockZ;
}
inline bool isGridCoordinate(ParallelType type) {
  return type >= ParallelType::GridX && type <= ParallelType::GridZ;
}

/// These convert a list of parallel types from and to its attribute.
SmallVector<ParallelType> getParallelTypes(ArrayAttr types);
ArrayAttr getParallelTypesAttr(MLIRContext *context,
                               ArrayRef<ParallelType> types);

/// Returns the bytes that one element of a tensor, a vector or a scalar takes.
int64_t getElementBytes(Type type);

/// Returns the name under which users know a value, such as `T3`, or empty if
/// it has none.
std::string getTensorName(Value value);

} // namespace mlir::fuser

#endif // FUSER_DIALECT_FUSERDIALECT_H
