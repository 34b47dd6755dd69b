// The element types of the builders, and how they promote.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "fuser/Builders/DataType.h"

#include "mlir/IR/BuiltinTypes.h"

#include <cmath>

namespace mlir::fuser::build {

static constexpr std::pair<StringLiteral, unsigned> kNamesAndWidths[] = {
    {"bool", 1},          {"uint8", 8},       {"uint16", 16},
    {"uint32", 32},       {"uint64", 64},     {"int8", 8},
    {"int16", 16},        {"int32", 32},      {"int64", 64},
    {"float8_e4m3fn", 8}, {"float8_e5m2", 8}, {"float16", 16},
    {"bfloat16", 16},     {"float32", 32},    {"float64", 64},
    {"complex64", 64},    {"complex128", 128}};

StringRef getName(DataType dtype) { return kNamesAndWidths[dtype].first; }
unsigned getWidth(DataType dtype) { return kNamesAndWidths[dtype].second; }

raw_ostream &operator<<(raw_ostream &os, DataType dtype) {
  return os << getName(dtype);
}

std::optional<DataType> parseDataType(StringRef name) {
  for (auto [number, entry] : llvm::enumerate(kNamesAndWidths))
    if (entry.first == name)
      return static_cast<DataType>(number);
  return std::nullopt;
}

Kind getKind(DataType dtype) {
  if (dtype <= I64)
    return dtype == Bool ? Kind::Bool : Kind::Integer;
  return isComplex(dtype) ? Kind::Complex : Kind::Float;
}

static const llvm::fltSemantics &getSemantics(DataType dtype) {
  static constexpr APFloat::Semantics kFormats[] = {
      APFloat::S_Float8E4M3FN, APFloat::S_Float8E5M2, APFloat::S_IEEEhalf,
      APFloat::S_BFloat,       APFloat::S_IEEEsingle, APFloat::S_IEEEdouble};
  return APFloat::EnumToSemantics(kFormats[dtype - F8E4M3FN]);
}

Type getType(MLIRContext *context, DataType dtype) {
  switch (dtype) {
  case F8E4M3FN:
    return Float8E4M3FNType::get(context);
  case F8E5M2:
    return Float8E5M2Type::get(context);
  case F16:
    return Float16Type::get(context);
  case BF16:
    return BFloat16Type::get(context);
  case F32:
    return Float32Type::get(context);
  case F64:
    return Float64Type::get(context);
  default:
    return IntegerType::get(context, getWidth(dtype));
  }
}

std::optional<DataType> getDataType(Type type) {
  for (DataType dtype :
       {Bool, I8, I16, I32, I64, F8E4M3FN, F8E5M2, F16, BF16, F32, F64})
    if (getType(type.getContext(), dtype) == type)
      return dtype;
  return std::nullopt;
}

DataType getIntegerType(unsigned width, bool isSigned) {
  return static_cast<DataType>((isSigned ? I8 : U8) + llvm::Log2_32(width / 8));
}

DataType getRealType(DataType dtype) {
  return dtype == C64 ? F32 : dtype == C128 ? F64 : dtype;
}

DataType getComplexType(DataType dtype) {
  return getRealType(dtype) == F64 ? C128 : C64;
}

DataType getComputeType(DataType dtype) {
  return isFloat(dtype) && dtype < F32 ? F32 : dtype;
}

DataType getFloatType(DataType dtype) { return std::max(dtype, F32); }

DataType promote(DataType lhs, DataType rhs) {
  auto [low, high] = std::minmax(lhs, rhs, [](DataType a, DataType b) {
    return std::pair(getKind(a), getWidth(a)) <
           std::pair(getKind(b), getWidth(b));
  });
  if (isComplex(high))
    return getComplexType(promote(getRealType(low), getRealType(high)));
  if (low == high || getKind(low) != getKind(high))
    return high;
  bool isAsWide = getWidth(low) == getWidth(high);
  if (isFloat(high))
    return isAsWide ? F32 : high;
  if (isAsWide || (isUnsigned(high) && !isUnsigned(low)))
    return getIntegerType(std::min(2 * getWidth(high), 64U), /*isSigned=*/true);
  return high;
}

std::pair<Real, Real> getRange(DataType dtype) {
  if (isFloat(dtype))
    return {-kInfinity, kInfinity};
  Real count = std::ldexp(Real(1), static_cast<int>(getWidth(dtype)));
  Real low = isUnsigned(dtype) ? 0 : -count / 2;
  return {low, low + count - 1};
}

/// The low bits of a whole number.
static APInt getBits(Real value, DataType dtype) {
  uint64_t bits =
      value < 0 ? static_cast<int64_t>(value) : static_cast<uint64_t>(value);
  return APInt(64, bits).trunc(getWidth(dtype));
}

Number Number::to(DataType other) const {
  if (other == Bool)
    return {static_cast<Real>(value != 0), Bool};
  if (other == F64)
    return {static_cast<double>(value), F64};
  if (isFloat(other)) {
    APFloat rounded(static_cast<float>(value));
    bool losesInfo = false;
    rounded.convert(getSemantics(other), APFloat::rmNearestTiesToEven,
                    &losesInfo);
    return {rounded.convertToDouble(), other};
  }
  Real whole = value;
  if (isFloat(dtype)) {
    auto [low, high] = getRange(getWidth(other) < 32 ? I32 : other);
    whole = std::isnan(value) ? 0 : std::clamp(value, low, high);
  }
  APInt bits = getBits(whole, other);
  if (isUnsigned(other))
    return {static_cast<Real>(bits.getZExtValue()), other};
  return {static_cast<Real>(bits.getSExtValue()), other};
}

TypedAttr Number::getAttr(MLIRContext *context) const {
  if (isFloat(dtype))
    return FloatAttr::get(getType(context, dtype), static_cast<double>(value));
  return IntegerAttr::get(getType(context, dtype), getBits(value, dtype));
}

} // namespace mlir::fuser::build
