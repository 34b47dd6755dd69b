// The values that a program takes and returns.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_RUNTIME_ARGUMENT_H
#define FUSER_RUNTIME_ARGUMENT_H

#include "mlir/Support/LLVM.h"
#include "llvm/ADT/SmallVector.h"
#include "llvm/ADT/StringRef.h"
#include "llvm/Support/Error.h"

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

namespace mlir::fuser::runtime {

enum class ElementType : uint32_t {
  Bool,
  I8,
  I16,
  I32,
  I64,
  U8,
  U16,
  U32,
  U64,
  F8E4M3FN,
  F8E5M2,
  F16,
  BF16,
  F32,
  F64,
};
inline constexpr unsigned kNumElementTypes = unsigned(ElementType::F64) + 1;

/// The name that NumPy and PyTorch use, such as "bfloat16".
StringRef getName(ElementType type);
std::optional<ElementType> parseElementType(StringRef name);

inline unsigned getByteWidth(ElementType type) {
  static constexpr uint8_t kWidths[kNumElementTypes] = {1, 1, 2, 4, 8, 1, 2, 4,
                                                        8, 1, 1, 2, 2, 4, 8};
  return kWidths[unsigned(type)];
}

inline bool isFloat(ElementType type) { return type >= ElementType::F8E4M3FN; }
inline bool isUnsigned(ElementType type) {
  return type >= ElementType::U8 && type <= ElementType::U64;
}

/// Rounds `value` to a floating-point type and returns its bits; and back.
uint64_t encodeFloat(double value, ElementType type);
double decodeFloat(uint64_t bits, ElementType type);

/// A strided array in someone else's memory.
struct TensorRef {
  ElementType type = ElementType::F32;
  /// The element whose indices are all zero.
  void *data = nullptr;
  /// Strides count elements, and may be zero or negative.
  SmallVector<int64_t, 6> sizes, strides;

  /// Sets the strides from the sizes.
  void makeRowMajor();
  bool isRowMajor() const;
  int64_t getNumElements() const;
  /// The lowest address of any element, and the bytes from there to the end of
  /// the highest.
  std::pair<char *, size_t> getSpan() const;
};

/// A `U64` scalar travels as the `int64_t` with the same bits.
using Argument = std::variant<TensorRef, int64_t, double>;

/// Tells the bytes of one constant from all others: their 128-bit hash.
using ConstantKey = std::array<uint64_t, 2>;

/// What a function declares about one of its arguments or results.
struct Parameter {
  static constexpr int64_t kAnySize = -1;

  ElementType type = ElementType::F32;
  bool isTensor = false;
  /// For an argument, the first result that overwrites it. For a result, the
  /// argument that it overwrites.
  std::optional<unsigned> alias;
  SmallVector<int64_t, 6> sizes;
  std::string name;
  /// As "file:line", or empty.
  std::string location;
};

struct Signature {
  std::string name;
  std::string location;
  std::vector<Parameter> arguments, results;

  llvm::Error checkCount(size_t numArguments) const;
  /// Returns the input error "file:line: input 0 (x) <problem>".
  llvm::Error reject(unsigned argument, const Twine &problem) const;
};

} // namespace mlir::fuser::runtime

#endif // FUSER_RUNTIME_ARGUMENT_H
