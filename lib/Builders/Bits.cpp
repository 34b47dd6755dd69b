// The ops that reinterpret bits, and the formats that are too small for a type.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

// A block-scaled format keeps its scales as e8m0, a bare exponent, and its
// elements as 8-bit floats or as e2m1, two to a byte. Here the codes are bytes.

#include "Builders.h"

namespace mlir::fuser::build {

static constexpr unsigned kNibble = 4;
/// The layout of a float32.
static constexpr int kMantissaBits = 23;
static constexpr int kE8M0NaN = 255, kE2M1Sign = 8;
static constexpr double kE2M1Max = 6;
/// Under this factor, the exponent of an e2m1 is that of a float32, and the two
/// turn subnormal at the same place. So the code is a field of the float's
/// bits.
static constexpr double kE2M1Scale = 0x1p-126;
static constexpr int kE2M1Shift = kMantissaBits - 1;

static void needAxis(Tensor x) {
  x->builder.require(x->getRank(), "{0} has no last axis to resize", x);
}

static bool needIntegers(Tensor x) {
  return x->builder.require(isInteger(x->dtype),
                            "expected integers, but got {0}", x->dtype);
}

static Tensor reinterpret(Tensor x, DataType dtype) {
  return x->dtype == dtype
             ? x
             : map([&](Element e) { return e.bitcast(dtype); }, x);
}

static Tensor asWords(Tensor x) {
  return reinterpret(x, getIntegerType(getWidth(x->dtype), /*isSigned=*/false));
}

/// Each field of `width` bits becomes an element, from the lowest.
static Tensor splitWords(Tensor words, unsigned width, DataType dtype) {
  needAxis(words);
  int64_t count = getWidth(words->dtype) / width;
  auto getField = [&](Element word, Element place) {
    // A byte is shifted in a whole register, which saves masking it each time.
    Element wide = getWidth(word.dtype) < 32 ? word.to(U32) : word;
    return ((wide >> place.to(wide.dtype) * width) & llvm::maxUIntN(width))
        .to(dtype);
  };
  Tensor places = iota(words->builder, {count}, 0);
  Tensor fields = map(getField, unsqueeze(words, {words->getRank()}), places);
  return regroup(fields, words->shape.with(-1, words->shape.at(-1) * count));
}

/// `x[0::step]`, `x[1::step]` and so on, along an axis that `step` divides. As
/// slices of a new axis, they can be seen to stay inside a reduction's rows.
static Tensors deinterleave(Tensor x, int64_t axis, int64_t step) {
  const Shape &shape = x->shape;
  Tensor groups =
      regroup(x, shape.take(axis) + Shape{shape.at(axis) / step, step} +
                     shape.drop(axis + 1));
  Tensors parts;
  for (int64_t place = 0; place < step && !x->builder.hasFailed(); ++place)
    parts.push_back(pick(groups, axis + 1, place));
  return parts;
}

/// The inverse of `splitWords`, for fields whose other bits are zero.
static Tensor joinFields(Tensor fields, unsigned width, DataType dtype) {
  needAxis(fields);
  int64_t count = getWidth(dtype) / width;
  Size given = fields->shape.at(-1);
  fields->builder.check(
      given, Relation::Equal, given / count * count,
      "the last axis has size {0}, which is not a multiple of " + Twine(count));
  Tensors parts = deinterleave(fields, fields->getRank() - 1, count);
  if (fields->builder.hasFailed())
    return fields;
  return mapAll(llvm::to_vector_of<Operand>(parts), [&](ArrayRef<Element> x) {
    Element word = x[0].to(dtype) << 0;
    for (size_t place = 1; place < x.size(); ++place)
      word = word | x[place].to(dtype) << place * width;
    return word;
  });
}

static Tensor bitcast(Tensor x, DataType dtype) {
  if (dtype == Bool && x->dtype != Bool)
    return x->builder.fail("only 0 and 1 are bools; compare with 0 instead");
  if (x->dtype == Bool && dtype != Bool)
    x = cast(x, U8);
  unsigned from = getWidth(x->dtype), to = getWidth(dtype);
  if (from != to)
    x = (to < from ? splitWords : joinFields)(asWords(x), std::min(from, to),
                                              getIntegerType(to, false));
  return reinterpret(x, dtype);
}

static Tensor saturatingCast(Tensor x, DataType dtype) {
  if (!isFloat(dtype))
    return x->builder.fail("expected a float type, but got {0}", dtype);
  auto type = llvm::cast<FloatType>(getType(x->builder.ir.getContext(), dtype));
  double limit =
      APFloat::getLargest(type.getFloatSemantics()).convertToDouble();
  return map([&](Element e) { return min(max(e, -limit), limit).to(dtype); },
             cast(x, promote(getFloatType(x->dtype), dtype)));
}

static Tensor packNibbles(Tensor x) {
  needIntegers(x);
  return joinFields(map([](Element e) { return e.to(U8) & 0xF; }, x), kNibble,
                    U8);
}

static Tensor unpackNibbles(Tensor x, bool isSigned) {
  if (!needIntegers(x))
    return x;
  Tensor nibbles = splitWords(asWords(x), kNibble, isSigned ? I8 : U8);
  return isSigned ? map([](Element e) { return (e ^ 8) - 8; }, nibbles)
                  : nibbles;
}

static Tensor toE8M0(Tensor x, StringRef rounding) {
  x->builder.require(llvm::is_contained({"nearest", "down", "up"}, rounding),
                     "expected \"nearest\", \"down\" or \"up\", not '{0}'",
                     rounding);
  constexpr int kWhole = 1 << kMantissaBits, kHalf = kWhole / 2;
  int carry = rounding == "nearest" ? kHalf : rounding == "up" ? kWhole - 1 : 0;
  auto encode = [&](Element e) {
    Element bits = abs(e).bitcast(U32);
    Element code = min((bits + carry) >> kMantissaBits, kE8M0NaN);
    // The code 0 stands for 2^-127, which is a subnormal float32.
    return select(bits <= kHalf, 0, code).to(U8);
  };
  return map(encode, cast(x, F32));
}

static Tensor fromE8M0(Tensor x) {
  needIntegers(x);
  auto decode = [](Element code) {
    Element bits = code.to(U32) << kMantissaBits;
    Element power = max(bits, 1 << (kMantissaBits - 1)).bitcast(F32);
    return select(code == kE8M0NaN, kNaN, power);
  };
  return map(decode, cast(x, U8));
}

static Tensor toE2M1(Tensor x) {
  auto encode = [](Element e) {
    Element size = select(abs(e) < kE2M1Max, abs(e), kE2M1Max);
    // Adding a number whose last place is the format's spacing rounds to it.
    Element exponent = max(size, 1).bitcast(U32) & (0xFF << kMantissaBits);
    Element large = (exponent + (kE2M1Shift << kMantissaBits)).bitcast(F32);
    Element rounded = (size + large - large) * kE2M1Scale;
    Element sign = (e.bitcast(U32) >> (32 - kNibble)) & kE2M1Sign;
    return ((rounded.bitcast(U32) >> kE2M1Shift) | sign).to(U8);
  };
  return map(encode, cast(x, F32));
}

static Tensor fromE2M1(Tensor x) {
  needIntegers(x);
  auto decode = [](Element code) {
    Element size = (code & (kE2M1Sign - 1)) << kE2M1Shift;
    Element sign = (code & kE2M1Sign) << (32 - kNibble);
    return (size | sign).bitcast(F32) * (1 / kE2M1Scale);
  };
  return map(decode, cast(x, U32));
}

void addBits(Table &table) {
  table.group = "Bits";
  table.add("bitcast(arg, dtype)", bitcast,
            "The same bits as another type, as by `Tensor.view(dtype)`. If the "
            "widths differ, the last axis grows or shrinks, and the low bits "
            "come first.");
  table.add("saturating_cast(arg, dtype)", saturatingCast,
            "`cast` to a float. What is too large, or infinite, becomes the "
            "largest finite value, with its sign.");
  table.add("pack_nibbles(arg)", packNibbles,
            "The low 4 bits of each integer, two to a `Byte` along the last "
            "axis. The first is in the low half.");
  table.add(
      "unpack_nibbles(arg, signed=False)", unpackNibbles,
      "The 4-bit fields of each integer along the last axis, from the lowest: "
      "a `Byte` of 0 to 15, or with `signed` a `Char` of -8 to 7.");
  table.add("to_e8m0(arg, rounding='nearest')", toE8M0,
            "The code of the magnitude as a power of two, rounded to "
            "\"nearest\" as PyTorch's `float8_e8m0fnu` is, \"down\" or \"up\". "
            "What is not finite becomes NaN, which is 255.");
  table.add("from_e8m0(arg)", fromE8M0,
            "The `Float` that each code stands for: 2 to the power `code - "
            "127`, or NaN.");
  table.add(
      "to_e2m1(arg)", toE2M1,
      "The 4-bit code of the nearest of 0, 0.5, 1, 1.5, 2, 3, 4 and 6, with "
      "its sign, in a `Byte`. Ties go to the even code, and NaN becomes 6.");
  table.add("from_e2m1(arg)", fromE2M1,
            "The `Float` that the low 4 bits of each integer stand for.");
  table.group = "";
  table.add("deinterleave(arg, axis, step)", deinterleave);
}

} // namespace mlir::fuser::build
