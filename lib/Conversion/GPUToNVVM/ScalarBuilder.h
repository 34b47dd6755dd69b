// Scalar code as expressions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_LIB_CONVERSION_GPUTONVVM_SCALARBUILDER_H
#define FUSER_LIB_CONVERSION_GPUTONVVM_SCALARBUILDER_H

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/IR/Builders.h"

namespace mlir::fuser {

/// Creates scalar ops of the LLVM dialect within one function, at one location.
/// They are legal already, so the conversion that follows skips them.
class ScalarBuilder : public ImplicitLocOpBuilder {
public:
  explicit ScalarBuilder(Block &entry)
      : ImplicitLocOpBuilder(entry.getParentOp()->getLoc(),
                             entry.getParentOp()->getContext()),
        entry(entry) {}

  /// Each constant is created once, at the top of the function.
  Value constant(TypedAttr value) {
    Value &result = constants[value];
    if (!result) {
      auto top = OpBuilder::atBlockBegin(&entry);
      result = LLVM::ConstantOp::create(top, getLoc(), value);
    }
    return result;
  }
  Value f32(float value) { return constant(getF32FloatAttr(value)); }
  Value i32(int32_t value) { return constant(getI32IntegerAttr(value)); }

  template <typename Op, typename... Args>
  Value make(Args... args) {
    return Op::create(*this, args...);
  }
  Value add(Value a, Value b) { return make<LLVM::FAddOp>(a, b); }
  Value sub(Value a, Value b) { return make<LLVM::FSubOp>(a, b); }
  Value mul(Value a, Value b) { return make<LLVM::FMulOp>(a, b); }
  Value fma(Value a, Value b, Value c) { return make<LLVM::FMAOp>(a, b, c); }
  Value neg(Value a) { return make<LLVM::FNegOp>(a); }
  Value abs(Value a) { return make<LLVM::FAbsOp>(a); }
  Value compare(LLVM::FCmpPredicate predicate, Value a, float b) {
    return make<LLVM::FCmpOp>(predicate, a, f32(b));
  }
  Value select(Value condition, Value a, Value b) {
    return make<LLVM::SelectOp>(condition, a, b);
  }
  Value intrinsic(StringRef name, Type result, ValueRange operands) {
    return LLVM::CallIntrinsicOp::create(*this, result, getStringAttr(name),
                                         operands)
        .getResult(0);
  }

private:
  Block &entry;
  DenseMap<Attribute, Value> constants;
};

} // namespace mlir::fuser

#endif // FUSER_LIB_CONVERSION_GPUTONVVM_SCALARBUILDER_H
