// What a function gets from outside its kernels: foreign ops and constants.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "fuser/Dialect/FuserForeignOps.h"

#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "mlir/IR/DialectResourceBlobManager.h"

using namespace mlir;
using namespace mlir::fuser;

#define GET_OP_CLASSES
#include "fuser/Dialect/FuserForeignOps.cpp.inc"

bool fuser::isKernelTensor(Type type) {
  auto tensor = dyn_cast<RankedTensorType>(type);
  if (!tensor || tensor.getEncoding())
    return false;
  Type element = tensor.getElementType();
  if (element.isSignlessInteger())
    return llvm::is_contained({1U, 8U, 16U, 32U, 64U},
                              element.getIntOrFloatBitWidth());
  return isa<Float8E4M3FNType, Float8E5M2Type, Float16Type, BFloat16Type,
             Float32Type, Float64Type>(element);
}

//===----------------------------------------------------------------------===//
// Foreign ops
//===----------------------------------------------------------------------===//

static size_t countDynamicExtents(TypeRange types) {
  size_t count = 0;
  for (Type type : types)
    count += cast<ShapedType>(type).getNumDynamicDims();
  return count;
}

LogicalResult ForeignOp::verify() {
  size_t count = countDynamicExtents(getResultTypes());
  if (getSizes().size() != count)
    return emitOpError("has ")
           << getSizes().size() << " sizes, but its results have " << count
           << " dynamic extents";
  return success();
}

SmallVector<OpFoldResult> ForeignOp::getMixedSizes(Value result) {
  auto type = cast<ShapedType>(result.getType());
  size_t first = countDynamicExtents(
      getOutputs()
          .take_front(cast<OpResult>(result).getResultNumber())
          .getTypes());
  return getMixedValues(type.getShape(),
                        getSizes().slice(first, type.getNumDynamicDims()),
                        getContext());
}

void ForeignOp::getEffects(
    SmallVectorImpl<MemoryEffects::EffectInstance> &effects) {
  if (!getHasEffects())
    return;
  effects.emplace_back(MemoryEffects::Read::get());
  effects.emplace_back(MemoryEffects::Write::get());
}

//===----------------------------------------------------------------------===//
// Constants
//===----------------------------------------------------------------------===//

LogicalResult DeviceConstantOp::verify() {
  ShapedType type = getValue().getShapedType();
  if (getType() != MemRefType::get(type.getShape(), type.getElementType()))
    return emitOpError("cannot hold a value of type ") << type;
  return success();
}

FailureOr<std::string> fuser::getConstantBytes(ElementsAttr value,
                                               Location loc) {
  size_t size = value.getNumElements() * getElementBytes(value.getType());
  if (auto resource = dyn_cast<DenseResourceElementsAttr>(value)) {
    ArrayRef<char> data = resource.getData();
    if (data.size() != size)
      return emitError(loc, "the resource '")
             << resource.getRawHandle().getKey() << "' has " << data.size()
             << " bytes, but " << value.getType() << " takes " << size
             << (data.empty() ? "; was it elided when the module was printed?"
                              : "");
    return std::string(data.begin(), data.end());
  }

  auto dense = dyn_cast<DenseIntOrFPElementsAttr>(value);
  if (!dense)
    return emitError(loc,
                     "a constant tensor must be dense or a dense_resource");
  std::string bytes;
  if (dense.getElementType().isInteger(1))
    llvm::append_range(bytes, dense.getValues<bool>());
  while (bytes.size() < size)
    // A splat stores one element.
    bytes.append(dense.getRawData().begin(), dense.getRawData().end());
  return bytes;
}
