//===- Indices.cpp - The values of sizes and of computed indices ----------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "TensorBuilder.h"

#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "mlir/IR/Matchers.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::fuser;
using namespace mlir::fuser::importer;
using arith::CmpIPredicate;

/// What goes beyond these is a hash or the like, and no size or index.
static constexpr int64_t kMaxCoefficient = int64_t(1) << 40;
static constexpr size_t kMaxFactors = 8;
static constexpr int kMaxDepth = 64;
/// How many ops are followed to find one element.
static constexpr int kMaxSteps = 1024;

Expr importer::flatten(Expr size) {
  size = asSize(size);
  if (size.getTerms().size() != 1)
    return size;
  const Term &term = size.getTerms()[0];
  if (term.factors.size() == 1 && term.factors[0]->kind == Atom::Sum)
    return term.factors[0]->lhs * term.coefficient;
  return size;
}

static std::optional<bool> decide(CmpIPredicate predicate, Expr lhs, Expr rhs) {
  auto isBelow = [](Expr low, Expr high) -> std::optional<bool> {
    if (isAtMost(low + 1, high) || isAtMost(high, low))
      return isAtMost(low + 1, high);
    return std::nullopt;
  };
  if (predicate >= CmpIPredicate::ult &&
      !(isNonNegative(lhs) && isNonNegative(rhs)))
    return std::nullopt;
  switch (predicate) {
  case CmpIPredicate::eq:
  case CmpIPredicate::ne:
    if (lhs == rhs || isAtMost(lhs + 1, rhs) || isAtMost(rhs + 1, lhs))
      return (lhs == rhs) == (predicate == CmpIPredicate::eq);
    return std::nullopt;
  case CmpIPredicate::slt:
  case CmpIPredicate::ult:
    return isBelow(lhs, rhs);
  case CmpIPredicate::sle:
  case CmpIPredicate::ule:
    return isBelow(lhs, rhs + 1);
  case CmpIPredicate::sgt:
  case CmpIPredicate::ugt:
    return isBelow(rhs, lhs);
  case CmpIPredicate::sge:
  case CmpIPredicate::uge:
    return isBelow(rhs, lhs + 1);
  }
  llvm_unreachable("unknown predicate");
}

static Expr foldBinary(Operation *op, Expr lhs, Expr rhs) {
  bool isNatural = isNonNegative(lhs) && isNonNegative(rhs) && !rhs.is(0);
  auto choose = [&](bool isMax) {
    if (isAtMost(lhs, rhs) || isAtMost(rhs, lhs))
      return isAtMost(lhs, rhs) == isMax ? rhs : lhs;
    return Expr();
  };
  return TypeSwitch<Operation *, Expr>(op)
      .Case([&](arith::AddIOp) { return recombine(lhs + rhs); })
      .Case([&](arith::SubIOp) { return lhs - rhs; })
      .Case([&](arith::MulIOp) {
        return lhs.isInvariant() && rhs.isInvariant()
                   ? asSize(lhs) * asSize(rhs)
                   : lhs * rhs;
      })
      .Case([&](arith::MaxSIOp) { return choose(true); })
      .Case([&](arith::MinSIOp) { return choose(false); })
      .Case<arith::DivSIOp, arith::DivUIOp, arith::FloorDivSIOp>([&](auto) {
        return rhs.is(1) ? lhs : isNatural ? divide(lhs, rhs).first : Expr();
      })
      .Case<arith::RemSIOp, arith::RemUIOp>(
          [&](auto) { return isNatural ? divide(lhs, rhs).second : Expr(); })
      .Case<arith::CeilDivSIOp, arith::CeilDivUIOp>([&](auto) {
        return rhs.is(1) ? lhs : isNatural ? ceilDiv(lhs, rhs) : Expr();
      })
      .Case([&](arith::CmpIOp compare) {
        std::optional<bool> holds = decide(compare.getPredicate(), lhs, rhs);
        return holds ? lhs.getContext().getConstant(-int(*holds)) : Expr();
      })
      .Case([&](arith::AndIOp) {
        return lhs.is(0) || rhs.is(-1)   ? lhs
               : rhs.is(0) || lhs.is(-1) ? rhs
                                         : Expr();
      })
      .Case([&](arith::OrIOp) {
        return lhs.is(-1) || rhs.is(0)   ? lhs
               : rhs.is(-1) || lhs.is(0) ? rhs
                                         : Expr();
      })
      .Case([&](arith::XOrIOp) { return rhs.is(-1) ? rhs - lhs : Expr(); })
      .Default(Expr());
}

/// Whether an integer of `type` holds the value. JAX computes its sizes in i32,
/// and so promises that they fit.
static bool fits(Expr value, Type type) {
  if (llvm::any_of(value.getTerms(), [](const Term &term) {
        return term.coefficient > kMaxCoefficient ||
               term.coefficient < -kMaxCoefficient ||
               term.factors.size() > kMaxFactors;
      }))
    return false;
  unsigned width = type.isIndex() ? 64 : type.getIntOrFloatBitWidth();
  Interval range = value.getRange();
  return (llvm::isIntN(width, range.min) ||
          (width == 32 && range.min == INT64_MIN)) &&
         (llvm::isIntN(width, range.max) ||
          (width == 32 && range.max == INT64_MAX));
}

Expr importer::foldInteger(Operation *op,
                           function_ref<Expr(Value)> getOperand) {
  if (!isa_and_present<arith::ArithDialect>(op->getDialect()) ||
      op->getNumResults() != 1 || op->getNumOperands() == 0 ||
      !op->getResult(0).getType().isIntOrIndex() ||
      !op->getOperand(0).getType().isIntOrIndex())
    return {};
  Expr first = getOperand(op->getOperand(0)), result;
  if (!first)
    return {};
  if (isa<arith::SelectOp>(op)) {
    if (first.getConstant())
      result = getOperand(op->getOperand(first.is(0) ? 2 : 1));
  } else if (isa<arith::IndexCastOp, arith::ExtSIOp, arith::TruncIOp>(op)) {
    result = first;
  } else if (isa<arith::IndexCastUIOp, arith::ExtUIOp>(op)) {
    result = op->getOperand(0).getType().isInteger(1) ? first * -1
             : isNonNegative(first)                   ? first
                                                      : Expr();
  } else if (op->getNumOperands() == 2) {
    Expr second = getOperand(op->getOperand(1));
    result = second ? foldBinary(op, first, second) : Expr();
  }
  return result && fits(result, op->getResult(0).getType()) ? flatten(result)
                                                            : Expr();
}

Expr TensorBuilder::update(Expr size) {
  return flatten(sizes.resolve(asSize(size)));
}

Expr TensorBuilder::multiply(ArrayRef<Expr> factors) {
  return flatten(
      sizes.getContext().getProduct(llvm::map_to_vector(factors, asSize)));
}

Shape TensorBuilder::getShape(Value tensor) {
  return llvm::map_to_vector(sizes.getShape(tensor), flatten);
}

Expr TensorBuilder::getSize(OpFoldResult size, int depth) {
  if (std::optional<int64_t> constant = getConstantIntValue(size))
    return number(*constant);
  auto value = cast<Value>(size);
  Expr known = knownSizes.lookup(value);
  if (!known && value.getDefiningOp() && depth < kMaxDepth)
    known = foldInteger(value.getDefiningOp(), [&](Value operand) {
      return getSize(operand, depth + 1);
    });
  known = update(known ? known : sizes.get(value));
  return knownSizes[value] = known;
}

Shape TensorBuilder::getSizes(ArrayRef<OpFoldResult> list) {
  return llvm::map_to_vector(list,
                             [&](OpFoldResult size) { return getSize(size); });
}

Expr TensorBuilder::getElement(Value tensor, ArrayRef<Expr> index) {
  int budget = kMaxSteps;
  return getElement(tensor, index, budget);
}

Expr TensorBuilder::getElement(Value tensor, ArrayRef<Expr> index,
                               int &budget) {
  auto type = cast<ShapedType>(tensor.getType());
  if (--budget < 0 || !type.getElementType().isSignlessInteger())
    return {};
  if (DenseIntElementsAttr table; matchPattern(tensor, m_Constant(&table))) {
    Expr position =
        index.empty() ? number(0) : linearize(index, getShape(tensor));
    int64_t place = position.getConstant().value_or(-1);
    if (place < 0 || place >= table.size())
      return {};
    return number(table.getValues<APInt>()[place].getSExtValue());
  }
  auto op = tensor.getDefiningOp<TensorOpInterface>();
  if (!op)
    return {};
  if (auto source = dyn_cast<FullOp>(*op))
    return getSize(source.getValue());
  if (auto source = dyn_cast<IotaOp>(*op))
    return index[source.getAxis()];

  if (auto map = dyn_cast<MapOp>(*op)) {
    auto getScalar = [&](Value value, auto &self) -> Expr {
      if (auto argument = dyn_cast<BlockArgument>(value)) {
        Value input = map.getOperand(argument.getArgNumber());
        return isTensor(input) ? getElement(input, index, budget)
                               : getSize(input);
      }
      if (std::optional<int64_t> constant = getConstantIntValue(value))
        return number(*constant);
      if (--budget < 0)
        return {};
      return foldInteger(value.getDefiningOp(),
                         [&](Value operand) { return self(operand, self); });
    };
    return getScalar(map.getBody().front().back().getOperand(
                         cast<OpResult>(tensor).getResultNumber()),
                     getScalar);
  }

  if (!op->hasTrait<View>() && !isa<PadOp, CatOp>(op))
    return {};
  for (auto [operand, input] : llvm::enumerate(op->getOperands())) {
    if (!isTensor(input))
      return getSize(input);
    Access access = op.getAccess(operand, index, sizes);
    for (Bound &bound : access.conditions)
      bound = {flatten(bound.index.withoutBounds()), flatten(bound.extent)};
    if (llvm::any_of(access.conditions, std::mem_fn(&Bound::isAlwaysFalse)))
      continue;
    if (!llvm::all_of(access.conditions, std::mem_fn(&Bound::isAlwaysTrue)))
      return {};
    for (Expr &position : access.indices)
      position = flatten(position.withoutBounds());
    return getElement(input, access.indices, budget);
  }
  return {};
}

Value TensorBuilder::materialize(Expr size) {
  return SizeMaterializer(sizes).get(*this, getLoc(), update(size));
}

void TensorBuilder::check(Expr lhs, Relation relation, Expr rhs,
                          const Twine &message) {
  lhs = update(lhs);
  rhs = update(rhs);
  if ((relation == Relation::Equal ? isEqual(lhs, rhs) : isAtMost(lhs, rhs)) ||
      !checked.insert({getBlock(), lhs, llvm::to_underlying(relation), rhs})
           .second)
    return;
  Value left = materialize(lhs);
  auto op =
      CheckOp::create(*this, left, relation, materialize(rhs), message.str());
  // A check in another block may not run, and says nothing about the rest.
  if (getBlock() == &sizes.getFunction().front())
    sizes.visit(op);
}

bool TensorBuilder::isEqual(Expr lhs, Expr rhs) {
  lhs = update(lhs);
  rhs = update(rhs);
  uint32_t equal = llvm::to_underlying(Relation::Equal);
  return lhs == rhs || checked.contains({getBlock(), lhs, equal, rhs}) ||
         checked.contains({getBlock(), rhs, equal, lhs});
}
