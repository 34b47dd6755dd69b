//===- KeyCodec.cpp - The one order of sort and top-k ---------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// In ascending order, a float's key is the sign bit plus or minus its
// magnitude, or all ones for a NaN. A signed integer's is its bits with the
// sign flipped. Descending order inverts the key.
//
//===----------------------------------------------------------------------===//

#include "KeyCodec.h"

namespace mlir::fuser {

Val KeyCodec::getLast(DeviceBuilder &b) const {
  return b.integer(getWidth(),
                   int64_t(llvm::maskTrailingOnes<uint64_t>(getBits())));
}

Val KeyCodec::orient(Val key) const {
  return descending ? key ^ getLast(key.getBuilder()) : key;
}

/// The bits of the largest magnitude that is not a NaN.
static int64_t getLargestMagnitude(FloatType type) {
  const llvm::fltSemantics &semantics = type.getFloatSemantics();
  APFloat largest = APFloat::semanticsHasInf(semantics)
                        ? APFloat::getInf(semantics)
                        : APFloat::getLargest(semantics);
  return int64_t(largest.bitcastToAPInt().getZExtValue());
}

Val KeyCodec::encode(Val value) const {
  DeviceBuilder &b = value.getBuilder();
  Val bits = value.bitcast(b.getIntegerType(getBits())).resize(getWidth());
  auto type = dyn_cast<FloatType>(element);
  if (!type)
    return orient(isUnsigned || getBits() == 1 ? bits : bits ^ getSignBit());

  Val sign = bits.like(getSignBit());
  Val magnitude = bits & (sign - 1);
  Val key = choose(bits >= sign, sign - magnitude, sign + magnitude);
  return orient(choose(magnitude > getLargestMagnitude(type), getLast(b), key));
}

Val KeyCodec::encodeFirst(ArrayRef<Val> values) const {
  DeviceBuilder &b = values.front().getBuilder();
  if (!isa<Float16Type, BFloat16Type, Float32Type>(element)) {
    Val first = encode(values.front());
    for (Val value : values.drop_front())
      first = umin(first, encode(value));
    return first;
  }

  // NaN is largest, so it wins a maximum and loses a minimum. Each of those is
  // one instruction on f32.
  auto widen = [&](Val value) {
    return element.isF32()
               ? value
               : b.make<arith::ExtFOp>(b.getF32Type(), Value(value));
  };
  Val first = widen(values.front());
  for (Val value : values.drop_front())
    first = descending ? b.make<arith::MaximumFOp>(first, widen(value))
                       : b.make<arith::MinNumFOp>(first, widen(value));
  return encode(
      element.isF32() ? first : b.make<arith::TruncFOp>(element, Value(first)));
}

Val KeyCodec::decode(Val key) const {
  key = orient(key);
  Val sign = key.like(getSignBit());
  if (isa<FloatType>(element))
    key = choose(key >= sign, key - sign, (sign - key) | sign);
  else if (!isUnsigned && getBits() > 1)
    key = key ^ sign;
  return key.resize(getBits()).bitcast(element);
}

Val KeyCodec::isAmbiguous(Val key) const {
  DeviceBuilder &b = key.getBuilder();
  if (!isa<FloatType>(element))
    return b.boolean(false);
  key = orient(key);
  return (key == getSignBit()) | (key == getLast(b));
}

} // namespace mlir::fuser
