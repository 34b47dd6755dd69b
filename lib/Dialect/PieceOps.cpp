// A tensor that several kernels write, each its own piece.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "fuser/Dialect/FuserPieceOps.h"

#include "OpSupport.h"
#include "mlir/IR/TypeUtilities.h"

#include <numeric>

using namespace mlir;
using namespace mlir::fuser;

#define GET_OP_CLASSES
#include "fuser/Dialect/FuserPieceOps.cpp.inc"

LogicalResult AssembleOp::verify() {
  int64_t rank = getRank(getResult());
  if (failed(verifyAxes(*this, getAxisAttr().getInt(), rank)) ||
      failed(verifyAxes(*this, getOrder(), rank)))
    return failure();
  if (getOrder().size() != static_cast<size_t>(rank))
    return emitOpError("needs an order of all ") << rank << " axes";
  SmallVector<int64_t> shape(getStaticShape(getResult()));
  shape[getAxis()] = ShapedType::kDynamic;
  for (auto [number, piece] : llvm::enumerate(getPieces()))
    if (failed(verifyShape(*this, "piece " + Twine(number), piece, shape)))
      return failure();
  return success();
}

AssembleOp AssembleOp::ofPiece(Value tensor) {
  return tensor.hasOneUse() ? dyn_cast<AssembleOp>(*tensor.user_begin())
                            : nullptr;
}

SmallVector<Expr> AssembleOp::getShape(const Sizes &sizes) {
  SmallVector<Term> terms;
  for (Value piece : getPieces())
    llvm::append_range(terms, sizes.getShape(piece)[getAxis()].getTerms());
  SmallVector<Expr> shape(sizes.getShape(getPieces().front()));
  shape[getAxis()] = asSize(sizes.getContext().getSum(terms));
  return shape;
}

Layout AssembleOp::getLayout() {
  Layout layout = Layout::rowMajor(getRank(getResult()));
  layout.order.assign(getOrder().begin(), getOrder().end());
  return layout;
}

SmallVector<Layout, 0> AssembleOp::getPieceLayouts(const Sizes &sizes) {
  ArrayRef<Expr> shape = sizes.getShape(getResult());
  int64_t elementBytes = getElementBytes(getType());
  int64_t lanes = kMaxAccessBytes / elementBytes;
  // One step along the joined axis moves by `step` elements. If an axis outside
  // it has more than one element, each piece consists of several runs, one for
  // each element of that axis.
  Expr step = sizes.getContext().getConstant(1);
  ArrayRef<int64_t> outside = getOrder();
  for (; outside.back() != getAxisAttr().getInt();
       outside = outside.drop_back())
    step = step * shape[outside.back()];
  do
    outside = outside.drop_back();
  while (!outside.empty() && shape[outside.back()].is(1));

  Layout common = getLayout();
  int64_t round = lanes;
  if (!outside.empty()) {
    round = std::gcd((shape[getAxis()] * step).getKnownFactor(), lanes);
    common.strides[outside.back()] = round;
    common.wide = sizes.getElementCount(getResult()).getRange().max >
                  INT32_MAX - kMaxAccessBytes;
  }

  // A piece starts at a multiple of `round`, plus `start`.
  SmallVector<Layout, 0> layouts;
  int64_t start = 0;
  for (Value piece : getPieces()) {
    Expr run = sizes.getShape(piece)[getAxis()] * step;
    int64_t aligned = std::gcd(start, round);
    if (!outside.empty())
      aligned = std::gcd(aligned, run.getKnownFactor());
    layouts.emplace_back(common).alignment = aligned * elementBytes;
    if (std::optional<int64_t> length = run.getConstant())
      start = (start + *length % lanes) % lanes;
    else
      round = std::gcd(round, run.getKnownFactor());
  }
  return layouts;
}
