//===- Producers.cpp - The ops that are known by name alone ---------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Producers.h"

#include "llvm/Support/ScopedPrinter.h"

using namespace mlir;
using namespace mlir::fuser;
using namespace mlir::fuser::importer;

bool importer::isWellFormed(Operation *op, unsigned numOperands,
                            unsigned numResults, unsigned numRegions) {
  return numOperands && op->getNumOperands() == numOperands &&
         op->getNumResults() == numResults &&
         op->getNumRegions() == numRegions &&
         llvm::all_of(op->getOperands(), isTensor) &&
         llvm::all_of(op->getResults(), isTensor) &&
         llvm::all_of(op->getRegions(), [](Region &region) {
           return region.hasOneBlock() && !region.front().empty();
         });
}

std::optional<int64_t> importer::getAxis(Operation *op) {
  auto axis = op->getAttrOfType<IntegerAttr>("dimension");
  if (!axis || op->getNumOperands() == 0 || !isTensor(op->getOperand(0)))
    return std::nullopt;
  int64_t rank = getRank(op->getOperand(0));
  int64_t value = axis.getValue().getSExtValue();
  value += value < 0 ? rank : 0;
  return areAxes(value, rank) ? std::optional(value) : std::nullopt;
}

bool importer::areAxes(ArrayRef<int64_t> axes, int64_t rank) {
  return llvm::all_of(axes, [&](int64_t axis) {
    return axis >= 0 && axis < rank && llvm::count(axes, axis) == 1;
  });
}

Axes importer::getList(Operation *op, StringRef name) {
  if (auto table = op->getAttrOfType<DenseIntElementsAttr>(name))
    return llvm::map_to_vector(table, std::mem_fn(&APInt::getSExtValue));
  if (auto flags = op->getAttrOfType<DenseBoolArrayAttr>(name))
    return llvm::to_vector_of<int64_t>(flags.asArrayRef());
  auto list = op->getAttrOfType<DenseI64ArrayAttr>(name);
  return list ? Axes(list.asArrayRef()) : Axes();
}

Axes importer::getField(Attribute numbers, StringRef name) {
  std::string text = numbers ? llvm::to_string(numbers) : "";
  StringRef rest = StringRef(text).split((name + " = ").str()).second;
  rest.consume_front("[");
  Axes axes;
  for (int64_t axis = 0; !rest.consumeInteger(10, axis);
       rest.consume_front(", "))
    axes.push_back(axis);
  return axes;
}

std::optional<Shape> importer::readSizes(Importer &importer, Value tensor,
                                         int64_t count) {
  auto type = cast<ShapedType>(tensor.getType());
  if (!type.hasStaticShape() || type.getNumElements() != count ||
      !type.getElementType().isIntOrIndex())
    return std::nullopt;
  return importer.readSizes(tensor);
}
