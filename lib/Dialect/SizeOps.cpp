// Queries, checks and guards on sizes.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "OpSupport.h"
#include "fuser/Dialect/FuserOps.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "mlir/IR/PatternMatch.h"

using namespace mlir;
using namespace mlir::fuser;

LogicalResult DimOp::verify() {
  return verifyAxes(*this, getAxisAttr().getInt(), getRank(getSource()));
}

OpFoldResult DimOp::fold(FoldAdaptor /*adaptor*/) {
  int64_t size = getStaticShape(getSource())[getAxis()];
  if (ShapedType::isDynamic(size))
    return {};
  return IntegerAttr::get(getType(), size);
}

LogicalResult StrideOp::verify() {
  if (!isa<BlockArgument>(getSource()))
    return emitOpError("applies only to an argument");
  return verifyAxes(*this, getAxisAttr().getInt(), getRank(getSource()));
}

bool fuser::holds(int64_t lhs, Relation relation, int64_t rhs) {
  if (relation == Relation::MultipleOf)
    return rhs > 0 && lhs % rhs == 0;
  return relation == Relation::Equal ? lhs == rhs : lhs <= rhs;
}

std::string fuser::formatCheckMessage(StringRef message, StringRef lhs,
                                      StringRef rhs) {
  std::string text;
  while (!message.empty()) {
    if (message.consume_front("{0}")) {
      text += lhs;
    } else if (message.consume_front("{1}")) {
      text += rhs;
    } else {
      text += message.front();
      message = message.drop_front();
    }
  }
  return text;
}

LogicalResult CheckOp::canonicalize(CheckOp op, PatternRewriter &rewriter) {
  std::optional<int64_t> lhs = getConstantIntValue(op.getLhs());
  std::optional<int64_t> rhs = getConstantIntValue(op.getRhs());
  bool isTrivial = lhs && rhs ? holds(*lhs, op.getRelation(), *rhs)
                              : op.getLhs() == op.getRhs() &&
                                    op.getRelation() != Relation::MultipleOf;
  if (isTrivial)
    rewriter.eraseOp(op);
  return success(isTrivial);
}

LogicalResult CheckContiguousOp::verify() {
  if (!isa<BlockArgument>(getSource()))
    return emitOpError("applies only to an argument");
  if (failed(verifyAxes(*this, getOrder(), getRank(getSource()))))
    return failure();
  for (int64_t axis : getAxes())
    if (!llvm::is_contained(getOrder(), axis))
      return emitOpError("axis ") << axis << " is missing from the order";
  return success();
}

LogicalResult GuardLayoutOp::verify() {
  if (!isa<BlockArgument>(getSource()))
    return emitOpError("applies only to an argument");
  auto rank = static_cast<int64_t>(getLayout().getOrder().size());
  if (rank != getRank(getSource()))
    return emitOpError("has a layout of rank ")
           << rank << " for a value of rank " << getRank(getSource());
  return success();
}
