// Translates the scalar code of a host function.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "ScalarTranslation.h"

#include "PlanTranslation.h"
#include "fuser/Dialect/FuserOps.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/Matchers.h"
#include "llvm/ADT/TypeSwitch.h"

#include <cmath>

using namespace mlir;
using namespace mlir::fuser;
using namespace mlir::fuser::runtime;

std::optional<ElementType> runtime::getElementType(Type type, bool isUnsigned) {
  if (type.isSignlessInteger(1))
    return ElementType::Bool;
  if (type.isSignlessInteger(8))
    return isUnsigned ? ElementType::U8 : ElementType::I8;
  if (type.isSignlessInteger(16))
    return isUnsigned ? ElementType::U16 : ElementType::I16;
  if (type.isSignlessInteger(32))
    return isUnsigned ? ElementType::U32 : ElementType::I32;
  if (type.isSignlessInteger(64) || type.isIndex())
    return isUnsigned ? ElementType::U64 : ElementType::I64;
  return TypeSwitch<Type, std::optional<ElementType>>(type)
      .Case([](Float8E4M3FNType) { return ElementType::F8E4M3FN; })
      .Case([](Float8E5M2Type) { return ElementType::F8E5M2; })
      .Case([](Float16Type) { return ElementType::F16; })
      .Case([](BFloat16Type) { return ElementType::BF16; })
      .Case([](Float32Type) { return ElementType::F32; })
      .Case([](Float64Type) { return ElementType::F64; })
      .Default(std::nullopt);
}

static bool fitsRegister(Type type) {
  if (auto integer = dyn_cast<IntegerType>(type))
    return integer.getWidth() >= 1 && integer.getWidth() <= 64;
  return getElementType(type).has_value();
}

/// The `type` field of an instruction on `value`.
static uint32_t getTypeField(Value value) {
  Type type = value.getType();
  if (isa<FloatType>(type))
    return uint32_t(*getElementType(type));
  return type.isIndex() ? 64 : type.getIntOrFloatBitWidth();
}

Register ScalarTranslator::addRegister(int64_t initial) {
  plan.initialRegisters.push_back(initial);
  return numBound + plan.initialRegisters.size() - 1;
}

Register ScalarTranslator::getConstant(int64_t value) {
  auto [entry, isNew] = constants.try_emplace(value);
  if (isNew)
    entry->second = addRegister(value);
  return entry->second;
}

Register ScalarTranslator::getFloatConstant(double value) {
  return getConstant(llvm::bit_cast<int64_t>(value));
}

Register ScalarTranslator::emit(Opcode opcode, uint32_t type, Register a,
                                Register b, Register c) {
  Register result = addRegister();
  plan.code.push_back({opcode, type, result, a, b, c});
  return result;
}

Register ScalarTranslator::getBits(Value value) {
  if (isa<FloatType>(value.getType()))
    return emit(Opcode::FloatToBits, getTypeField(value), lookup(value));
  if (value.getType().isInteger(1))
    return emit(Opcode::ZeroExtend, 1, lookup(value));
  return lookup(value);
}

PlanValue ScalarTranslator::getValue(Value value, ElementType declared) {
  if (isFloat(declared))
    return {PlanValue::Kind::Float, lookup(value)};
  bool isSigned = declared != ElementType::Bool && !isUnsigned(declared);
  return {PlanValue::Kind::Integer,
          isSigned
              ? lookup(value)
              : emit(Opcode::ZeroExtend, getTypeField(value), lookup(value))};
}

void ScalarTranslator::addCheck(Operation *op, Opcode opcode, Register a,
                                Register b, StringRef message) {
  std::string place = formatLocation(op->getLoc());
  plan.code.push_back({opcode, 0, 0, a, b, StringId(plan.strings.size())});
  plan.strings.push_back((place + (place.empty() ? "" : ": ") + message).str());
}

/// The ops that are one instruction on their operands, typed by their result.
static std::optional<Opcode> getOpcode(Operation *op) {
  return llvm::StringSwitch<std::optional<Opcode>>(op->getName().getStringRef())
      .Case("arith.addi", Opcode::Add)
      .Case("arith.subi", Opcode::Sub)
      .Case("arith.muli", Opcode::Mul)
      .Case("arith.divsi", Opcode::DivS)
      .Case("arith.divui", Opcode::DivU)
      .Case("arith.ceildivsi", Opcode::CeilDivS)
      .Case("arith.ceildivui", Opcode::CeilDivU)
      .Case("arith.floordivsi", Opcode::FloorDivS)
      .Case("arith.remsi", Opcode::RemS)
      .Case("arith.remui", Opcode::RemU)
      .Case("arith.andi", Opcode::And)
      .Case("arith.ori", Opcode::Or)
      .Case("arith.xori", Opcode::Xor)
      .Case("arith.shli", Opcode::ShiftLeft)
      .Case("arith.shrsi", Opcode::ShiftRightS)
      .Case("arith.shrui", Opcode::ShiftRightU)
      .Case("arith.minsi", Opcode::MinS)
      .Case("arith.minui", Opcode::MinU)
      .Case("arith.maxsi", Opcode::MaxS)
      .Case("arith.maxui", Opcode::MaxU)
      .Case("arith.trunci", Opcode::Truncate)
      .Case("arith.extsi", Opcode::Truncate)
      .Case("arith.index_cast", Opcode::Truncate)
      .Case("arith.fptosi", Opcode::FloatToS)
      .Case("arith.fptoui", Opcode::FloatToU)
      .Case("arith.sitofp", Opcode::FloatFromS)
      .Case("arith.select", Opcode::Select)
      .Case("math.absi", Opcode::Abs)
      .Case("math.ctlz", Opcode::LeadingZeros)
      .Case("math.cttz", Opcode::TrailingZeros)
      .Case("math.ctpop", Opcode::CountOnes)
      .Case("math.ipowi", Opcode::Power)
      .Case("math.fma", Opcode::FusedMultiplyAdd)
      .Default(std::nullopt);
}

/// The orderings for which a predicate holds, from its name: "uge", "slt", ...
static uint32_t getOrderings(StringRef predicate, bool isFloat) {
  uint32_t orderings = llvm::StringSwitch<uint32_t>(predicate.take_back(2))
                           .Case("eq", Equal)
                           .Case("ne", Less | Greater)
                           .Case("lt", Less)
                           .Case("le", Less | Equal)
                           .Case("gt", Greater)
                           .Case("ge", Greater | Equal)
                           .Default(predicate == "ord" || predicate == "true"
                                        ? Less | Equal | Greater
                                        : 0);
  if (isFloat && (predicate.starts_with("u") || predicate == "true"))
    orderings |= Unordered;
  return orderings;
}

std::optional<Register>
ScalarTranslator::translateOneResult(Operation *op,
                                     ArrayRef<Register> operands) {
  Value result = op->getResult(0);
  APInt integer;
  if (matchPattern(op, m_ConstantInt(&integer)))
    return getConstant(integer.getSExtValue());
  APFloat real(0.0);
  if (matchPattern(op, m_ConstantFloat(&real)))
    return getFloatConstant(real.convertToDouble());
  if (operands.empty())
    return std::nullopt;

  uint32_t type = getTypeField(result);
  Register a = operands.front(), b = operands[operands.size() > 1];
  if (std::optional<Opcode> opcode = getOpcode(op))
    return emit(*opcode, type, a, b, operands.back());
  if (auto function = findFloatFunction(op->getName().getStringRef()))
    return emit(Opcode::FloatFunction, type, a, b, *function);

  Value source = op->getOperand(0);
  auto zeroExtend = [&] {
    return emit(Opcode::ZeroExtend, getTypeField(source), a);
  };
  auto apply = [&](StringRef name, uint32_t type, Register x, Register y) {
    return emit(Opcode::FloatFunction, type, x, y, *findFloatFunction(name));
  };
  auto compareWithInfinity = [&](Ordering ordering) {
    Register magnitude = apply("math.absf", getTypeField(source), a, a);
    return emit(Opcode::CompareF, 0, magnitude, getFloatConstant(INFINITY),
                ordering);
  };
  return TypeSwitch<Operation *, std::optional<Register>>(op)
      .Case<arith::ExtUIOp, arith::IndexCastUIOp>(
          [&](auto) { return emit(Opcode::Truncate, type, zeroExtend()); })
      .Case([&](arith::UIToFPOp) {
        return emit(Opcode::FloatFromU, type, zeroExtend());
      })
      .Case([&](arith::BitcastOp) {
        Register bits = isa<FloatType>(source.getType()) ? getBits(source) : a;
        return isa<FloatType>(result.getType())
                   ? emit(Opcode::FloatFromBits, type, bits)
                   : bits;
      })
      .Case([&](arith::CmpIOp compare) {
        StringRef name = stringifyEnum(compare.getPredicate());
        return emit(name.starts_with("u") ? Opcode::CompareU : Opcode::CompareS,
                    0, a, b, getOrderings(name, /*isFloat=*/false));
      })
      .Case([&](arith::CmpFOp compare) {
        StringRef name = stringifyEnum(compare.getPredicate());
        return emit(Opcode::CompareF, 0, a, b,
                    getOrderings(name, /*isFloat=*/true));
      })
      .Case([&](math::FPowIOp) {
        return apply("math.powf", type, a,
                     emit(Opcode::FloatFromS, uint32_t(ElementType::F64), b));
      })
      .Case([&](math::ClampFOp) {
        return apply("arith.maximumf", type, b,
                     apply("arith.minimumf", type, a, operands.back()));
      })
      .Case([&](math::IsNaNOp) { return compareWithInfinity(Unordered); })
      .Case([&](math::IsInfOp) { return compareWithInfinity(Equal); })
      .Case([&](math::IsFiniteOp) { return compareWithInfinity(Less); })
      .Default(std::nullopt);
}

LogicalResult ScalarTranslator::translateTwoResults(Operation *op, Register a,
                                                    Register b) {
  uint32_t width = getTypeField(op->getResult(0));
  if (isa<arith::AddUIExtendedOp>(op)) {
    Register sum = emit(Opcode::Add, width, a, b);
    map(op->getResult(0), sum);
    map(op->getResult(1), emit(Opcode::CompareU, 0, sum, a, Less));
    return success();
  }
  if (!isa<arith::MulSIExtendedOp, arith::MulUIExtendedOp>(op))
    return failure();
  Opcode high =
      isa<arith::MulSIExtendedOp>(op) ? Opcode::MulHighS : Opcode::MulHighU;
  map(op->getResult(0), emit(Opcode::Mul, width, a, b));
  map(op->getResult(1), emit(high, width, a, b));
  return success();
}

LogicalResult ScalarTranslator::translate(Operation *op) {
  if (!llvm::all_of(op->getResultTypes(), fitsRegister))
    return failure();
  SmallVector<Register, 3> operands;
  for (Value operand : op->getOperands()) {
    if (!contains(operand))
      return failure();
    operands.push_back(lookup(operand));
  }

  if (auto check = dyn_cast<CheckOp>(op)) {
    addCheck(op,
             check.getRelation() == Relation::Equal    ? Opcode::CheckEqual
             : check.getRelation() == Relation::AtMost ? Opcode::CheckAtMost
                                                       : Opcode::CheckMultiple,
             operands[0], operands[1], check.getMessage());
    return success();
  }
  if (auto assertion = dyn_cast<cf::AssertOp>(op)) {
    addCheck(op, Opcode::CheckEqual, operands[0], getConstant(-1),
             assertion.getMsg());
    return success();
  }
  if (op->getNumResults() != 1)
    return op->getNumResults() == 2 && operands.size() == 2
               ? translateTwoResults(op, operands[0], operands[1])
               : failure();
  std::optional<Register> result = translateOneResult(op, operands);
  if (result)
    map(op->getResult(0), *result);
  return success(result.has_value());
}
