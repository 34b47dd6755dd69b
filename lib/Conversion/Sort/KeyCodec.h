//===- KeyCodec.h - The one order of sort and top-k -------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FUSER_LIB_CONVERSION_SORT_KEYCODEC_H
#define FUSER_LIB_CONVERSION_SORT_KEYCODEC_H

#include "../Collectives/DeviceBuilder.h"

namespace mlir::fuser {

/// Turns elements into *keys*: unsigned integers, of which the smallest belongs
/// to the element that sorts first. Elements that are equal in the order get
/// equal keys, so both zeros have one key, and so have all NaNs.
class KeyCodec {
public:
  KeyCodec(Type element, bool descending, bool isUnsigned)
      : element(element), descending(descending), isUnsigned(isUnsigned) {}

  /// The low bits of a key that can be set.
  unsigned getBits() const { return element.getIntOrFloatBitWidth(); }
  /// The width of a key's type.
  unsigned getWidth() const { return std::max(getBits(), 32U); }
  /// Whether the keys are likely to be indices, with zeros in their top bytes.
  bool isWideInteger() const {
    return element.isInteger(64) || (isUnsigned && element.isInteger(32));
  }

  /// The key that no other follows.
  Val getLast(DeviceBuilder &b) const;
  Val encode(Val value) const;
  /// The smallest key of `values`, for less than encoding each would cost.
  Val encodeFirst(ArrayRef<Val> values) const;
  /// The element of a key, unless the key `isAmbiguous`.
  Val decode(Val key) const;
  Val isAmbiguous(Val key) const;

private:
  int64_t getSignBit() const { return int64_t(uint64_t(1) << (getBits() - 1)); }
  Val orient(Val key) const;

  Type element;
  bool descending;
  bool isUnsigned;
};

} // namespace mlir::fuser

#endif // FUSER_LIB_CONVERSION_SORT_KEYCODEC_H
