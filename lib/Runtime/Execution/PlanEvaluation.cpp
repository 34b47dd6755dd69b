// Runs the scalar code, guards and checks of a launch plan.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "Plan.h"

#include "fuser/Runtime/Error.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/bit.h"
#include "llvm/Support/MathExtras.h"

#include <cmath>

using namespace mlir;
using namespace mlir::fuser;
using namespace mlir::fuser::runtime;

//===----------------------------------------------------------------------===//
// Floats
//===----------------------------------------------------------------------===//

/// IEEE 754's `maximum`: NaN wins, and +0 is above -0.
static double maximum(double x, double y) {
  if (std::isnan(x) || std::isnan(y))
    return x + y;
  if (x == y)
    return std::signbit(x) ? y : x;
  return std::max(x, y);
}

namespace {
struct FloatFunction {
  llvm::StringLiteral name;
  double (*apply)(double, double);
};
} // namespace

#define FUNCTION(name, expression)                                             \
  {name, [](double x, double y) -> double { return expression; }}
#define LIBM(name) FUNCTION("math." #name, std::name(x))

static constexpr FloatFunction kFloatFunctions[] = {
    // clang-format off
    FUNCTION("arith.addf", x + y),
    FUNCTION("arith.subf", x - y),
    FUNCTION("arith.mulf", x * y),
    FUNCTION("arith.divf", x / y),
    FUNCTION("arith.remf", std::fmod(x, y)),
    FUNCTION("arith.negf", -x),
    FUNCTION("arith.extf", x),
    FUNCTION("arith.truncf", x),
    FUNCTION("arith.maximumf", maximum(x, y)),
    FUNCTION("arith.minimumf", -maximum(-x, -y)),
    FUNCTION("arith.maxnumf", std::fmax(x, y)),
    FUNCTION("arith.minnumf", std::fmin(x, y)),
    FUNCTION("math.absf", std::fabs(x)),
    FUNCTION("math.atan2", std::atan2(x, y)),
    FUNCTION("math.copysign", std::copysign(x, y)),
    FUNCTION("math.powf", std::pow(x, y)),
    FUNCTION("math.roundeven", std::nearbyint(x)),
    FUNCTION("math.rsqrt", 1 / std::sqrt(x)),
    LIBM(acos), LIBM(acosh), LIBM(asin), LIBM(asinh), LIBM(atan), LIBM(atanh),
    LIBM(cbrt), LIBM(ceil), LIBM(cos), LIBM(cosh), LIBM(erf), LIBM(erfc),
    LIBM(exp), LIBM(exp2), LIBM(expm1), LIBM(floor), LIBM(log), LIBM(log10),
    LIBM(log1p), LIBM(log2), LIBM(round), LIBM(sin), LIBM(sinh), LIBM(sqrt),
    LIBM(tan), LIBM(tanh), LIBM(trunc),
    // clang-format on
};

#undef LIBM
#undef FUNCTION

std::optional<uint32_t> runtime::findFloatFunction(StringRef name) {
  for (auto [index, function] : llvm::enumerate(kFloatFunctions))
    if (function.name == name)
      return index;
  return std::nullopt;
}

static double asFloat(int64_t bits) { return llvm::bit_cast<double>(bits); }

static int64_t roundTo(ElementType type, double value) {
  return llvm::bit_cast<int64_t>(decodeFloat(encodeFloat(value, type), type));
}

/// Rounds once for f32, where going through a double would round twice.
template <typename Integer>
static int64_t convertTo(ElementType type, Integer value) {
  return roundTo(type, type == ElementType::F32 ? static_cast<float>(value)
                                                : static_cast<double>(value));
}

/// Saturates and sends NaN to zero, as the GPU's conversion does.
template <typename Integer>
static Integer saturate(double value, Integer min, Integer max) {
  if (std::isnan(value))
    return 0;
  if (value <= static_cast<double>(min))
    return min;
  return value >= static_cast<double>(max) ? max : static_cast<Integer>(value);
}

//===----------------------------------------------------------------------===//
// Integers
//===----------------------------------------------------------------------===//

template <typename T>
static Ordering compare(T a, T b) {
  if (a < b)
    return Less;
  if (a > b)
    return Greater;
  return a == b ? Equal : Unordered;
}

static uint64_t power(int64_t base, int64_t exponent) {
  if (exponent < 0 && base != 1 && base != -1)
    return 0;
  uint64_t result = 1, square = base;
  for (uint64_t bits = exponent; bits; bits >>= 1, square *= square)
    if (bits & 1)
      result *= square;
  return result;
}

/// The two divisors on which the processor can trap.
static bool traps(int64_t divisor) { return divisor == 0 || divisor == -1; }

/// The result is right in its low `width` bits.
static uint64_t computeInteger(Opcode opcode, unsigned width, int64_t a,
                               int64_t b) {
  uint64_t mask = llvm::maxUIntN(width);
  uint64_t ua = a & mask, ub = b & mask;
  switch (opcode) {
  case Opcode::Add:
    return ua + ub;
  case Opcode::Sub:
    return ua - ub;
  case Opcode::Mul:
    return ua * ub;
  case Opcode::MulHighS:
    return static_cast<uint64_t>(static_cast<__int128_t>(a) * b >> width);
  case Opcode::MulHighU:
    return static_cast<uint64_t>(static_cast<__uint128_t>(ua) * ub >> width);
  case Opcode::DivS:
    return traps(b) ? ua * ub : a / b;
  case Opcode::DivU:
    return ub ? ua / ub : 0;
  case Opcode::CeilDivS:
    return traps(b) ? ua * ub : llvm::divideCeilSigned(a, b);
  case Opcode::CeilDivU:
    return ub ? llvm::divideCeil(ua, ub) : 0;
  case Opcode::FloorDivS:
    return traps(b) ? ua * ub : llvm::divideFloorSigned(a, b);
  case Opcode::RemS:
    return traps(b) ? 0 : a % b;
  case Opcode::RemU:
    return ub ? ua % ub : 0;
  case Opcode::Power:
    return power(a, b);
  case Opcode::And:
    return ua & ub;
  case Opcode::Or:
    return ua | ub;
  case Opcode::Xor:
    return ua ^ ub;
  case Opcode::ShiftLeft:
    return ub < width ? ua << ub : 0;
  case Opcode::ShiftRightS:
    return a >> std::min<uint64_t>(ub, width - 1);
  case Opcode::ShiftRightU:
    return ub < width ? ua >> ub : 0;
  case Opcode::MinS:
    return std::min(a, b);
  case Opcode::MinU:
    return std::min(ua, ub);
  case Opcode::MaxS:
    return std::max(a, b);
  case Opcode::MaxU:
    return std::max(ua, ub);
  case Opcode::Abs:
    return a < 0 ? 0 - ua : ua;
  case Opcode::LeadingZeros:
    return llvm::countl_zero(ua) - (64 - width);
  case Opcode::TrailingZeros:
    return std::min<uint64_t>(llvm::countr_zero(ua), width);
  case Opcode::CountOnes:
    return llvm::popcount(ua);
  case Opcode::Truncate:
    return ua;
  case Opcode::FloatToS:
    return saturate(asFloat(a), llvm::minIntN(width), llvm::maxIntN(width));
  case Opcode::FloatToU:
    return saturate<uint64_t>(asFloat(a), 0, mask);
  default:
    llvm_unreachable("not an integer operation");
  }
}

//===----------------------------------------------------------------------===//
// Plans
//===----------------------------------------------------------------------===//

/// Fills in `{0}` and `{1}`. Any other brace is the user's own text.
static llvm::Error reject(StringRef message, int64_t lhs, int64_t rhs) {
  std::string text;
  while (!message.empty()) {
    if (message.consume_front("{0}")) {
      text += std::to_string(lhs);
    } else if (message.consume_front("{1}")) {
      text += std::to_string(rhs);
    } else {
      text += message.front();
      message = message.drop_front();
    }
  }
  return makeInputError(text);
}

static bool hasLayout(const int64_t *argument, ElementType type,
                      const Layout &layout) {
  size_t rank = layout.order.size();
  return layout == Layout::classify({argument + 1, rank},
                                    {argument + 1 + rank, rank}, argument[0],
                                    getByteWidth(type));
}

llvm::Expected<const Instruction *>
Plan::evaluate(SmallVectorImpl<int64_t> &registers, size_t numBound) const {
  registers.truncate(numBound);
  llvm::append_range(registers, initialRegisters);
  return execute(code, registers.data());
}

llvm::Expected<const Instruction *> Plan::execute(ArrayRef<Instruction> part,
                                                  int64_t *file) const {
  for (const Instruction &next : part) {
    int64_t a = file[next.a], b = file[next.b];
    int64_t result = 0;
    auto type = ElementType(next.type);
    // True is -1, like any sign-extended bit.
    auto holds = [&](Ordering ordering) { return next.c & ordering ? -1 : 0; };

    switch (next.opcode) {
    case Opcode::ZeroExtend:
      result = static_cast<int64_t>(a & llvm::maxUIntN(next.type));
      break;
    case Opcode::CompareS:
      result = holds(compare(a, b));
      break;
    case Opcode::CompareU:
      // Sign extension keeps the unsigned order.
      result = holds(compare<uint64_t>(a, b));
      break;
    case Opcode::CompareF:
      result = holds(compare(asFloat(a), asFloat(b)));
      break;
    case Opcode::Select:
      result = a ? b : file[next.c];
      break;

    case Opcode::FloatFunction:
      result =
          roundTo(type, kFloatFunctions[next.c].apply(asFloat(a), asFloat(b)));
      break;
    case Opcode::FusedMultiplyAdd:
      result = roundTo(type,
                       std::fma(asFloat(a), asFloat(b), asFloat(file[next.c])));
      break;
    case Opcode::FloatFromS:
      result = convertTo(type, a);
      break;
    case Opcode::FloatFromU:
      result = convertTo<uint64_t>(type, a);
      break;
    case Opcode::FloatFromBits:
      result = llvm::bit_cast<int64_t>(decodeFloat(a, type));
      break;
    case Opcode::FloatToBits:
      result = llvm::SignExtend64(encodeFloat(asFloat(a), type),
                                  8 * getByteWidth(type));
      break;

    case Opcode::GuardRange:
      if (a < b || a > file[next.c])
        return &next;
      continue;
    case Opcode::GuardMultiple:
      if (a % b != 0)
        return &next;
      continue;
    case Opcode::GuardLayout:
      if (!hasLayout(file + next.a, type, layouts[next.c]))
        return &next;
      continue;
    case Opcode::CheckEqual:
      if (a != b)
        return reject(strings[next.c], a, b);
      continue;
    case Opcode::CheckAtMost:
      if (a > b)
        return reject(strings[next.c], a, b);
      continue;
    case Opcode::CheckMultiple:
      if (b == 0 || (b != -1 && a % b != 0))
        return reject(strings[next.c], a, b);
      continue;

    default:
      result = llvm::SignExtend64(computeInteger(next.opcode, next.type, a, b),
                                  next.type);
    }
    file[next.result] = result;
  }
  return nullptr;
}
