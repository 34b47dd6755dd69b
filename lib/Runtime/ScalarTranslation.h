// Translates the scalar code of a host function.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_RUNTIME_SCALARTRANSLATION_H
#define FUSER_RUNTIME_SCALARTRANSLATION_H

#include "Execution/Plan.h"
#include "mlir/IR/Operation.h"

#include <map>

namespace mlir::fuser::runtime {

/// An index counts as an i64.
std::optional<ElementType> getElementType(Type type, bool isUnsigned = false);

/// Appends instructions to a plan, and knows the register of each scalar.
class ScalarTranslator {
public:
  /// The arguments take the registers below `numBound`.
  ScalarTranslator(Plan &plan, Register numBound)
      : plan(plan), numBound(numBound) {}

  /// Fails, silently, unless `op` is an `arith` or `math` op, a check or an
  /// assertion, on known scalars.
  LogicalResult translate(Operation *op);

  Register addRegister(int64_t initial = 0);
  Register getConstant(int64_t value);
  Register emit(Opcode opcode, uint32_t type, Register a, Register b = 0,
                Register c = 0);
  /// A register whose low bytes are `value` as a kernel expects it.
  Register getBits(Value value);
  /// `value` as a caller expects a number of type `declared`.
  PlanValue getValue(Value value, ElementType declared);

  void map(Value value, Register target) { registers[value] = target; }
  bool contains(Value value) const { return registers.contains(value); }
  Register lookup(Value value) const { return registers.at(value); }

private:
  std::optional<Register> translateOneResult(Operation *op,
                                             ArrayRef<Register> operands);
  LogicalResult translateTwoResults(Operation *op, Register a, Register b);
  void addCheck(Operation *op, Opcode opcode, Register a, Register b,
                StringRef message);
  Register getFloatConstant(double value);

  Plan &plan;
  Register numBound;
  DenseMap<Value, Register> registers;
  // Not a DenseMap, which reserves two of the keys.
  std::map<int64_t, Register> constants;
};

} // namespace mlir::fuser::runtime

#endif // FUSER_RUNTIME_SCALARTRANSLATION_H
