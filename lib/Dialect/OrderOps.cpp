// The ops whose results depend on the order of elements along an axis.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "fuser/Dialect/FuserOrderOps.h"

#include "Combiners.h"
#include "OpSupport.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::fuser;

#define GET_OP_CLASSES
#include "fuser/Dialect/FuserOrderOps.cpp.inc"

void FuserDialect::registerOrderOps() {
  addOperations<
#define GET_OP_LIST
#include "fuser/Dialect/FuserOrderOps.cpp.inc"
      >();
}

template <typename Op>
static int64_t getPositiveAxis(Op op) {
  int64_t axis = op.getAxisAttr().getInt();
  return axis < 0 ? axis + getRank(op->getOperand(0)) : axis;
}

std::optional<int64_t> fuser::getOrderedAxis(Operation *op) {
  return TypeSwitch<Operation *, std::optional<int64_t>>(op)
      .Case<SortOp, TopkOp, ScanOp, ScatterOp>(
          [](auto ordered) { return getPositiveAxis(ordered); })
      .Default(std::nullopt);
}

template <typename Op>
static LogicalResult verifyAxis(Op op) {
  int64_t axis = op.getAxisAttr().getInt(), rank = getRank(op->getOperand(0));
  if (axis < -rank || axis >= rank)
    return op.emitOpError("has axis ")
           << axis << ", but its operand has rank " << rank;
  return success();
}

/// Returns the static shape of the first operand, with the op's axis left open.
template <typename Op>
static SmallVector<int64_t> getShapeOffAxis(Op op) {
  SmallVector<int64_t> shape(getStaticShape(op->getOperand(0)));
  shape[getPositiveAxis(op)] = ShapedType::kDynamic;
  return shape;
}

/// An operand's axis that is no axis of the domain is read anywhere.
template <typename Op>
static Access getRowAccess(Op op, unsigned operand, ArrayRef<Expr> index,
                           const Sizes &sizes) {
  Access access{SmallVector<Expr>(index), {}};
  int64_t axis = getPositiveAxis(op);
  if (op.getAxisMap(operand, sizes)[axis] == kNoAxis)
    access.indices[axis] = sizes.getContext().createVariable(
        "i", sizes.getShape(op->getOperand(operand))[axis]);
  return access;
}

static LogicalResult verifyMoved(Operation *op, StringRef what, Value source,
                                 Value result, ArrayRef<int64_t> shape) {
  if (getElementTypeOrSelf(source) != getElementTypeOrSelf(result))
    return op->emitOpError("must give ")
           << what << " of type " << getElementTypeOrSelf(source) << ", not "
           << getElementTypeOrSelf(result);
  return verifyShape(op, what, result, shape);
}

static void checkIndicesFit(SizeChecker &checker, Value source, int64_t axis,
                            Value indices) {
  if (getElementTypeOrSelf(indices).isInteger(32))
    checker.check(checker.sizes.getShape(source)[axis], Relation::AtMost,
                  checker.sizes.getContext().getConstant(int64_t(1) << 31),
                  "32-bit indices cannot number an axis of {0} elements");
}

template <typename Op>
static SmallVector<IterKind> getKinds(Op op) {
  SmallVector<IterKind> kinds(getRank(op->getOperand(0)), IterKind::Iteration);
  kinds[getPositiveAxis(op)] = IterKind::Ordered;
  return kinds;
}

LogicalResult SortOp::verify() {
  ArrayRef<int64_t> shape = getStaticShape(getKeys());
  if (failed(verifyAxis(*this)) ||
      failed(verifyMoved(*this, "values", getKeys(), getValues(), shape)) ||
      failed(verifyShape(*this, "indices", getIndices(), shape)))
    return failure();
  if (getPayloads().size() != getSortedPayloads().size())
    return emitOpError("needs one result for each payload");
  for (auto [payload, sorted] :
       llvm::zip_equal(getPayloads(), getSortedPayloads()))
    if (failed(verifyShape(*this, "a payload", payload, shape)) ||
        failed(verifyMoved(*this, "a sorted payload", payload, sorted, shape)))
      return failure();
  return success();
}

void SortOp::addSizeChecks(SizeChecker &checker) {
  checkIndicesFit(checker, getKeys(), getPositiveAxis(*this), getIndices());
}

SmallVector<IterKind> SortOp::getIterKinds() { return getKinds(*this); }

LogicalResult TopkOp::verify() {
  if (failed(verifyAxis(*this)))
    return failure();
  SmallVector<int64_t> shape = getShapeOffAxis(*this);
  if (failed(verifyMoved(*this, "values", getSource(), getValues(), shape)) ||
      failed(verifyShape(*this, "indices", getIndices(), shape)))
    return failure();
  return verifyShape(*this, "indices", getIndices(),
                     getStaticShape(getValues()));
}

SmallVector<IterKind> TopkOp::getIterKinds() { return getKinds(*this); }

SmallVector<int64_t> TopkOp::getAxisMap(unsigned /*operand*/,
                                        const Sizes & /*sizes*/) {
  return getMapWithout(getSource(), getPositiveAxis(*this));
}

SmallVector<Expr> TopkOp::getDomain(const Sizes &sizes) {
  SmallVector<Expr> domain(sizes.getShape(getSource()));
  domain[getPositiveAxis(*this)] = sizes.get(getK());
  return domain;
}

Access TopkOp::getAccess(unsigned operand, ArrayRef<Expr> index,
                         const Sizes &sizes) {
  return getRowAccess(*this, operand, index, sizes);
}

void TopkOp::addSizeChecks(SizeChecker &checker) {
  Expr k = checker.sizes.get(getK());
  checker.checkNonNegative(k, "top-k needs k >= 0, but k is {1}");
  checker.check(k, Relation::AtMost,
                checker.sizes.getShape(getSource())[getPositiveAxis(*this)],
                "top-k cannot take k = {0} of n = {1} elements");
  if (getBound())
    checker.check(k, Relation::AtMost,
                  checker.sizes.getContext().getConstant(int64_t(*getBound())),
                  "top-k has k = {0}, but its bound is {1}");
  checkIndicesFit(checker, getSource(), getPositiveAxis(*this), getIndices());
}

LogicalResult ScanOp::verify() {
  if (getInputs().empty() || getInputs().size() != getOutputs().size())
    return emitOpError("needs inputs, and one result for each");
  ArrayRef<int64_t> shape = getStaticShape(getInputs()[0]);
  for (auto [input, output] : llvm::zip_equal(getInputs(), getOutputs()))
    if (failed(verifyShape(*this, "an input", input, shape)) ||
        failed(verifyMoved(*this, "a result", input, output, shape)))
      return failure();
  return verifyAxis(*this);
}

LogicalResult ScanOp::verifyRegions() {
  return verifyScanCombiner(*this, getInputs().getTypes());
}

void ScanOp::writeProperties(DialectBytecodeWriter &writer) {
  writer.writeAttribute(getAxisAttr());
  writeScanCombiner(writer, getProperties());
}

LogicalResult ScanOp::readProperties(DialectBytecodeReader &reader,
                                     OperationState &state) {
  auto &scan = state.getOrAddProperties<Properties>();
  return failure(failed(reader.readAttribute(scan.axis)) ||
                 failed(readScanCombiner(reader, scan)));
}

SmallVector<IterKind> ScanOp::getIterKinds() { return getKinds(*this); }

LogicalResult ScatterOp::verify() {
  return failure(failed(verifyAxis(*this)) ||
                 failed(verifyShape(*this, "indices", getIndices(),
                                    getShapeOffAxis(*this))) ||
                 failed(verifyShape(*this, "updates", getUpdates(),
                                    getStaticShape(getIndices()))) ||
                 failed(verifyShape(*this, "a result", getResult(),
                                    getStaticShape(getSource()))));
}

Access ScatterOp::getAccess(unsigned operand, ArrayRef<Expr> index,
                            const Sizes &sizes) {
  return getRowAccess(*this, operand, index, sizes);
}

void ScatterOp::addSizeChecks(SizeChecker &checker) {
  int64_t axis = getPositiveAxis(*this);
  checker.check(checker.sizes.getShape(getIndices())[axis], Relation::Equal,
                checker.sizes.getShape(getUpdates())[axis],
                "scatter has {0} indices along its axis, but {1} updates");
}

SmallVector<IterKind> ScatterOp::getIterKinds() { return getKinds(*this); }

SmallVector<int64_t> ScatterOp::getAxisMap(unsigned operand,
                                           const Sizes & /*sizes*/) {
  if (operand == 0)
    return detail::getIdentityMap(getSource());
  return getMapWithout(getSource(), getPositiveAxis(*this));
}
