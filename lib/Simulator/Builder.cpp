//===- Builder.cpp - Emits the simulator's instructions -------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Builder.h"

#include "Operations.h"

#include "llvm/ADT/STLExtras.h"

using namespace mlir::fuser::sim;
using llvm::ArrayRef;
using llvm::StringRef;

static Bits getMask(unsigned bits) { return ~Bits{0} >> (128 - bits); }

Builder::Builder(Program &program) : program(program) {
  // What a default `Reg` refers to.
  getConstant(kI128, 0);
}

Reg Builder::createConstant(ScalarType type, Bits value) {
  Reg reg{static_cast<uint32_t>(program.constants.size()), type, true};
  program.constants.resize(reg.position +
                           Register::getFootprint(type.getLaneSize()));
  for (unsigned lane = 0; lane < kWarpSize; ++lane)
    program.constants[reg.position].set(type, lane, value);
  return reg;
}

Reg Builder::getConstant(ScalarType type, Bits value) {
  value &= getMask(type.bits);
  auto [entry, isNew] =
      constants.try_emplace({type.getLaneSize(), value >> 64, value});
  if (isNew)
    entry->second = createConstant(type, value);
  return entry->second.as(type);
}

Reg Builder::getUndefined(ScalarType type) {
  auto [entry, isNew] = undefinedByWidth.try_emplace(type.bits);
  if (isNew) {
    // All ones is a NaN in every format, which shows even without checks.
    entry->second = createConstant(type, getMask(type.bits));
    program.constants[entry->second.position].undefined = kAllLanes;
  }
  return entry->second.as(type);
}

Reg Builder::createParameter(ScalarType type) {
  return createConstant(type, 0);
}

Instruction &Builder::emit(Opcode opcode, ArrayRef<Reg> operands) {
  Instruction &instruction = program.instructions.emplace_back();
  instruction.opcode = opcode;
  instruction.location = location;
  llvm::copy(operands, instruction.operands);
  return instruction;
}

Instruction &Builder::emit(Opcode opcode, ScalarType resultType,
                           ArrayRef<Reg> operands) {
  Instruction &instruction = emit(opcode, operands);
  instruction.result = createRegister(resultType);
  return instruction;
}

Reg Builder::compute(LaneFunction function, ScalarType type,
                     ArrayRef<Reg> operands, unsigned bits,
                     Dependence dependence) {
  Instruction &instruction = emit(Opcode::Compute, type, operands);
  instruction.function = function;
  instruction.bits = bits;
  instruction.dependence = dependence;
  instruction.rounding = rounding;
  return instruction.result;
}

static bool changesOnlySign(StringRef name) {
  return name == "fneg" || name == "fabs" || name == "copysign";
}

bool Builder::canApply(StringRef name, ScalarType type) {
  if (!type.isFloat())
    return findOperation(name, type).function;
  return changesOnlySign(name) || findOperation(name, kF32).function;
}

Reg Builder::applyToSign(StringRef name, ArrayRef<Reg> operands) {
  ScalarType type = operands[0].type;
  Bits sign = Bits{1} << (type.bits - 1);
  Reg bits = operands[0].asInteger();
  if (name == "fneg")
    return apply("xor", bits, sign).as(type);
  bits = apply("and", bits, sign - 1);
  if (name == "copysign")
    bits = apply("xor", {bits, apply("and", operands[1].asInteger(), sign)});
  return bits.as(type);
}

static Dependence getDependence(StringRef name, ArrayRef<Reg> operands) {
  if (name == "and")
    return Dependence::ZeroDecides;
  if (name == "or" && operands[0].type == kI1)
    return Dependence::OneDecides;
  if ((name == "or" || name == "prmt") && !operands[0].isConstant &&
      !operands[1].isConstant)
    return Dependence::Packed;
  return Dependence::All;
}

Reg Builder::apply(StringRef name, ArrayRef<Reg> operands) {
  ScalarType type = operands[0].type;
  if (changesOnlySign(name))
    return applyToSign(name, operands);

  if (type.isFloat() && type.bits == 16) {
    // These types are wide enough that rounding twice does no harm.
    ScalarType wide = name == "fma" ? kF64 : kF32;
    Regs widened;
    for (Reg operand : operands)
      widened.push_back(convert(operand, wide));
    Reg result = apply(name, widened);
    return result.type.isFloat() ? convert(result, type) : result;
  }

  Operation operation = findOperation(name, type);
  assert(operation.function && "unknown operation");
  return compute(operation.function, operation.isPredicate ? kI1 : type,
                 operands, type.bits, getDependence(name, operands));
}

Reg Builder::select(Reg condition, Reg ifTrue, Reg ifFalse) {
  return compute(getSelect(ifTrue.type.getLaneSize()), ifTrue.type,
                 {condition, ifTrue, ifFalse}, 0, Dependence::Chosen);
}

void Builder::copy(Reg to, Reg from) {
  unsigned size = to.type.getLaneSize();
  Instruction &instruction = emit(Opcode::Compute, from);
  instruction.function = getResize(size, size, /*isSigned=*/false);
  instruction.result = to;
}

Reg Builder::readSpecial(Special special, unsigned axis) {
  Instruction &instruction = emit(Opcode::ReadSpecial, kI32, {});
  instruction.special = special;
  instruction.axis = axis;
  return instruction.result;
}

Reg Builder::resize(Reg value, unsigned bits, bool isSigned) {
  ScalarType from = value.type, to = ScalarType::getInteger(bits);
  if (from.bits == bits)
    return value.as(to);
  isSigned &= bits > from.bits;
  if (isSigned && from.bits != 8 * from.getLaneSize())
    value = apply("sext", value);
  if (from.getLaneSize() != to.getLaneSize())
    value = compute(getResize(from.getLaneSize(), to.getLaneSize(), isSigned),
                    to, value);
  value = value.as(to);
  if ((isSigned || bits < from.bits) && bits != 8 * to.getLaneSize())
    value = apply("and", value, getMask(bits));
  return value;
}

Reg Builder::convert(Reg value, ScalarType type, bool isSigned) {
  if (value.type == type)
    return value;
  if (!type.isFloat()) {
    Reg wide = compute(getDoubleToInteger(isSigned), kI64, convert(value, kF64),
                       type.bits);
    return resize(wide, type.bits);
  }
  if (!value.type.isFloat()) {
    ScalarType direct = type == kF32 ? kF32 : kF64;
    return convert(compute(getIntegerToFloat(direct, isSigned), direct,
                           resize(value, 64, isSigned)),
                   type);
  }
  ScalarType next = value.type.bits == 16 ? kF32 : type;
  return convert(compute(getFloatConversion(value.type, next), next, value),
                 type);
}

Regs Builder::repack(ArrayRef<Reg> values, ScalarType type) {
  unsigned fromBits = values[0].type.bits;
  Regs results;
  for (unsigned begin = 0; begin < fromBits * values.size();
       begin += type.bits) {
    unsigned end = begin + type.bits;
    std::optional<Reg> result;
    for (unsigned i = begin / fromBits; i * fromBits < end; ++i) {
      Reg piece = values[i].asInteger();
      if (i * fromBits < begin)
        piece = apply("lshr", piece, begin - i * fromBits);
      piece = resize(piece, type.bits);
      if (i * fromBits > begin)
        piece = apply("shl", piece, i * fromBits - begin);
      result = result ? apply("or", {*result, piece}) : piece;
    }
    results.push_back(result->as(type));
  }
  return results;
}
