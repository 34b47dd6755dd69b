// The element types of the builders, and how they promote.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_BUILDERS_DATATYPE_H
#define FUSER_BUILDERS_DATATYPE_H

#include "mlir/IR/BuiltinAttributes.h"

namespace mlir::fuser::build {

/// Unlike a type of the IR, this says whether an integer has a sign. A complex
/// value is a pair of real ones, so the IR never has the last two.
// clang-format off
enum DataType : uint8_t {
  Bool, U8, U16, U32, U64, I8, I16, I32, I64,
  F8E4M3FN, F8E5M2, F16, BF16, F32, F64, C64, C128
};
// clang-format on

/// The families of types, in the order in which they promote.
enum class Kind { Bool, Integer, Float, Complex };

Kind getKind(DataType dtype);
inline bool isInteger(DataType dtype) { return dtype >= U8 && dtype <= I64; }
inline bool isFloat(DataType dtype) { return getKind(dtype) == Kind::Float; }
inline bool isComplex(DataType dtype) { return dtype >= C64; }
/// Whether the top bit is a digit. That of a bool is.
inline bool isUnsigned(DataType dtype) { return dtype <= U64; }
unsigned getWidth(DataType dtype);
Type getType(MLIRContext *context, DataType dtype);
/// The inverse, which takes integers for signed.
std::optional<DataType> getDataType(Type type);

/// The name that NumPy and PyTorch give the type.
StringRef getName(DataType dtype);
std::optional<DataType> parseDataType(StringRef name);
raw_ostream &operator<<(raw_ostream &os, DataType dtype);

DataType getIntegerType(unsigned width, bool isSigned);
/// The type of a complex number's parts. A real type is its own.
DataType getRealType(DataType dtype);
DataType getComplexType(DataType dtype);
/// The type that arithmetic on `dtype` is done in.
DataType getComputeType(DataType dtype);
/// The type that a function of real numbers is computed in.
DataType getFloatType(DataType dtype);
/// The type that holds both, as `torch.promote_types` gives it.
DataType promote(DataType lhs, DataType rhs);

/// Holds every integer and every float of up to 64 bits exactly.
using Real = long double;
static_assert(std::numeric_limits<Real>::digits >= 64);
inline constexpr double kInfinity = std::numeric_limits<double>::infinity();
inline constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();

/// The least and the greatest value. Those of a float are infinite.
std::pair<Real, Real> getRange(DataType dtype);

/// A constant. A C++ number becomes a bool, or an integer or float of 64 bits.
struct Number {
  Number(Real value, DataType dtype) : value(value), dtype(dtype) {}
  template <typename T, typename = std::enable_if_t<std::is_arithmetic_v<T>>>
  Number(T number) : value(number), dtype(value < 0x1p63L ? I64 : U64) {
    if constexpr (std::is_same_v<T, bool> || std::is_floating_point_v<T>)
      dtype = std::is_same_v<T, bool> ? Bool : F64;
  }

  /// What a conversion in a kernel would make of the number.
  Number to(DataType other) const;
  TypedAttr getAttr(MLIRContext *context) const;

  Real value;
  DataType dtype;
};

} // namespace mlir::fuser::build

#endif // FUSER_BUILDERS_DATATYPE_H
