//===- Operations.cpp - Arithmetic on the lanes of a warp -----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Operations.h"

#include "llvm/ADT/StringMap.h"

#include <cmath>

using namespace mlir::fuser::sim;
using llvm::bit_cast;

namespace {

/// An integer type that is narrower than the lanes that hold it.
template <typename T>
struct Width {
  using Signed = std::conditional_t<
      sizeof(T) == 4, int32_t,
      std::conditional_t<sizeof(T) == 8, int64_t, __int128_t>>;
  static constexpr unsigned kLaneBits = 8 * sizeof(T);

  unsigned bits;

  T getMax() const { return ~T{0} >> (kLaneBits - bits); }
  T wrap(T value) const { return value & getMax(); }
  Signed sign(T value) const {
    return static_cast<Signed>(value << (kLaneBits - bits)) >>
           (kLaneBits - bits);
  }
  T abs(T value) const { return sign(value) < 0 ? wrap(-value) : value; }
  /// Shifts as the GPU does: an amount past the width moves all bits out.
  T shl(T value, T amount) const { return amount < bits ? value << amount : 0; }
  T shr(T value, T amount) const { return amount < bits ? value >> amount : 0; }
};

} // namespace

/// Makes a lane function from `fn(bits, a, b, c)`, which has no captures.
template <typename Result, typename A, typename B = A, typename C = B,
          typename Fn>
static LaneFunction lanewise(Fn fn) {
  static const Fn kFn = fn;
  return [](Register &__restrict result, const Register &a, const Register &b,
            const Register &c, LaneMask lanes, unsigned bits) {
    Result *out = result.lanes<Result>();
    auto compute = [&](unsigned lane) {
      return kFn(bits, a.lanes<A>()[lane], b.lanes<B>()[lane],
                 c.lanes<C>()[lane]);
    };
    if (lanes == kAllLanes) {
      for (unsigned lane = 0; lane < kWarpSize; ++lane)
        out[lane] = compute(lane);
    } else {
      for (unsigned lane : EachLane(lanes))
        out[lane] = compute(lane);
    }
  };
}

template <typename Result, typename A, typename Fn>
static LaneFunction unary(Fn fn) {
  static const Fn kFn = fn;
  return lanewise<Result, A>([](unsigned, A a, A, A) { return kFn(a); });
}

//===----------------------------------------------------------------------===//
// Integers
//===----------------------------------------------------------------------===//

template <typename T>
static unsigned countOnes(T value) {
  return llvm::popcount<uint64_t>(value) +
         llvm::popcount<uint64_t>(Bits{value} >> 64);
}

template <typename T>
static unsigned getBitWidth(T value) {
  uint64_t high = Bits{value} >> 64;
  return high ? 64 + llvm::bit_width(high) : llvm::bit_width<uint64_t>(value);
}

/// Reverses the order of the groups of `step` bits.
template <typename T>
static T reverse(T value, unsigned bits, unsigned step) {
  T result = 0;
  for (unsigned done = 0; done < bits; done += step, value >>= step)
    result = result << step | (value & ((1U << step) - 1));
  return result;
}

/// PTX's `prmt`: each nibble of the selector picks a byte, or that byte's sign.
static uint32_t permuteBytes(uint32_t low, uint32_t high, uint32_t selector) {
  uint64_t bytes = uint64_t{high} << 32 | low;
  uint32_t result = 0;
  for (unsigned i = 0; i < 4; ++i, selector >>= 4) {
    uint32_t byte = bytes >> 8 * (selector & 7) & 0xff;
    if (selector & 8)
      byte = byte & 0x80 ? 0xff : 0;
    result |= byte << 8 * i;
  }
  return result;
}

#define OPERATION(name, expression)                                            \
  table[name] = {                                                              \
      lanewise<T, T>([](unsigned bits, [[maybe_unused]] T a,                   \
                        [[maybe_unused]] T b, [[maybe_unused]] T c) {          \
        Width<T> w{bits};                                                      \
        return w.wrap(expression);                                             \
      })}

#define PREDICATE(name, expression)                                            \
  table[name] = {lanewise<uint32_t, T>([](unsigned bits, T a, T b, T) {        \
                   [[maybe_unused]] Width<T> w{bits};                          \
                   return expression;                                          \
                 }),                                                           \
                 true}

template <typename T>
static llvm::StringMap<Operation> buildIntegerTable() {
  llvm::StringMap<Operation> table;
  OPERATION("add", a + b);
  OPERATION("sub", a - b);
  OPERATION("mul", (a * b));
  OPERATION("udiv", b ? a / b : ~T{0});
  OPERATION("urem", b ? a % b : ~T{0});
  OPERATION("sdiv", !b                  ? ~T{0}
                    : w.sign(a ^ b) < 0 ? -(w.abs(a) / w.abs(b))
                                        : w.abs(a) / w.abs(b));
  OPERATION("srem", !b              ? ~T{0}
                    : w.sign(a) < 0 ? -(w.abs(a) % w.abs(b))
                                    : w.abs(a) % w.abs(b));
  OPERATION("and", (a & b));
  OPERATION("or", a | b);
  OPERATION("xor", a ^ b);
  OPERATION("nand", ~(a & b));
  OPERATION("shl", w.shl(a, b));
  OPERATION("lshr", w.shr(a, b));
  OPERATION("ashr", w.sign(a) >> std::min<T>(b, bits - 1));
  OPERATION("fshl", w.shl(a, c % bits) | w.shr(b, bits - c % bits));
  OPERATION("fshr", w.shl(a, bits - c % bits) | w.shr(b, c % bits));
  OPERATION("umin", std::min(a, b));
  OPERATION("umax", std::max(a, b));
  OPERATION("smin", w.sign(a) < w.sign(b) ? a : b);
  OPERATION("smax", w.sign(a) > w.sign(b) ? a : b);
  OPERATION("abs", w.abs(a));
  OPERATION("ctpop", countOnes(a));
  OPERATION("ctlz", bits - getBitWidth(a));
  OPERATION("cttz", countOnes(w.wrap(~a & (a - 1))));
  OPERATION("bitreverse", reverse(a, bits, 1));
  OPERATION("bswap", reverse(a, bits, 8));
  OPERATION("prmt", permuteBytes(a, b, c));
  OPERATION("xchg", b);
  OPERATION("cmpxchg", a == b ? c : a);
  OPERATION("uinc_wrap", a >= b ? 0 : a + 1);
  OPERATION("udec_wrap", a == 0 || a > b ? b : a - 1);
  // Fills the whole lane with the sign, so it must not wrap.
  table["sext"] = {lanewise<T, T>(
      [](unsigned bits, T a, T, T) { return Width<T>{bits}.sign(a); })};
  PREDICATE("eq", a == b);
  PREDICATE("ne", a != b);
  PREDICATE("ult", a < b);
  PREDICATE("ule", a <= b);
  PREDICATE("ugt", a > b);
  PREDICATE("uge", a >= b);
  PREDICATE("slt", w.sign(a) < w.sign(b));
  PREDICATE("sle", w.sign(a) <= w.sign(b));
  PREDICATE("sgt", w.sign(a) > w.sign(b));
  PREDICATE("sge", w.sign(a) >= w.sign(b));
  return table;
}

#undef OPERATION

//===----------------------------------------------------------------------===//
// Floats
//===----------------------------------------------------------------------===//

/// The GPU's `min`: a NaN loses, and -0 is below +0.
template <typename T>
static T minNumber(T a, T b) {
  if (std::isnan(a) || std::isnan(b))
    return std::isnan(a) ? b : a;
  return a < b || (a == b && std::signbit(a)) ? a : b;
}

/// In single precision the GPU makes one NaN, whose sign is clear. The host's
/// varies with its architecture.
static float canonicalize(float a) {
  return std::isnan(a) ? bit_cast<float>(0x7fffffffU) : a;
}
static double canonicalize(double a) { return a; }

#define OPERATION(name, expression)                                            \
  table[name] = {lanewise<T, T>(                                               \
      [](unsigned, T a, [[maybe_unused]] T b, [[maybe_unused]] T c) -> T {     \
        return canonicalize(static_cast<T>(expression));                       \
      })}

template <typename T>
static llvm::StringMap<Operation> buildFloatTable() {
  llvm::StringMap<Operation> table;
  OPERATION("fadd", a + b);
  OPERATION("fsub", a - b);
  OPERATION("fmul", (a * b));
  OPERATION("fdiv", a / b);
  OPERATION("frem", std::fmod(a, b));
  OPERATION("fma", std::fma(a, b, c));
  OPERATION("rcp", 1 / a);
  OPERATION("sqrt", std::sqrt(a));
  OPERATION("rsqrt", 1 / std::sqrt(double{a}));
  OPERATION("exp2", std::exp2(a));
  OPERATION("log2", std::log2(a));
  OPERATION("sin", std::sin(a));
  OPERATION("cos", std::cos(a));
  OPERATION("tanh", std::tanh(a));
  OPERATION("floor", std::floor(a));
  OPERATION("ceil", std::ceil(a));
  OPERATION("trunc", std::trunc(a));
  OPERATION("round", std::round(a));
  OPERATION("rint", std::nearbyint(a));
  OPERATION("minnum", minNumber(a, b));
  OPERATION("maxnum", -minNumber(-a, -b));
  OPERATION("minimum", std::isunordered(a, b) ? a + b : minNumber(a, b));
  OPERATION("maximum", std::isunordered(a, b) ? a + b : -minNumber(-a, -b));
  OPERATION("saturate", a > 0 ? std::min<T>(a, 1) : 0);
  OPERATION("flush", std::abs(a) < std::numeric_limits<T>::min()
                         ? std::copysign(T{0}, a)
                         : a);
  PREDICATE("oeq", a == b);
  PREDICATE("one", (a < b || b < a));
  PREDICATE("olt", a < b);
  PREDICATE("ole", a <= b);
  PREDICATE("ogt", a > b);
  PREDICATE("oge", a >= b);
  PREDICATE("ord", !std::isunordered(a, b));
  PREDICATE("ueq", !(a < b || b < a));
  PREDICATE("une", a != b);
  PREDICATE("ult", !(a >= b));
  PREDICATE("ule", !(a > b));
  PREDICATE("ugt", !(a <= b));
  PREDICATE("uge", !(a < b));
  PREDICATE("uno", std::isunordered(a, b));
  return table;
}

#undef OPERATION
#undef PREDICATE

Operation mlir::fuser::sim::findOperation(llvm::StringRef name,
                                          ScalarType type) {
  static const llvm::StringMap<Operation> integers[] = {
      buildIntegerTable<uint32_t>(), buildIntegerTable<uint64_t>(),
      buildIntegerTable<Bits>()};
  static const llvm::StringMap<Operation> floats[] = {
      buildFloatTable<float>(), buildFloatTable<double>()};
  if (type.isFloat() && type.bits < 32)
    return {};
  return (type.isFloat() ? floats : integers)[type.getLaneSize() / 8].lookup(
      name);
}

//===----------------------------------------------------------------------===//
// Conversions
//===----------------------------------------------------------------------===//

/// Calls `fn` with a value of the unsigned type of that size.
template <typename Fn>
static LaneFunction withLaneType(unsigned size, Fn fn) {
  return size == 4 ? fn(uint32_t{}) : size == 8 ? fn(uint64_t{}) : fn(Bits{});
}

LaneFunction mlir::fuser::sim::getResize(unsigned fromSize, unsigned toSize,
                                         bool isSigned) {
  return withLaneType(fromSize, [&](auto from) {
    return withLaneType(toSize, [&](auto to) {
      using From = decltype(from);
      using To = decltype(to);
      auto copy = [](auto a) { return a; };
      return isSigned ? unary<To, typename Width<From>::Signed>(copy)
                      : unary<To, From>(copy);
    });
  });
}

LaneFunction mlir::fuser::sim::getSelect(unsigned laneSize) {
  return withLaneType(laneSize, [](auto value) {
    using T = decltype(value);
    return lanewise<T, uint32_t, T>(
        [](unsigned, uint32_t a, T b, T c) { return a ? b : c; });
  });
}

/// Drops the low `shift` bits, rounding to nearest with ties to even.
static uint32_t roundOff(uint32_t value, unsigned shift) {
  return (value + (1U << (shift - 1)) - 1 + (value >> shift & 1)) >> shift;
}

static uint32_t floatToBFloat(float value) {
  return std::isnan(value) ? 0x7fff : roundOff(bit_cast<uint32_t>(value), 16);
}

/// Encodes a float in a format of fewer bits, after clamping its size to
/// `limit`.
template <unsigned ExponentBits, unsigned FractionBits>
static uint32_t encodeNarrow(float value, float limit) {
  constexpr uint32_t kSign = 1 << (ExponentBits + FractionBits);
  constexpr int kBias = (1 << (ExponentBits - 1)) - 1;
  if (std::isnan(value))
    return kSign - 1;
  uint32_t sign = std::signbit(value) ? kSign : 0;
  float size = std::min(std::abs(value), limit);
  // Subnormals count in equal steps.
  if (size * (1 << (kBias - 1)) < 1)
    return sign | static_cast<uint32_t>(
                      std::nearbyint(size * (1 << (kBias - 1 + FractionBits))));
  return sign | roundOff(bit_cast<uint32_t>(size) - ((127 - kBias) << 23),
                         23 - FractionBits);
}

/// The limit is the value that infinity's encoding would have.
static uint32_t floatToHalf(float value) {
  return encodeNarrow<5, 10>(value, 0x1p16F);
}

static float halfToFloat(uint32_t half) {
  uint32_t sign = (half & 0x8000) << 16, size = half & 0x7fff;
  if (size >= 0x7c00)
    return bit_cast<float>(sign | 0x7f800000 | size << 13);
  float value = size < 0x400 ? static_cast<float>(size) * 0x1p-24F
                             : bit_cast<float>(size << 13) * 0x1p112F;
  return sign ? -value : value;
}

/// Narrows so that a second rounding, to 16 bits, is as good as a single one.
static float roundToOdd(double value) {
  auto narrow = static_cast<float>(value);
  if (std::isnan(value) || narrow == value)
    return narrow;
  auto bits = bit_cast<uint32_t>(narrow);
  return bit_cast<float>((bits - (std::abs(narrow) > std::abs(value))) | 1);
}

LaneFunction mlir::fuser::sim::getFloatConversion(ScalarType from,
                                                  ScalarType to) {
  if (from == kF16)
    return unary<float, uint32_t>([](uint32_t a) { return halfToFloat(a); });
  if (from == kBF16)
    return unary<uint32_t, uint32_t>([](uint32_t a) { return a << 16; });
  auto convertFrom = [&](auto source, auto narrow) {
    using From = decltype(source);
    static const auto kNarrow = narrow;
    if (to == kF16)
      return unary<uint32_t, From>(
          [](From a) { return floatToHalf(kNarrow(a)); });
    if (to == kBF16)
      return unary<uint32_t, From>(
          [](From a) { return floatToBFloat(kNarrow(a)); });
    using Other = std::conditional_t<sizeof(From) == 4, double, float>;
    return unary<Other, From>([](From a) { return static_cast<Other>(a); });
  };
  return from == kF32
             ? convertFrom(float{}, [](float a) { return a; })
             : convertFrom(double{}, [](double a) { return roundToOdd(a); });
}

LaneFunction mlir::fuser::sim::getFloat8Conversion(unsigned exponentBits) {
  if (exponentBits == 4)
    return unary<uint32_t, float>(
        [](float a) { return encodeNarrow<4, 3>(a, 448); });
  return unary<uint32_t, float>(
      [](float a) { return encodeNarrow<5, 2>(a, 57344); });
}

LaneFunction mlir::fuser::sim::getIntegerToFloat(ScalarType to, bool isSigned) {
  auto toFloat = [](auto a) { return static_cast<float>(a); };
  auto toDouble = [](auto a) { return static_cast<double>(a); };
  if (to == kF32)
    return isSigned ? unary<float, int64_t>(toFloat)
                    : unary<float, uint64_t>(toFloat);
  return isSigned ? unary<double, int64_t>(toDouble)
                  : unary<double, uint64_t>(toDouble);
}

LaneFunction mlir::fuser::sim::getDoubleToInteger(bool isSigned) {
  if (!isSigned)
    return lanewise<uint64_t, double>(
        [](unsigned bits, double a, double, double) -> uint64_t {
          uint64_t max = Width<uint64_t>{bits}.getMax();
          if (!(a > 0))
            return 0;
          return a < static_cast<double>(max) ? static_cast<uint64_t>(a) : max;
        });
  return lanewise<int64_t, double>(
      [](unsigned bits, double a, double, double) -> int64_t {
        auto max = static_cast<int64_t>(Width<uint64_t>{bits}.getMax() >> 1);
        if (std::isnan(a))
          return 0;
        if (a >= static_cast<double>(max))
          return max;
        return a <= static_cast<double>(-max - 1) ? -max - 1
                                                  : static_cast<int64_t>(a);
      });
}

bool mlir::fuser::sim::isNaN(Bits value, ScalarType type) {
  switch (type.format) {
  case ScalarType::Integer:
    return false;
  case ScalarType::Half:
    return (value & 0x7fff) > 0x7c00;
  case ScalarType::BFloat:
    return (value & 0x7fff) > 0x7f80;
  case ScalarType::Float:
    return std::isnan(bit_cast<float, uint32_t>(value));
  case ScalarType::Double:
    return std::isnan(bit_cast<double, uint64_t>(value));
  }
  llvm_unreachable("unknown format");
}
