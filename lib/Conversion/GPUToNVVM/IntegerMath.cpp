// Integer ops, defined on every input.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

// LLVM may assume that nobody divides by zero or shifts too far, and delete the
// code that would. A tensor holds whatever its user put there, so each op gets
// a result for every input, which is NumPy's where that has one.

#include "Expansions.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/Matchers.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::fuser;
using Is = LLVM::ICmpPredicate;

namespace {
/// Builds the expansions of one binary op on integers. Operands of type `index`
/// are treated as i64.
class IntegerOp {
public:
  IntegerOp(ScalarBuilder &b, Operation *op) : b(b), type(getResultType(op)) {
    x = cast(op->getOperand(0), type);
    y = cast(op->getOperand(1), type);
  }

  Value cast(Value value, Type to) {
    return value.getType() == to ? value
                                 : b.make<arith::IndexCastOp>(to, value);
  }

  /// x / 0 is 0, and the lowest value over -1 wraps around.
  Value divideSigned() {
    Value quotient = b.make<LLVM::SDivOp>(x, getSignedDivisor());
    return b.select(is(y, -1), b.make<LLVM::SubOp>(number(0), x),
                    unlessByZero(quotient));
  }
  Value divideUnsigned() {
    return unlessByZero(b.make<LLVM::UDivOp>(x, getUnsignedDivisor()));
  }
  Value remainderSigned() {
    return b.make<LLVM::SRemOp>(x, getSignedDivisor());
  }
  Value remainderUnsigned() {
    return b.make<LLVM::URemOp>(x, getUnsignedDivisor());
  }

  /// Rounds towards `direction` (1 or -1) times infinity.
  Value divideSignedTowards(int64_t direction) {
    Value remainder = remainderSigned();
    Value isTruncatedWrongWay =
        b.make<LLVM::ICmpOp>(direction < 0 ? Is::slt : Is::sge,
                             b.make<LLVM::XOrOp>(remainder, y), number(0));
    Value step = b.select(isTruncatedWrongWay, number(direction), number(0));
    return b.make<LLVM::AddOp>(divideSigned(),
                               b.select(is(remainder, 0), number(0), step));
  }
  Value divideUnsignedUp() {
    Value step = b.select(is(remainderUnsigned(), 0), number(0), number(1));
    return b.make<LLVM::AddOp>(divideUnsigned(), step);
  }

  /// A shift by the width or more, or by a negative count, moves every bit out.
  /// Without the mask, the NVPTX back end folds the test into the instruction,
  /// which reads only 32 bits of the count.
  template <typename Op>
  Value shiftLogical() {
    return b.select(b.make<LLVM::ICmpOp>(Is::ule, y, getLastBit()),
                    b.make<Op>(x, b.make<LLVM::AndOp>(y, getLastBit())),
                    number(0));
  }
  Value shiftArithmetic() {
    return b.make<LLVM::AShrOp>(x, b.make<LLVM::UMinOp>(y, getLastBit()));
  }

  /// Computes a power by repeated squaring. A negative power is 0, unless the
  /// base is 1 or -1.
  Value power() {
    auto isOdd = [&](Value n) {
      return is(b.make<LLVM::AndOp>(n, number(1)), 1);
    };
    Value isUnit = b.make<LLVM::OrOp>(is(x, 1), is(x, -1));
    Value isWhole =
        b.make<LLVM::OrOp>(isUnit, b.make<LLVM::ICmpOp>(Is::sge, y, number(0)));

    // The state is the product so far, the current square and the bits left.
    auto loop = scf::WhileOp::create(
        b, TypeRange{type, type, type}, ValueRange{number(1), x, y},
        [&](OpBuilder &, Location, ValueRange state) {
          Value more = b.make<LLVM::ICmpOp>(Is::ne, state[2], number(0));
          scf::ConditionOp::create(b, more, state);
        },
        [&](OpBuilder &, Location, ValueRange state) {
          Value factor = b.select(isOdd(state[2]), state[1], number(1));
          scf::YieldOp::create(
              b, ValueRange{b.make<LLVM::MulOp>(state[0], factor),
                            b.make<LLVM::MulOp>(state[1], state[1]),
                            b.make<LLVM::LShrOp>(state[2], number(1))});
        });
    return b.select(isWhole, loop.getResult(0), number(0));
  }

private:
  static Type getResultType(Operation *op) {
    Type type = op->getResult(0).getType();
    return type.isIndex() ? IntegerType::get(op->getContext(), 64) : type;
  }

  Value number(int64_t value) {
    APInt bits = APInt(64, value, /*isSigned=*/true)
                     .sextOrTrunc(type.getIntOrFloatBitWidth());
    return b.constant(b.getIntegerAttr(type, bits));
  }
  Value getLastBit() { return number(type.getIntOrFloatBitWidth() - 1); }
  Value is(Value value, int64_t n) {
    return b.make<LLVM::ICmpOp>(Is::eq, value, number(n));
  }
  Value unlessByZero(Value quotient) {
    return b.select(is(y, 0), number(0), quotient);
  }
  /// These return `y`, or 1 where the hardware's division would be undefined.
  Value getUnsignedDivisor() { return b.select(is(y, 0), number(1), y); }
  Value getSignedDivisor() {
    return b.select(b.make<LLVM::OrOp>(is(y, 0), is(y, -1)), number(1), y);
  }

  ScalarBuilder &b;
  Type type;
  Value x, y;
};
} // namespace

/// Returns whether upstream's lowering of `op` is defined for every left
/// operand.
static bool hasSafeRightOperand(Operation *op) {
  APInt y;
  if (!matchPattern(op->getOperand(1), m_ConstantInt(&y)))
    return false;
  if (isa<arith::ShLIOp, arith::ShRSIOp, arith::ShRUIOp>(op))
    return y.ult(y.getBitWidth());
  return isa<arith::DivSIOp, arith::DivUIOp, arith::RemSIOp, arith::RemUIOp>(
             op) &&
         y.isStrictlyPositive();
}

/// Saturates, and turns NaN into 0. As in PyTorch, a narrow integer is cut from
/// a wide one, so -1.0 becomes 255 in 8 bits.
static Value floatToInteger(ScalarBuilder &b, Operation *op) {
  Type type = op->getResult(0).getType();
  bool isNarrow = type.getIntOrFloatBitWidth() < 32;
  bool isSigned = isNarrow || isa<arith::FPToSIOp>(op);
  Value wide = b.intrinsic(isSigned ? "llvm.fptosi.sat" : "llvm.fptoui.sat",
                           isNarrow ? b.getI32Type() : type, op->getOperand(0));
  return isNarrow ? b.make<LLVM::TruncOp>(type, wide) : wide;
}

Value fuser::expandIntegerMath(ScalarBuilder &b, Operation *op) {
  if (isa<arith::FPToSIOp, arith::FPToUIOp>(op))
    return floatToInteger(b, op);
  if (!isa<arith::DivSIOp, arith::DivUIOp, arith::RemSIOp, arith::RemUIOp,
           arith::FloorDivSIOp, arith::CeilDivSIOp, arith::CeilDivUIOp,
           arith::ShLIOp, arith::ShRSIOp, arith::ShRUIOp, math::IPowIOp>(op) ||
      hasSafeRightOperand(op))
    return nullptr;

  IntegerOp i(b, op);
  Value result =
      TypeSwitch<Operation *, Value>(op)
          .Case([&](arith::DivSIOp) { return i.divideSigned(); })
          .Case([&](arith::DivUIOp) { return i.divideUnsigned(); })
          .Case([&](arith::RemSIOp) { return i.remainderSigned(); })
          .Case([&](arith::RemUIOp) { return i.remainderUnsigned(); })
          .Case([&](arith::FloorDivSIOp) { return i.divideSignedTowards(-1); })
          .Case([&](arith::CeilDivSIOp) { return i.divideSignedTowards(1); })
          .Case([&](arith::CeilDivUIOp) { return i.divideUnsignedUp(); })
          .Case([&](arith::ShLIOp) { return i.shiftLogical<LLVM::ShlOp>(); })
          .Case([&](arith::ShRUIOp) { return i.shiftLogical<LLVM::LShrOp>(); })
          .Case([&](arith::ShRSIOp) { return i.shiftArithmetic(); })
          .Case([&](math::IPowIOp) { return i.power(); });
  return i.cast(result, op->getResult(0).getType());
}
