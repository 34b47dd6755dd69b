// Prepare arith and math for conversion.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "Expansions.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/Matchers.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::fuser;

/// Returns whether `op` computes, as opposed to only moving bits.
static bool isArithmetic(Operation *op) {
  return isa_and_present<arith::ArithDialect, math::MathDialect>(
             op->getDialect()) &&
         op->getNumResults() == 1 &&
         !isa<arith::ConstantOp, arith::SelectOp, arith::BitcastOp>(op);
}

static bool isNarrowFloat(Type type) {
  return isa<FloatType>(type) && type.getIntOrFloatBitWidth() < 32;
}

/// Repeats `op` on other operands.
static Value repeat(ScalarBuilder &b, Operation *op, ValueRange operands,
                    Type type) {
  OperationState state(b.getLoc(), op->getName(), operands, type,
                       op->getAttrs());
  return b.OpBuilder::create(state)->getResult(0);
}

/// Splits an op on vectors into one for each lane, since a thread has no vector
/// unit.
static Value scalarize(ScalarBuilder &b, Operation *op) {
  auto type = dyn_cast<VectorType>(op->getResult(0).getType());
  if (!type || type.getRank() != 1)
    return nullptr;
  SmallVector<Value> results;
  for (int64_t i : llvm::seq(type.getNumElements())) {
    auto operands = llvm::map_to_vector(op->getOperands(), [&](Value vector) {
      return b.createOrFold<vector::ExtractOp>(vector, i);
    });
    results.push_back(repeat(b, op, operands, type.getElementType()));
  }
  return b.make<vector::FromElementsOp>(type, results);
}

/// Makes an op on floats narrower than f32 compute in f32. Conversions between
/// 16 and 64 bits stay direct, because a step through f32 would round twice.
static Value widen(ScalarBuilder &b, Operation *op) {
  Type type = op->getResult(0).getType();
  Type f32 = b.getF32Type();
  if (!isNarrowFloat(type) && none_of(op->getOperandTypes(), isNarrowFloat))
    return nullptr;

  auto toF32 = [&](Value value) {
    return isNarrowFloat(value.getType())
               ? b.createOrFold<arith::ExtFOp>(f32, value)
               : value;
  };
  if (isa<arith::ExtFOp, arith::TruncFOp>(op)) {
    Value x = op->getOperand(0);
    Type from = x.getType();
    if (from == f32 || type == f32 || (!from.isFloat(8) && !type.isFloat(8)))
      return nullptr;
    x = from.isF64() ? b.make<arith::TruncFOp>(f32, x) : toF32(x);
    return type.isF64() ? b.make<arith::ExtFOp>(type, x)
                        : b.make<arith::TruncFOp>(type, x);
  }

  auto operands = llvm::map_to_vector(op->getOperands(), toF32);
  if (!isNarrowFloat(type))
    return repeat(b, op, operands, type);
  return b.make<arith::TruncFOp>(type, repeat(b, op, operands, f32));
}

static Value classify(ScalarBuilder &b, Operation *op, llvm::FPClassTest test) {
  return b.make<LLVM::IsFPClass>(b.getI1Type(), op->getOperand(0),
                                 static_cast<uint32_t>(test));
}

/// Expands the ops for which upstream has no pattern, or has one that calls
/// libdevice although there is an instruction.
static Value decompose(ScalarBuilder &b, Operation *op) {
  return TypeSwitch<Operation *, Value>(op)
      .Case([&](arith::MaxNumFOp max) {
        return b.make<LLVM::MaxNumOp>(max.getLhs(), max.getRhs());
      })
      .Case([&](arith::MinNumFOp min) {
        return b.make<LLVM::MinNumOp>(min.getLhs(), min.getRhs());
      })
      .Case([&](math::ClampFOp clamp) {
        Value low = b.make<LLVM::MaximumOp>(clamp.getValue(), clamp.getMin());
        return b.make<LLVM::MinimumOp>(low, clamp.getMax());
      })
      .Case([&](math::FPowIOp power) {
        Value n =
            b.createOrFold<arith::SIToFPOp>(power.getType(), power.getRhs());
        return b.make<math::PowFOp>(power.getLhs(), n);
      })
      .Case([&](math::AbsFOp abs) { return b.abs(abs.getOperand()); })
      .Case([&](math::AbsIOp abs) {
        return b.make<LLVM::AbsOp>(abs.getType(), abs.getOperand(),
                                   /*isMinPoison=*/false);
      })
      .Case([&](math::FmaOp fma) {
        return b.fma(fma.getA(), fma.getB(), fma.getC());
      })
      .Case([&](math::CopySignOp copy) {
        return b.make<LLVM::CopySignOp>(copy.getLhs(), copy.getRhs());
      })
      .Case([&](math::FloorOp floor) {
        return b.make<LLVM::FFloorOp>(floor.getOperand());
      })
      .Case([&](math::CeilOp ceil) {
        return b.make<LLVM::FCeilOp>(ceil.getOperand());
      })
      .Case([&](math::TruncOp trunc) {
        return b.make<LLVM::FTruncOp>(trunc.getOperand());
      })
      .Case([&](math::RoundEvenOp round) {
        return b.make<LLVM::RoundEvenOp>(round.getOperand());
      })
      .Case([&](math::IsNaNOp) { return classify(b, op, llvm::fcNan); })
      .Case([&](math::IsInfOp) { return classify(b, op, llvm::fcInf); })
      .Case([&](math::IsFiniteOp) { return classify(b, op, llvm::fcFinite); })
      .Case([&](math::IsNormalOp) { return classify(b, op, llvm::fcNormal); })
      .Default(Value());
}

static arith::FastMathFlags getFlags(Operation *op) {
  auto flagged = dyn_cast<arith::ArithFastMathInterface>(op);
  arith::FastMathFlagsAttr flags =
      flagged ? flagged.getFastMathFlagsAttr() : nullptr;
  return flags ? flags.getValue() : arith::FastMathFlags::none;
}

/// Fuses a product into a sum, if the product allows it.
static Value contract(ScalarBuilder &b, Operation *op) {
  auto sum = dyn_cast<arith::AddFOp>(op);
  if (!sum)
    return nullptr;
  for (auto [term, other] : {std::pair(sum.getRhs(), sum.getLhs()),
                             std::pair(sum.getLhs(), sum.getRhs())}) {
    auto product = term.getDefiningOp<arith::MulFOp>();
    if (product &&
        bitEnumContainsAll(getFlags(product), arith::FastMathFlags::contract))
      return b.fma(product.getLhs(), product.getRhs(), other);
  }
  return nullptr;
}

static Accuracy getAccuracy(Operation *op) {
  arith::FastMathFlags flags = getFlags(op);
  if (bitEnumContainsAll(flags, arith::FastMathFlags::afn))
    return Accuracy::Coarse;
  return bitEnumContainsAll(flags, arith::FastMathFlags::arcp)
             ? Accuracy::Close
             : Accuracy::Precise;
}

/// Removes the fast-math flags. With them, upstream would pick functions with a
/// small domain, and LLVM would let an op's result depend on its neighbours.
static void dropFlags(arith::ArithFastMathInterface op) {
  if (getFlags(op) != arith::FastMathFlags::none)
    op->setAttr(op.getFastMathAttrName(),
                arith::FastMathFlagsAttr::get(op.getContext(),
                                              arith::FastMathFlags::none));
}

static LogicalResult checkTypes(Operation *op) {
  for (Type type : {op->getOperand(0).getType(), op->getResult(0).getType()}) {
    type = getElementTypeOrSelf(type);
    if (isa<FloatType>(type) &&
        !isa<Float8E4M3FNType, Float8E5M2Type, Float16Type, BFloat16Type,
             Float32Type, Float64Type>(type))
      return op->emitError("a kernel cannot compute with ")
             << type << "; use f8E4M3FN, f8E5M2, f16, bf16, f32 or f64";
  }
  return success();
}

namespace {
/// Expands the ops of one function, and then those that it has created.
class Expander : OpBuilder::Listener {
public:
  Expander(gpu::GPUFuncOp function, int64_t capability)
      : function(function), b(function.front()), capability(capability) {
    b.setListener(this);
  }

  LogicalResult run() {
    packLanes(function, capability);
    function.walk([&](Operation *op) { notifyOperationInserted(op, {}); });
    for (size_t next = 0; next < worklist.size(); ++next) {
      Operation *op = worklist[next];
      if (failed(checkTypes(op)))
        return failure();
      b.setInsertionPoint(op);
      b.setLoc(op->getLoc());
      if (Value replacement = expand(op)) {
        op->getResult(0).replaceAllUsesWith(replacement);
        op->erase();
      }
    }
    function.walk(dropFlags);
    return success();
  }

private:
  void notifyOperationInserted(Operation *op, OpBuilder::InsertPoint) final {
    if (isArithmetic(op))
      worklist.push_back(op);
  }

  Value expand(Operation *op) {
    if (Value result = scalarize(b, op))
      return result;
    if (isa<ShapedType>(op->getResult(0).getType()))
      return nullptr;
    if (Value result = widen(b, op))
      return result;
    if (Value result = expandFloat8Cast(b, op, capability))
      return result;
    if (Value result = expandFloatMath(b, op, getAccuracy(op)))
      return result;
    if (Value result = expandIntegerMath(b, op))
      return result;
    if (Value result = decompose(b, op))
      return result;
    return contract(b, op);
  }

  gpu::GPUFuncOp function;
  ScalarBuilder b;
  int64_t capability;
  SmallVector<Operation *> worklist;
};
} // namespace

LogicalResult fuser::expandMath(gpu::GPUModuleOp module, int64_t capability) {
  for (auto function : module.getOps<gpu::GPUFuncOp>())
    if (failed(Expander(function, capability).run()))
      return failure();
  return success();
}
