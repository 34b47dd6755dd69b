// The ops that read their operands at shifted places: borders, windows, joins.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "OpSupport.h"
#include "fuser/Dialect/FuserOps.h"

using namespace mlir;
using namespace mlir::fuser;

/// Reads `operand` at `index` along `axis`, where it has such an element.
static void readShifted(Access &access, Value operand, int64_t axis, Expr index,
                        const Sizes &sizes) {
  Expr extent = sizes.getShape(operand)[axis];
  access.indices[axis] = bounded(index, extent);
  access.conditions.push_back({index, extent});
}

//===----------------------------------------------------------------------===//
// PadOp and ExtendOp
//===----------------------------------------------------------------------===//

template <typename Op>
static LogicalResult verifyWidths(Op op) {
  size_t count = op.getAxes().size();
  if (failed(verifyAxes(op, op.getAxes(), getRank(op.getSource()))) ||
      failed(verifyMixedList(op, "low widths", op.getStaticLow(), op.getLow(),
                             count)) ||
      failed(verifyMixedList(op, "high widths", op.getStaticHigh(),
                             op.getHigh(), count)))
    return failure();
  return verifyResult(
      op, withAxes<int64_t>(getStaticShape(op.getSource()), op.getAxes(),
                            SmallVector(count, ShapedType::kDynamic)));
}

/// Returns each axis of the op, with its low and its high width.
template <typename Op>
static auto getWidths(Op op, const Sizes &sizes) {
  return llvm::zip_equal(op.getAxes(),
                         getMixed(sizes, op.getStaticLow(), op.getLow()),
                         getMixed(sizes, op.getStaticHigh(), op.getHigh()));
}

template <typename Op>
static SmallVector<Expr> getWidened(Op op, const Sizes &sizes) {
  SmallVector<Expr> domain(sizes.getShape(op.getSource()));
  for (auto [axis, low, high] : getWidths(op, sizes))
    domain[axis] = asSize(low + domain[axis] + high);
  return domain;
}

template <typename Op>
static void checkCropping(Op op, SizeChecker &checker) {
  SmallVector<Expr> domain = op.getDomain(checker.sizes);
  for (int64_t axis : op.getAxes())
    checker.checkNonNegative(
        domain[axis], "padding leaves axis " + Twine(axis) + " of " +
                          describe(op.getSource()) + " with the extent {1}");
}

LogicalResult PadOp::verify() { return verifyWidths(*this); }

SmallVector<int64_t> PadOp::getAxisMap(unsigned /*operand*/,
                                       const Sizes & /*sizes*/) {
  return getMapWithout(getSource(), getAxes());
}

SmallVector<Expr> PadOp::getDomain(const Sizes &sizes) {
  return getWidened(*this, sizes);
}

Access PadOp::getAccess(unsigned /*operand*/, ArrayRef<Expr> index,
                        const Sizes &sizes) {
  Access access{SmallVector<Expr>(index), {}};
  for (auto [axis, low, high] : getWidths(*this, sizes))
    readShifted(access, getSource(), axis, index[axis] - low, sizes);
  return access;
}

void PadOp::addSizeChecks(SizeChecker &checker) {
  checkCropping(*this, checker);
}

SmallVector<Value> PadOp::buildElements(ElementBuilder &builder) {
  Value inside = builder.read(0);
  Value outside = builder.read(1);
  return {builder.lanes.select(builder.exists(0), inside, outside)};
}

LogicalResult ExtendOp::verify() { return verifyWidths(*this); }

SmallVector<int64_t> ExtendOp::getAxisMap(unsigned /*operand*/,
                                          const Sizes & /*sizes*/) {
  return getMapWithout(getSource(), getAxes());
}

SmallVector<Expr> ExtendOp::getDomain(const Sizes &sizes) {
  return getWidened(*this, sizes);
}

/// Returns the index in [0, extent) that stands for one that may lie outside.
static Expr foldBack(Border border, Expr index, Expr extent) {
  switch (border) {
  case Border::Wrap:
    return divide(isNonNegative(index) ? index : index + extent, extent).second;
  case Border::Edge:
    return clamped(index, extent);
  case Border::Reflect:
    // The outer clamp changes no value. It only lets the analysis see that the
    // index is in range.
    return clamped(clamped(index, extent) * 2 - index, extent);
  }
  llvm_unreachable("unknown border");
}

Access ExtendOp::getAccess(unsigned /*operand*/, ArrayRef<Expr> index,
                           const Sizes &sizes) {
  Access access{SmallVector<Expr>(index), {}};
  for (auto [axis, low, high] : getWidths(*this, sizes))
    access.indices[axis] = foldBack(getBorder(), index[axis] - low,
                                    sizes.getShape(getSource())[axis]);
  return access;
}

void ExtendOp::addSizeChecks(SizeChecker &checker) {
  checkCropping(*this, checker);
  for (auto [axis, low, high] : getWidths(*this, checker.sizes)) {
    Expr extent = checker.sizes.getShape(getSource())[axis];
    std::string message =
        ("padding axis " + Twine(axis) + " of " + describe(getSource()) +
         " needs {0} elements, but there are {1}")
            .str();
    for (Expr width : {low, high}) {
      Expr needed = getBorder() == Border::Wrap      ? width
                    : getBorder() == Border::Reflect ? width + 1
                                                     : width * 0 + 1;
      checker.check(needed, Relation::AtMost, extent, message);
    }
  }
}

//===----------------------------------------------------------------------===//
// UnfoldOp
//===----------------------------------------------------------------------===//

LogicalResult UnfoldOp::verify() {
  if (failed(verifyAxes(*this, getAxisAttr().getInt(), getRank(getSource()))))
    return failure();
  SmallVector<int64_t> shape(getStaticShape(getSource()));
  shape[getAxis()] = ShapedType::kDynamic;
  shape.push_back(getSizeAttr().getInt());
  return verifyResult(*this, shape);
}

SmallVector<int64_t> UnfoldOp::getAxisMap(unsigned /*operand*/,
                                          const Sizes & /*sizes*/) {
  return getMapWithout(getSource(), getAxisAttr().getInt());
}

SmallVector<Expr> UnfoldOp::getDomain(const Sizes &sizes) {
  SmallVector<Expr> domain(sizes.getShape(getSource()));
  Expr size = sizes.get(getSizeAttr()), step = sizes.get(getStepAttr());
  Expr &count = domain[getAxis()];
  count = asSize(divide(count - size + step, step).first);
  domain.push_back(size);
  return domain;
}

Access UnfoldOp::getAccess(unsigned /*operand*/, ArrayRef<Expr> index,
                           const Sizes & /*sizes*/) {
  Access access{SmallVector<Expr>(index.drop_back()), {}};
  access.indices[getAxis()] =
      index[getAxis()] * getStepAttr().getInt() + index.back();
  return access;
}

void UnfoldOp::addSizeChecks(SizeChecker &checker) {
  checker.check(checker.sizes.get(getSizeAttr()), Relation::AtMost,
                checker.sizes.getShape(getSource())[getAxis()],
                "a window of {0} elements does not fit the {1} along axis " +
                    Twine(getAxis()) + " of " + describe(getSource()));
}

//===----------------------------------------------------------------------===//
// CatOp
//===----------------------------------------------------------------------===//

LogicalResult CatOp::verify() {
  if (failed(verifyAxes(*this, getAxisAttr().getInt(), getRank(getResult()))))
    return failure();
  SmallVector<int64_t> shape(getStaticShape(getResult()));
  shape[getAxis()] = ShapedType::kDynamic;
  for (auto [number, input] : llvm::enumerate(getInputs()))
    if (failed(verifyShape(*this, "operand " + Twine(number), input, shape)))
      return failure();
  return success();
}

SmallVector<int64_t> CatOp::getAxisMap(unsigned /*operand*/,
                                       const Sizes & /*sizes*/) {
  return getMapWithout(getResult(), getAxisAttr().getInt());
}

/// Returns where an operand starts along the joined axis.
static Expr getStart(CatOp op, unsigned operand, const Sizes &sizes) {
  SmallVector<Term> terms;
  for (Value input : op.getInputs().take_front(operand))
    llvm::append_range(terms, sizes.getShape(input)[op.getAxis()].getTerms());
  return sizes.getContext().getSum(terms);
}

SmallVector<Expr> CatOp::getDomain(const Sizes &sizes) {
  SmallVector<Expr> domain(sizes.getShape(getInputs().front()));
  domain[getAxis()] = asSize(getStart(*this, getNumOperands(), sizes));
  return domain;
}

Access CatOp::getAccess(unsigned operand, ArrayRef<Expr> index,
                        const Sizes &sizes) {
  Access access{SmallVector<Expr>(index), {}};
  readShifted(access, getOperand(operand), getAxisAttr().getInt(),
              index[getAxis()] - getStart(*this, operand, sizes), sizes);
  return access;
}

SmallVector<Value> CatOp::buildElements(ElementBuilder &builder) {
  Value element = builder.read(0);
  for (unsigned operand : llvm::seq(1U, getNumOperands())) {
    Value piece = builder.read(operand);
    element = builder.lanes.select(builder.exists(operand), piece, element);
  }
  return {element};
}
