// Element types and strided arrays.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "fuser/Runtime/Argument.h"

#include "llvm/ADT/APFloat.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/bit.h"

using namespace mlir;
using namespace mlir::fuser;
using namespace mlir::fuser::runtime;

static constexpr llvm::StringLiteral kNames[kNumElementTypes] = {
    "bool",        "int8",    "int16",    "int32",   "int64",
    "uint8",       "uint16",  "uint32",   "uint64",  "float8_e4m3fn",
    "float8_e5m2", "float16", "bfloat16", "float32", "float64"};

StringRef runtime::getName(ElementType type) { return kNames[unsigned(type)]; }

std::optional<ElementType> runtime::parseElementType(StringRef name) {
  for (auto [index, known] : llvm::enumerate(kNames))
    if (known == name)
      return ElementType(index);
  return std::nullopt;
}

static const llvm::fltSemantics &getNarrowSemantics(ElementType type) {
  switch (type) {
  case ElementType::F8E4M3FN:
    return APFloat::Float8E4M3FN();
  case ElementType::F8E5M2:
    return APFloat::Float8E5M2();
  case ElementType::F16:
    return APFloat::IEEEhalf();
  default:
    return APFloat::BFloat();
  }
}

uint64_t runtime::encodeFloat(double value, ElementType type) {
  if (type == ElementType::F64)
    return llvm::bit_cast<uint64_t>(value);
  if (type == ElementType::F32)
    return llvm::bit_cast<uint32_t>(static_cast<float>(value));
  APFloat narrow(value);
  bool losesInfo = false;
  narrow.convert(getNarrowSemantics(type), APFloat::rmNearestTiesToEven,
                 &losesInfo);
  return narrow.bitcastToAPInt().getZExtValue();
}

double runtime::decodeFloat(uint64_t bits, ElementType type) {
  if (type == ElementType::F64)
    return llvm::bit_cast<double>(bits);
  if (type == ElementType::F32)
    return llvm::bit_cast<float>(static_cast<uint32_t>(bits));
  APInt narrow = APInt(64, bits).trunc(8 * getByteWidth(type));
  return APFloat(getNarrowSemantics(type), narrow).convertToDouble();
}

void TensorRef::makeRowMajor() {
  strides.resize(sizes.size());
  // Unsigned, as the other axes of an empty tensor may be of any size.
  uint64_t stride = 1;
  for (size_t axis = sizes.size(); axis-- > 0;) {
    strides[axis] = static_cast<int64_t>(stride);
    stride *= std::max<int64_t>(sizes[axis], 1);
  }
}

bool TensorRef::isRowMajor() const {
  if (llvm::is_contained(sizes, 0))
    return true;
  int64_t stride = 1;
  for (size_t axis = sizes.size(); axis-- > 0;) {
    if (sizes[axis] != 1 && strides[axis] != stride)
      return false;
    stride *= sizes[axis];
  }
  return true;
}

int64_t TensorRef::getNumElements() const {
  uint64_t count = 1;
  for (int64_t size : sizes)
    count *= size;
  return static_cast<int64_t>(count);
}

std::pair<char *, size_t> TensorRef::getSpan() const {
  auto *first = static_cast<char *>(data);
  int64_t lowest = 0, highest = 0;
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    if (sizes[axis] == 0)
      return {first, 0};
    // Unsigned, as the other axes of an empty tensor may be of any size.
    int64_t &end = strides[axis] < 0 ? lowest : highest;
    end = static_cast<int64_t>(end + uint64_t(sizes[axis] - 1) * strides[axis]);
  }
  int64_t width = getByteWidth(type);
  return {first + lowest * width, (highest - lowest + 1) * width};
}
