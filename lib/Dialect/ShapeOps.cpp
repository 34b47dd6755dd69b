// The ops that rearrange elements.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "OpSupport.h"
#include "fuser/Dialect/FuserOps.h"
#include "fuser/Dialect/FuserScheduleOps.h"

using namespace mlir;
using namespace mlir::fuser;

static constexpr int64_t kDynamic = ShapedType::kDynamic;

/// Folds a view that changes nothing. One in a stage stays: it has a schedule.
static OpFoldResult foldIf(Operation *op, bool changesNothing) {
  Value source = op->getOperand(0);
  if (changesNothing && source.getType() == op->getResult(0).getType() &&
      !isa_and_present<StageOp>(op->getParentOp()))
    return source;
  return {};
}

//===----------------------------------------------------------------------===//
// CopyOp and RetypeOp
//===----------------------------------------------------------------------===//

LogicalResult CopyOp::verify() {
  return verifyResult(*this, getStaticShape(getSource()));
}

LogicalResult RetypeOp::verify() {
  return verifyResult(*this, getStaticShape(getSource()));
}

OpFoldResult RetypeOp::fold(FoldAdaptor /*adaptor*/) {
  return foldIf(*this, true);
}

//===----------------------------------------------------------------------===//
// BroadcastOp, ExpandOp and SqueezeOp
//===----------------------------------------------------------------------===//

/// `wide` must be `narrow` with axes of extent 1 at `axes`.
static LogicalResult verifyUnitAxes(Operation *op, StringRef what, Value wide,
                                    Value narrow, ArrayRef<int64_t> axes) {
  int64_t rank = getRank(narrow) + static_cast<int64_t>(axes.size());
  if (failed(verifyAxes(op, axes, rank)))
    return failure();
  SmallVector<int64_t> shape;
  const int64_t *kept = getStaticShape(narrow).begin();
  for (int64_t axis : llvm::seq(rank))
    shape.push_back(llvm::is_contained(axes, axis) ? 1 : *kept++);
  return verifyShape(op, what, wide, shape);
}

LogicalResult BroadcastOp::verify() {
  return verifyUnitAxes(*this, "the result", getResult(), getSource(),
                        getAxes());
}

SmallVector<int64_t> BroadcastOp::getAxisMap(unsigned /*operand*/,
                                             const Sizes & /*sizes*/) {
  return dropAxes<int64_t>(detail::getIdentityMap(getResult()), getAxes());
}

OpFoldResult BroadcastOp::fold(FoldAdaptor /*adaptor*/) {
  return foldIf(*this, getAxes().empty());
}

LogicalResult ExpandOp::verify() {
  ArrayRef<int64_t> shape = getStaticShape(getSource());
  if (failed(verifyAxes(*this, getAxes(), getRank(getSource()))) ||
      failed(verifyMixedList(*this, "sizes", getStaticSizes(), getSizes(),
                             getAxes().size())))
    return failure();
  for (int64_t axis : getAxes())
    if (shape[axis] != 1)
      return emitOpError("stretches axis ")
             << axis << ", whose extent in " << getSource().getType()
             << " is not 1";
  return verifyResult(*this, withAxes(shape, getAxes(), getStaticSizes()));
}

SmallVector<int64_t> ExpandOp::getAxisMap(unsigned /*operand*/,
                                          const Sizes & /*sizes*/) {
  return getMapWithout(getSource(), getAxes());
}

SmallVector<Expr> ExpandOp::getDomain(const Sizes &sizes) {
  return withAxes<Expr>(sizes.getShape(getSource()), getAxes(),
                        getMixed(sizes, getStaticSizes(), getSizes()));
}

void ExpandOp::addSizeChecks(SizeChecker &checker) {
  SmallVector<Expr> domain = getDomain(checker.sizes);
  for (int64_t axis : getAxes())
    checker.checkNonNegative(domain[axis], "cannot expand axis " + Twine(axis) +
                                               " to the negative extent {1}");
}

OpFoldResult ExpandOp::fold(FoldAdaptor /*adaptor*/) {
  return foldIf(*this, llvm::all_of(getStaticSizes(),
                                    [](int64_t size) { return size == 1; }));
}

LogicalResult SqueezeOp::verify() {
  return verifyUnitAxes(*this, "the source", getSource(), getResult(),
                        getAxes());
}

SmallVector<int64_t> SqueezeOp::getAxisMap(unsigned /*operand*/,
                                           const Sizes & /*sizes*/) {
  int64_t next = 0;
  return llvm::map_to_vector(
      llvm::seq(getRank(getSource())), [&](int64_t axis) {
        return llvm::is_contained(getAxes(), axis) ? kNoAxis : next++;
      });
}

void SqueezeOp::addSizeChecks(SizeChecker &checker) {
  for (int64_t axis : getAxes())
    checker.check(checker.sizes.getShape(getSource())[axis], Relation::Equal,
                  checker.sizes.getContext().getConstant(1),
                  "cannot squeeze axis " + Twine(axis) + " of " +
                      describe(getSource()) + ": its extent is {0}, not 1");
}

OpFoldResult SqueezeOp::fold(FoldAdaptor /*adaptor*/) {
  return foldIf(*this, getAxes().empty());
}

//===----------------------------------------------------------------------===//
// PermuteOp
//===----------------------------------------------------------------------===//

LogicalResult PermuteOp::verify() {
  ArrayRef<int64_t> shape = getStaticShape(getSource());
  if (getOrder().size() != shape.size())
    return emitOpError("orders ")
           << getOrder().size() << " axes, but the rank is " << shape.size();
  if (failed(verifyAxes(*this, getOrder(), getRank(getSource()))))
    return failure();
  return verifyResult(*this, llvm::map_to_vector(getOrder(), [&](int64_t axis) {
    return shape[axis];
  }));
}

SmallVector<int64_t> PermuteOp::getAxisMap(unsigned /*operand*/,
                                           const Sizes & /*sizes*/) {
  SmallVector<int64_t> axes = detail::getIdentityMap(getSource());
  return withAxes<int64_t>(axes, getOrder(), axes);
}

OpFoldResult PermuteOp::fold(FoldAdaptor /*adaptor*/) {
  return foldIf(*this, llvm::is_sorted(getOrder()));
}

//===----------------------------------------------------------------------===//
// ReshapeOp
//===----------------------------------------------------------------------===//

static constexpr int64_t kInferred = -1;

LogicalResult ReshapeOp::verify() {
  if (failed(verifyMixedList(*this, "sizes", getStaticSizes(), getSizes(),
                             getRank(getResult()))))
    return failure();
  if (llvm::count(getStaticSizes(), kInferred) > 1)
    return emitOpError("can infer only one size");
  SmallVector<int64_t> shape(getStaticSizes());
  llvm::replace(shape, kInferred, kDynamic);
  return verifyResult(*this, shape);
}

/// Returns the sizes that the op gives, with 1 in place of the inferred one.
static SmallVector<Expr> getGivenSizes(ReshapeOp op, const Sizes &sizes) {
  SmallVector<int64_t> given(op.getStaticSizes());
  llvm::replace(given, kInferred, int64_t{1});
  return getMixed(sizes, given, op.getSizes());
}

SmallVector<Expr> ReshapeOp::getDomain(const Sizes &sizes) {
  SmallVector<Expr> domain = getGivenSizes(*this, sizes);
  Expr given = sizes.getContext().getProduct(domain);
  for (auto [extent, size] : llvm::zip_equal(domain, getStaticSizes()))
    if (size == kInferred)
      extent = divide(sizes.getElementCount(getSource()), given).first;
  return domain;
}

void ReshapeOp::addSizeChecks(SizeChecker &checker) {
  SmallVector<Expr> given = getGivenSizes(*this, checker.sizes);
  for (auto [axis, extent] : llvm::enumerate(given))
    checker.checkNonNegative(
        extent, "cannot reshape to the extent {1} on axis " + Twine(axis));
  bool infers = llvm::is_contained(getStaticSizes(), kInferred);
  checker.check(checker.sizes.getElementCount(getSource()),
                infers ? Relation::MultipleOf : Relation::Equal,
                checker.sizes.getContext().getProduct(given),
                "cannot reshape the {0} elements of " + describe(getSource()) +
                    (infers ? " to a multiple of {1}" : " to {1} elements"));
}

/// An axis keeps its index if it keeps its extent, and so does the product of
/// the axes on one side of it.
SmallVector<int64_t> ReshapeOp::getAxisMap(unsigned /*operand*/,
                                           const Sizes &sizes) {
  ExprContext &context = sizes.getContext();
  ArrayRef<Expr> from = sizes.getShape(getSource());
  SmallVector<Expr> domain = getDomain(sizes);
  ArrayRef<Expr> to = domain;
  SmallVector<int64_t> map(from.size(), kNoAxis);
  size_t next = 0;
  for (size_t i = 0; i < from.size(); ++i) {
    for (size_t j = next; j < to.size() && map[i] == kNoAxis; ++j) {
      if (from[i] == to[j] && !from[i].is(1) &&
          (context.getProduct(from.take_front(i)) ==
               context.getProduct(to.take_front(j)) ||
           context.getProduct(from.drop_front(i + 1)) ==
               context.getProduct(to.drop_front(j + 1)))) {
        map[i] = static_cast<int64_t>(j);
        next = j + 1;
      }
    }
  }
  return map;
}

Access ReshapeOp::getAccess(unsigned operand, ArrayRef<Expr> index,
                            const Sizes &sizes) {
  ArrayRef<Expr> from = sizes.getShape(getSource());
  SmallVector<Expr> to = getDomain(sizes);
  SmallVector<int64_t> map = getAxisMap(operand, sizes);
  // The other axes of both sides enumerate the same elements in one order.
  SmallVector<Expr> indices{sizes.getContext().getConstant(0)};
  SmallVector<Expr> extents{sizes.getContext().getConstant(1)};
  llvm::append_range(indices, dropAxes(index, map));
  llvm::append_range(extents, dropAxes<Expr>(to, map));
  SmallVector<Expr> rest;
  for (auto [axis, extent] : llvm::zip_equal(map, from))
    if (axis == kNoAxis && !extent.is(1))
      rest.push_back(extent);
  rest = delinearize(linearize(indices, extents), rest);

  Access access = detail::getMappedAccess(*this, operand, index, sizes);
  const Expr *next = rest.begin();
  for (auto [axis, extent, read] : llvm::zip_equal(map, from, access.indices))
    if (axis == kNoAxis && !extent.is(1))
      read = *next++;
  return access;
}

OpFoldResult ReshapeOp::fold(FoldAdaptor /*adaptor*/) {
  return foldIf(*this, getSizes().empty() &&
                           getStaticSizes() == getStaticShape(getSource()));
}

//===----------------------------------------------------------------------===//
// SliceOp
//===----------------------------------------------------------------------===//

LogicalResult SliceOp::verify() {
  size_t count = getAxes().size();
  if (failed(verifyAxes(*this, getAxes(), getRank(getSource()))) ||
      failed(verifyMixedList(*this, "offsets", getStaticOffsets(), getOffsets(),
                             count)) ||
      failed(verifyMixedList(*this, "sizes", getStaticSizes(), getSizes(),
                             count)) ||
      failed(verifyMixedList(*this, "steps", getSteps(), {}, count)))
    return failure();
  if (llvm::is_contained(getSteps(), 0))
    return emitOpError("has a step of 0");
  return verifyResult(*this, withAxes(getStaticShape(getSource()), getAxes(),
                                      getStaticSizes()));
}

SmallVector<int64_t> SliceOp::getAxisMap(unsigned /*operand*/,
                                         const Sizes &sizes) {
  SmallVector<int64_t> cut;
  ArrayRef<Expr> source = sizes.getShape(getSource());
  for (auto [axis, offset, size, step] : llvm::zip_equal(
           getAxes(), getMixed(sizes, getStaticOffsets(), getOffsets()),
           getMixed(sizes, getStaticSizes(), getSizes()), getSteps()))
    if (!offset.is(0) || step != 1 || size != source[axis])
      cut.push_back(axis);
  return getMapWithout(getSource(), cut);
}

SmallVector<Expr> SliceOp::getDomain(const Sizes &sizes) {
  return withAxes<Expr>(sizes.getShape(getSource()), getAxes(),
                        getMixed(sizes, getStaticSizes(), getSizes()));
}

Access SliceOp::getAccess(unsigned /*operand*/, ArrayRef<Expr> index,
                          const Sizes &sizes) {
  Access access{SmallVector<Expr>(index), {}};
  for (auto [axis, offset, step] : llvm::zip_equal(
           getAxes(), getMixed(sizes, getStaticOffsets(), getOffsets()),
           getSteps()))
    access.indices[axis] = offset + index[axis] * step;
  return access;
}

void SliceOp::addSizeChecks(SizeChecker &checker) {
  const Sizes &sizes = checker.sizes;
  SmallVector<Expr> domain = getDomain(sizes);
  for (auto [axis, offset, step] : llvm::zip_equal(
           getAxes(), getMixed(sizes, getStaticOffsets(), getOffsets()),
           getSteps())) {
    std::string slice =
        ("the slice of axis " + Twine(axis) + " of " + describe(getSource()))
            .str();
    Expr last = offset + (domain[axis] - 1) * step;
    checker.checkNonNegative(domain[axis], slice + " has the size {1}");
    checker.checkNonNegative(step > 0 ? offset : last,
                             slice + " reaches the index {1}");
    checker.check((step > 0 ? last : offset) + 1, Relation::AtMost,
                  sizes.getShape(getSource())[axis],
                  slice + " needs {0} elements, but there are {1}");
  }
}
