//===- Scalars.cpp - Types, conversions and combiners of scalars ----------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "TensorBuilder.h"

#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/IR/Matchers.h"
#include "llvm/ADT/StringSwitch.h"

using namespace mlir;
using namespace mlir::fuser;
using namespace mlir::fuser::importer;

bool importer::isSupportedType(Type type) {
  if (auto tensor = dyn_cast<RankedTensorType>(type))
    return !tensor.getEncoding() && tensor.getRank() <= kMaxRank &&
           !tensor.getElementType().isIndex() &&
           isSupportedType(tensor.getElementType());
  if (type.isSignlessInteger())
    return llvm::is_contained({1U, 8U, 16U, 32U, 64U},
                              type.getIntOrFloatBitWidth());
  return isa<IndexType, Float8E4M3FNType, Float8E5M2Type, Float16Type,
             BFloat16Type, Float32Type, Float64Type>(type);
}

Type importer::getWideType(Type element) {
  auto real = dyn_cast<FloatType>(element);
  return real && real.getWidth() < 32 ? Float32Type::get(real.getContext())
                                      : element;
}

Values importer::foldNewOp(LaneBuilder &b, Operation *op) {
  Values folded;
  APFloat real(0.0);
  // Upstream folds only the conversions that are exact.
  if (auto round = dyn_cast<arith::TruncFOp>(op);
      round && !round.getRoundingmode() &&
      isa<Float32Type, Float16Type, BFloat16Type>(round.getType()) &&
      matchPattern(round.getIn(), m_ConstantFloat(&real)))
    folded = {b.constant(round.getType(), real.convertToDouble())};
  else if (failed(b.tryFold(op, folded)) || folded.empty())
    return op->getResults();
  op->erase();
  return folded;
}

Value importer::castScalar(LaneBuilder &b, Value value, Type type,
                           bool isUnsigned) {
  if (value.getType() == type)
    return value;
  Value converted =
      value.getType().isIndex() || type.isIndex()
          ? b.resize(value, type)
          : convertScalarToDtype(b, b.getLoc(), value, type, isUnsigned);
  return foldNewOp(b, converted.getDefiningOp())[0];
}

std::optional<Combiner> importer::getBuiltIn(StringRef combiner) {
  return llvm::StringSwitch<std::optional<Combiner>>(combiner)
      .Cases({"arith.addf", "arith.addi"}, Combiner::Add)
      .Cases({"arith.mulf", "arith.muli"}, Combiner::Mul)
      .Cases({"arith.maximumf", "arith.maxsi"}, Combiner::Max)
      .Cases({"arith.minimumf", "arith.minsi"}, Combiner::Min)
      .Case("arith.maxui", Combiner::UMax)
      .Case("arith.minui", Combiner::UMin)
      .Case("arith.andi", Combiner::And)
      .Case("arith.ori", Combiner::Or)
      .Default(std::nullopt);
}

TypedAttr importer::getIdentityOf(StringRef combiner, Type type) {
  if (type.isIndex())
    return {};
  if (std::optional<Combiner> kind = getBuiltIn(combiner))
    return getIdentity(*kind, type);
  if (combiner == "arith.xori")
    return IntegerAttr::get(type, 0);
  if (combiner == "arith.maxnumf" || combiner == "arith.minnumf")
    return FloatAttr::get(
        type, APFloat::getNaN(cast<FloatType>(type).getFloatSemantics()));
  return {};
}

Value importer::applyByName(LaneBuilder &b, StringRef name,
                            ValueRange operands) {
  return b
      .OpBuilder::create(b.getLoc(), b.getStringAttr(name), operands,
                         operands[0].getType())
      ->getResult(0);
}

build::DataType importer::getDataType(Type element, bool isUnsigned) {
  return isUnsigned && !element.isInteger(1)
             ? build::getIntegerType(element.getIntOrFloatBitWidth(), false)
             : *build::getDataType(element);
}
