//===- StableHLO.cpp - Converts the StableHLO ops that linalg lacks -------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// `--stablehlo-legalize-to-linalg` leaves sorts, scatters and most ops with
// dynamic sizes as they are.
//
//===----------------------------------------------------------------------===//

#include "Producers.h"

#include "fuser/Dialect/FuserOrderOps.h"

#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/StringSwitch.h"

using namespace mlir;
using namespace mlir::fuser;
using namespace mlir::fuser::importer;

//===----------------------------------------------------------------------===//
// Shapes
//===----------------------------------------------------------------------===//

static Results convertShapeOf(Importer &importer, Operation *op) {
  TensorBuilder &b = importer.b;
  if (!isWellFormed(op, 1, 1))
    return importer.refuse(kIsMalformed);
  Values pieces{b.full(b.integer(b.getI64Type(), 0), b.number(0))};
  for (Expr size : b.getShape(importer.resolve(op->getOperand(0))))
    pieces.push_back(b.full(b.materialize(size), b.number(1)));
  return Values{b.cat(pieces, 0)};
}

static Results convertDimensionSize(Importer &importer, Operation *op) {
  TensorBuilder &b = importer.b;
  std::optional<int64_t> axis = getAxis(op);
  if (!isWellFormed(op, 1, 1) || !axis || getRank(op->getResult(0)) != 0 ||
      !getElementTypeOrSelf(op->getResult(0)).isInteger(32))
    return importer.refuse(kIsMalformed);
  Expr size = b.getShape(importer.resolve(op->getOperand(0)))[*axis];
  return Values{b.full(castScalar(b, b.materialize(size), b.getI32Type()), {})};
}

static std::optional<Shape> readResultShape(Importer &importer, Operation *op) {
  if (!isWellFormed(op, 2, 1))
    return std::nullopt;
  return readSizes(importer, op->getOperand(1), getRank(op->getResult(0)));
}

static Results convertReshape(Importer &importer, Operation *op) {
  std::optional<Shape> shape = readResultShape(importer, op);
  if (!shape)
    return importer.refuse(kIsMalformed);
  return Values{
      importer.b.reshape(importer.resolve(op->getOperand(0)), *shape)};
}

/// As in JAX, only a size that is always 1 is stretched.
static Results convertBroadcast(Importer &importer, Operation *op) {
  TensorBuilder &b = importer.b;
  std::optional<Shape> shape = readResultShape(importer, op);
  Axes axes = getList(op, "broadcast_dimensions");
  if (!shape || int64_t(axes.size()) != getRank(op->getOperand(0)) ||
      !areAxes(axes, shape->size()))
    return importer.refuse(kIsMalformed);
  Shape from = b.getShape(importer.resolve(op->getOperand(0)));
  for (auto [size, axis] : llvm::zip_equal(from, axes))
    if (!size.is(1))
      b.check(size, Relation::Equal, (*shape)[axis],
              "cannot broadcast an axis of {0} elements to {1}");
  Domain domain(importer, *shape);
  Values indices;
  for (auto [size, axis] : llvm::zip_equal(from, axes))
    indices.push_back(size.is(1) ? b.materialize(b.number(0))
                                 : domain.getIndices()[axis]);
  return Values{domain.generate(domain.extract(op->getOperand(0), indices))};
}

static Results convertPad(Importer &importer, Operation *op) {
  TensorBuilder &b = importer.b;
  if (!isWellFormed(op, 5, 1) || getRank(op->getOperand(1)) != 0 ||
      getElementTypeOrSelf(op->getOperand(1)) !=
          getElementTypeOrSelf(op->getOperand(0)))
    return importer.refuse(kIsMalformed);
  Value result = importer.resolve(op->getOperand(0));
  auto read = [&](unsigned operand) {
    return readSizes(importer, op->getOperand(operand), getRank(result));
  };
  std::optional<Shape> lows = read(2), highs = read(3), gaps = read(4);
  if (!lows || !highs || !gaps ||
      !llvm::all_of(*gaps, [](Expr gap) { return gap.getConstant() >= 0; }))
    return importer.refuse("its inner padding is not constant");
  Value border = importer.readElement(op->getOperand(1), {});
  for (auto [axis, low, high, gap] : llvm::enumerate(*lows, *highs, *gaps))
    result = b.pad(b.spaceOut(result, axis, *gap.getConstant() + 1, border),
                   axis, low, high - gap, border);
  return Values{result};
}

static Results convertReverse(Importer &importer, Operation *op) {
  Axes axes = getList(op, "dimensions");
  if (!isWellFormed(op, 1, 1) || !areAxes(axes, getRank(op->getOperand(0))))
    return importer.refuse(kIsMalformed);
  Value result = importer.resolve(op->getOperand(0));
  for (int64_t axis : axes)
    result = importer.b.flip(result, axis);
  return Values{result};
}

//===----------------------------------------------------------------------===//
// The rest
//===----------------------------------------------------------------------===//

static Results convertSortOp(Importer &importer, Operation *op) {
  if (!isWellFormed(op, op->getNumResults(), op->getNumOperands(), 1))
    return importer.refuse(kIsMalformed);
  std::optional<int64_t> axis =
      op->hasAttr("dimension") ? getAxis(op) : getRank(op->getOperand(0)) - 1;
  return convertSort(importer, op->getOperands(), axis.value_or(-1),
                     op->getRegion(0).front());
}

/// `k` is an attribute, or else a tensor. Floats are in their total order.
static Results convertTopk(Importer &importer, Operation *op) {
  TensorBuilder &b = importer.b;
  auto count = op->getAttrOfType<IntegerAttr>("k");
  if (!isWellFormed(op, count ? 1 : 2, 2) || getRank(op->getOperand(0)) == 0)
    return importer.refuse(kIsMalformed);
  std::optional<Shape> k = count ? Shape{b.getSize(count)}
                                 : readSizes(importer, op->getOperand(1), 1);
  if (!k)
    return importer.refuse(kIsMalformed);
  Value source = importer.resolve(op->getOperand(0));
  Type element = getElementTypeOrSelf(source);
  Shape shape = b.getShape(source);
  shape.back() = k->front();
  Value keys = isa<FloatType>(element) ? toTotalOrder(b, source) : source;
  auto top = TopkOp::create(b, b.getType(shape, getElementTypeOrSelf(keys)),
                            b.getType(shape, b.getI32Type()), keys,
                            b.materialize(k->front()), shape.size() - 1, false,
                            false, false, IntegerAttr(), SortAlgorithmAttr());
  return Values{keys == source ? top.getValues()
                               : fromTotalOrder(b, top.getValues(), element),
                top.getIndices()};
}

/// The functions of CHLO that need no expansion.
static Results convertFunction(Importer &importer, Operation *op) {
  StringRef name = op->getName().stripDialect();
  if (!isWellFormed(op, 1, 1) ||
      !isa<FloatType>(getElementTypeOrSelf(op->getOperand(0))) ||
      !llvm::is_contained<StringRef>({"square", "erf", "erfc", "tan", "asin",
                                      "acos", "atan", "sinh", "cosh", "asinh",
                                      "acosh", "atanh"},
                                     name))
    return importer.refuse("run --chlo-legalize-to-stablehlo first");
  Value source = importer.resolve(op->getOperand(0));
  Domain domain(importer, importer.b.getShape(source));
  LaneBuilder &s = domain.scalars;
  Value x = domain.extract(source, domain.getIndices());
  return Values{domain.generate(
      name == "square" ? s.apply<arith::MulFOp>(x, x)
                       : applyByName(s, ("math." + name).str(), x))};
}

static Results convertShapeAssertion(Importer &importer, Operation *op) {
  auto message = op->getAttrOfType<StringAttr>("error_message");
  if (!message || op->getNumOperands() == 0 || op->getNumResults() ||
      op->getOperand(0).getType() !=
          RankedTensorType::get({}, importer.b.getI1Type()))
    return importer.refuse(kIsMalformed);
  // The rest of JAX's message names more values than a check has.
  convertAssertion(
      importer.b, importer.readElement(op->getOperand(0), {}),
      message.getValue().split("Using the following").first.rtrim());
  return Values();
}

Results importer::convertStableHLOOp(Importer &importer, Operation *op) {
  StringRef name = op->getName().getStringRef();
  auto target = op->getAttrOfType<StringAttr>("call_target_name");
  auto *convert =
      llvm::StringSwitch<Results (*)(Importer &, Operation *)>(
          target ? target.getValue() : name)
          .Case("shape.shape_of", convertShapeOf)
          .Case("shape_assertion", convertShapeAssertion)
          .Case("stablehlo.get_dimension_size", convertDimensionSize)
          .Case("stablehlo.dynamic_reshape", convertReshape)
          .Case("stablehlo.dynamic_broadcast_in_dim", convertBroadcast)
          .Case("stablehlo.reverse", convertReverse)
          .Case("stablehlo.dynamic_gather", hlo::convertGather)
          .Case("stablehlo.scatter", hlo::convertScatter)
          .Case("stablehlo.select_and_scatter", hlo::convertSelectAndScatter)
          .Case("stablehlo.reduce_window", hlo::convertReduceWindow)
          .Case("stablehlo.dynamic_reduce_window",
                hlo::convertDynamicReduceWindow)
          .Case("stablehlo.dynamic_slice", hlo::convertDynamicSlice)
          .Case("stablehlo.dynamic_update_slice",
                hlo::convertDynamicUpdateSlice)
          .Case("stablehlo.reduce", hlo::convertReduce)
          .Cases({"stablehlo.convolution", "stablehlo.dynamic_conv"},
                 hlo::convertConvolution)
          .Case("stablehlo.dynamic_pad", convertPad)
          .Case("stablehlo.sort", convertSortOp)
          .Cases({"chlo.top_k", "stablehlo.dynamic_top_k"}, convertTopk)
          .Default(nullptr);
  if (convert)
    return convert(importer, op);
  if (target)
    return importer.refuse("it calls '" + target.getValue() + "'");
  if (name.starts_with("chlo."))
    return convertFunction(importer, op);
  return failure();
}
