// Spells out a plan's guards and checks as conditions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "Conditions.h"

#include "fuser/Dialect/FuserOps.h"
#include "fuser/Support/Layout.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace mlir::fuser;
using Predicate = arith::CmpIPredicate;

namespace {
/// Gathers comparisons of indices that must all hold.
class Conjunction {
public:
  explicit Conjunction(ImplicitLocOpBuilder &b)
      : b(b), value(arith::ConstantIntOp::create(b, 1, 1)) {}

  Value get() const { return value; }
  Value constant(int64_t number) {
    return arith::ConstantIndexOp::create(b, number);
  }
  Value compare(Value lhs, Predicate predicate, Value rhs) {
    return b.createOrFold<arith::CmpIOp>(predicate, lhs, rhs);
  }

  void require(Value condition) {
    value = b.createOrFold<arith::AndIOp>(condition, value);
  }
  void require(Value lhs, Predicate predicate, int64_t rhs) {
    require(compare(lhs, predicate, constant(rhs)));
  }
  void requireMultiple(Value lhs, Value divisor) {
    require(b.createOrFold<arith::RemSIOp>(lhs, divisor), Predicate::eq, 0);
  }

private:
  ImplicitLocOpBuilder &b;
  Value value;
};
} // namespace

Value fuser::buildAddress(ImplicitLocOpBuilder &b, Value memref) {
  auto type = cast<MemRefType>(memref.getType());
  Value base = memref::ExtractAlignedPointerAsIndexOp::create(b, memref);
  if (type.getLayout().isIdentity())
    return base;
  Value offset =
      memref::ExtractStridedMetadataOp::create(b, memref).getOffset();
  Value width = arith::ConstantIndexOp::create(
      b, llvm::divideCeilSigned(type.getElementTypeBitWidth(), 8));
  return arith::AddIOp::create(b, base,
                               b.createOrFold<arith::MulIOp>(offset, width));
}

/// Requires what a kernel assumes of a layout, which is a little less than that
/// `Layout::classify` gives it: exported code has no cache to keep unambiguous.
static void requireLayout(ImplicitLocOpBuilder &b, Conjunction &all,
                          Value memref, const Layout &layout) {
  all.requireMultiple(buildAddress(b, memref), all.constant(layout.alignment));
  auto metadata = memref::ExtractStridedMetadataOp::create(b, memref);
  Value one = all.constant(1), denseStride = one, span = all.constant(0);
  for (int64_t axis : llvm::reverse(layout.order)) {
    Value size = metadata.getSizes()[axis];
    Value stride = metadata.getStrides()[axis];
    int64_t kind = layout.strides[axis];
    all.require(size, Predicate::sge, kind == Layout::kDense ? 1 : 2);
    if (kind == Layout::kRepeated) {
      all.require(stride, Predicate::eq, 0);
      continue;
    }
    if (kind == Layout::kDense) {
      all.require(arith::OrIOp::create(
          b, all.compare(size, Predicate::eq, one),
          all.compare(stride, Predicate::eq, denseStride)));
      stride = denseStride;
    } else {
      all.requireMultiple(stride, all.constant(kind));
    }
    denseStride = b.createOrFold<arith::MulIOp>(size, stride);
    Value reach =
        b.createOrFold<arith::MulIOp>(arith::SubIOp::create(b, size, one),
                                      b.createOrFold<math::AbsIOp>(stride));
    span = b.createOrFold<arith::AddIOp>(reach, span);
  }
  if (!layout.wide)
    all.require(span, Predicate::sle, INT32_MAX - kMaxAccessBytes);
}

Value fuser::buildCondition(ImplicitLocOpBuilder &b, Operation *op) {
  Conjunction all(b);
  if (auto guard = dyn_cast<GuardLayoutOp>(op)) {
    requireLayout(b, all, guard.getSource(), guard.getLayout().getValue());
  } else if (auto guard = dyn_cast<GuardOp>(op)) {
    if (IntegerAttr min = guard.getMinAttr())
      all.require(guard.getValue(), Predicate::sge, min.getInt());
    if (IntegerAttr max = guard.getMaxAttr())
      all.require(guard.getValue(), Predicate::sle, max.getInt());
    if (IntegerAttr divisor = guard.getMultipleOfAttr())
      all.requireMultiple(guard.getValue(), all.constant(divisor.getInt()));
  } else if (auto check = cast<CheckOp>(op);
             check.getRelation() == Relation::MultipleOf) {
    all.require(check.getRhs(), Predicate::ne, 0);
    all.requireMultiple(check.getLhs(), check.getRhs());
  } else {
    bool isEqual = check.getRelation() == Relation::Equal;
    all.require(all.compare(check.getLhs(),
                            isEqual ? Predicate::eq : Predicate::sle,
                            check.getRhs()));
  }
  return all.get();
}

Value fuser::copyComputation(OpBuilder &b, Value value, Region &region,
                             IRMapping &copies) {
  if (Value copy = copies.lookupOrNull(value))
    return copy;
  if (!region.isAncestor(value.getParentRegion()))
    return value;
  Operation *op = value.getDefiningOp();
  if (!op || op->getNumRegions() != 0 ||
      !isa_and_present<arith::ArithDialect, math::MathDialect,
                       memref::MemRefDialect>(op->getDialect()) ||
      !isMemoryEffectFree(op) ||
      !llvm::all_of(op->getOperands(), [&](Value operand) {
        return copyComputation(b, operand, region, copies);
      }))
    return {};
  b.clone(*op, copies);
  return copies.lookup(value);
}

void fuser::protectDivision(Operation *op) {
  if (!isa<arith::DivSIOp, arith::DivUIOp, arith::CeilDivSIOp,
           arith::CeilDivUIOp, arith::FloorDivSIOp, arith::RemSIOp,
           arith::RemUIOp>(op))
    return;
  Value divisor = op->getOperand(1);
  Type type = divisor.getType();
  APInt known;
  if (!type.isIntOrIndex() ||
      (matchPattern(divisor, m_ConstantInt(&known)) && !known.isZero()))
    return;

  ImplicitLocOpBuilder b(op->getLoc(), op);
  Value zero = arith::ConstantOp::create(b, b.getIntegerAttr(type, 0));
  Value one = arith::ConstantOp::create(b, b.getIntegerAttr(type, 1));
  Value isZero = arith::CmpIOp::create(b, Predicate::eq, divisor, zero);
  op->setOperands({arith::SelectOp::create(b, isZero, zero, op->getOperand(0)),
                   arith::SelectOp::create(b, isZero, one, divisor)});
}
