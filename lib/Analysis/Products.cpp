// Recognizes the sums that are matrix products.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "fuser/Analysis/Products.h"

#include "fuser/Analysis/Reads.h"
#include "fuser/Dialect/FuserOps.h"
#include "fuser/Dialect/FuserSoftmaxOps.h"
#include "mlir/IR/Matchers.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::fuser;

/// The op that gives the tensor its elements; null for an input.
static Operation *getSource(Value tensor) {
  Operation *op = getProducer(tensor);
  return isa_and_present<RetypeOp>(op) ? getSource(op->getOperand(0)) : op;
}

static bool repeatsAlong(Value tensor, int64_t axis) {
  auto expand = dyn_cast_if_present<ExpandOp>(getSource(tensor));
  return expand && (llvm::is_contained(expand.getAxes(), axis) ||
                    repeatsAlong(expand.getSource(), axis));
}

/// The map's operand that `element` is, or is widened from; else null.
static Value getFactor(MapOp map, Value element) {
  if (auto widening = element.getDefiningOp<arith::ExtFOp>())
    element = widening.getIn();
  auto argument = dyn_cast<BlockArgument>(element);
  Value factor = argument ? map.getOperand(argument.getArgNumber()) : nullptr;
  return factor && isTensor(factor) ? factor : nullptr;
}

static bool isNarrow(Value factor) {
  return isa<Float16Type, BFloat16Type>(getElementTypeOrSelf(factor));
}

/// A product without its axes.
static std::optional<Product> findFactors(TensorOpInterface op) {
  if (isa<SoftmaxSumOp>(*op) && op->getNumOperands() == 2) {
    Product product{op->getOperand(0), op->getOperand(1)};
    product.suitsTensorCores = isNarrow(product.rhs);
    product.isSoftmax = true;
    return product;
  }
  auto sum = dyn_cast<ReduceOp>(*op);
  if (!sum || sum.getKind() != Combiner::Add || sum.getNumResults() != 1)
    return std::nullopt;
  auto map = dyn_cast_if_present<MapOp>(getSource(sum.getInputs()[0]));
  if (!map || map.getNumResults() != 1)
    return std::nullopt;
  auto term =
      map.getBody().front().back().getOperand(0).getDefiningOp<arith::MulFOp>();
  if (!term ||
      !bitEnumContainsAll(term.getFastmath(), arith::FastMathFlags::contract))
    return std::nullopt;
  Product product{getFactor(map, term.getLhs()), getFactor(map, term.getRhs())};
  if (!product.lhs || !product.rhs)
    return std::nullopt;
  product.suitsTensorCores =
      isNarrow(product.lhs) && term.getType().isF32() &&
      getElementTypeOrSelf(product.lhs) == getElementTypeOrSelf(product.rhs);
  return product;
}

std::optional<Product> Product::match(TensorOpInterface op,
                                      const Sizes &sizes) {
  std::optional<Product> found = findFactors(op);
  if (!found)
    return std::nullopt;
  Product &product = *found;
  bool hasColumns = false;
  for (auto [axis, kind, extent] :
       llvm::enumerate(op.getIterKinds(), op.getDomain(sizes))) {
    auto number = static_cast<int64_t>(axis);
    if (kind == IterKind::Reduction) {
      product.inner.push_back(number);
    } else if (extent.is(1)) {
      product.columns.push_back(number);
    } else if (repeatsAlong(product.rhs, number)) {
      product.rows.push_back(number);
    } else if (repeatsAlong(product.lhs, number)) {
      product.columns.push_back(number);
      hasColumns = true;
    } else {
      product.batch.push_back(number);
    }
  }
  return hasColumns && !product.inner.empty() ? found : std::nullopt;
}

Value fuser::getViewed(Value tensor) {
  Operation *op = getProducer(tensor);
  return op && op->hasTrait<View>() ? getViewed(op->getOperand(0)) : tensor;
}

Value fuser::getScoreMask(TensorOpInterface op) {
  auto map = dyn_cast<MapOp>(*op);
  if (!map || map.getNumResults() != 1)
    return nullptr;
  auto choice = map.getBody()
                    .front()
                    .back()
                    .getOperand(0)
                    .getDefiningOp<arith::SelectOp>();
  return choice && matchPattern(choice.getFalseValue(), m_NegInfFloat())
             ? getFactor(map, choice.getCondition())
             : nullptr;
}
