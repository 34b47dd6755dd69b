//===- Builder.h - Emits the simulator's instructions -----------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FUSER_LIB_SIMULATOR_BUILDER_H
#define FUSER_LIB_SIMULATOR_BUILDER_H

#include "Program.h"

#include "llvm/ADT/DenseMap.h"

namespace mlir::fuser::sim {

using Regs = llvm::SmallVector<Reg, 4>;

/// Appends scalar instructions on virtual registers to a program. It composes
/// what the lane functions lack, such as 16-bit floats and odd conversions.
class Builder {
public:
  explicit Builder(Program &program);

  Reg createRegister(ScalarType type) { return {numRegisters++, type, false}; }
  unsigned getNumRegisters() const { return numRegisters; }

  Reg getConstant(ScalarType type, Bits value);
  Reg getUndefined(ScalarType type);
  /// A constant of its own, for a launch to fill in.
  Reg createParameter(ScalarType type);

  /// The reference lasts until the next instruction is emitted.
  Instruction &emit(Opcode opcode, llvm::ArrayRef<Reg> operands = {});
  Instruction &emit(Opcode opcode, ScalarType resultType,
                    llvm::ArrayRef<Reg> operands);
  uint32_t getNextAddress() const { return program.instructions.size(); }

  Reg compute(LaneFunction function, ScalarType type,
              llvm::ArrayRef<Reg> operands, unsigned bits = 0,
              Dependence dependence = Dependence::All);

  /// Applies one of `findOperation`'s operations, which must exist, or "fneg",
  /// "fabs" or "copysign". Floats of every width are welcome.
  Reg apply(llvm::StringRef name, llvm::ArrayRef<Reg> operands);
  Reg apply(llvm::StringRef name, Reg a, Bits b) {
    return apply(name, {a, getConstant(a.type, b)});
  }
  static bool canApply(llvm::StringRef name, ScalarType type);

  Reg select(Reg condition, Reg ifTrue, Reg ifFalse);
  void copy(Reg to, Reg from);
  Reg readSpecial(Special special, unsigned axis = 0);

  /// Truncates or extends an integer.
  Reg resize(Reg value, unsigned bits, bool isSigned = false);
  /// Converts between floats, or between a float and an integer. An integer
  /// result is rounded towards zero, and saturates.
  Reg convert(Reg value, ScalarType type, bool isSigned = true);
  /// Reinterprets the concatenated bits of some values, lowest first.
  Regs repack(llvm::ArrayRef<Reg> values, ScalarType type);

  /// What new instructions get.
  uint32_t location = 0;
  Rounding rounding = Rounding::Nearest;

private:
  Reg applyToSign(llvm::StringRef name, llvm::ArrayRef<Reg> operands);
  Reg createConstant(ScalarType type, Bits value);

  Program &program;
  uint32_t numRegisters = 0;
  /// Keyed by lane size and the two halves of the value.
  llvm::DenseMap<std::tuple<unsigned, uint64_t, uint64_t>, Reg> constants;
  llvm::DenseMap<unsigned, Reg> undefinedByWidth;
};

} // namespace mlir::fuser::sim

#endif // FUSER_LIB_SIMULATOR_BUILDER_H
