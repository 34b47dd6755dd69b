// Recognizes the sums that are matrix products.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "fuser/Analysis/Products.h"

#include "fuser/Analysis/Reads.h"
#include "fuser/Dialect/FuserOps.h"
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

std::optional<Product> Product::match(TensorOpInterface op,
                                      const Sizes &sizes) {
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
  if (!hasColumns || product.inner.empty())
    return std::nullopt;
  Type type = getElementTypeOrSelf(product.lhs);
  product.suitsTensorCores = isa<Float16Type, BFloat16Type>(type) &&
                             type == getElementTypeOrSelf(product.rhs) &&
                             term.getType().isF32();
  return product;
}
