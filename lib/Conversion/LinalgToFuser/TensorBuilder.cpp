//===- TensorBuilder.cpp - Creates fuser ops from mixed sizes -------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "TensorBuilder.h"

#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/StringSwitch.h"

using namespace mlir;
using namespace mlir::fuser;

bool fuser::isSupportedType(Type type) {
  if (auto tensor = dyn_cast<RankedTensorType>(type))
    return !tensor.getEncoding() && !tensor.getElementType().isIndex() &&
           isSupportedType(tensor.getElementType());
  if (type.isSignlessInteger())
    return llvm::is_contained({1U, 8U, 16U, 32U, 64U},
                              type.getIntOrFloatBitWidth());
  return isa<IndexType, Float8E4M3FNType, Float8E5M2Type, Float16Type,
             BFloat16Type, Float32Type, Float64Type>(type);
}

static ArrayRef<int64_t> getShape(Value tensor) {
  return cast<ShapedType>(tensor.getType()).getShape();
}

static Type withShape(Value like, ArrayRef<int64_t> shape) {
  return RankedTensorType::get(shape, getElementTypeOrSelf(like));
}

static SmallVector<int64_t> getShapeWithout(Value tensor,
                                            ArrayRef<int64_t> axes) {
  SmallVector<int64_t> shape;
  for (auto [axis, size] : llvm::enumerate(getShape(tensor)))
    if (!llvm::is_contained(axes, axis))
      shape.push_back(size);
  return shape;
}

static Type withSizes(Value like, ArrayRef<int64_t> axes,
                      ArrayRef<int64_t> sizes) {
  SmallVector<int64_t> shape(getShape(like));
  for (auto [axis, size] : llvm::zip_equal(axes, sizes))
    shape[axis] = size;
  return withShape(like, shape);
}

OpFoldResult TensorBuilder::getSize(Value tensor, int64_t axis) {
  if (int64_t size = getShape(tensor)[axis]; ShapedType::isStatic(size))
    return getIndexAttr(size);
  while (auto fill = tensor.getDefiningOp<linalg::FillOp>())
    tensor = fill.getOutputs().front();
  if (auto empty = tensor.getDefiningOp<tensor::EmptyOp>())
    return empty.getDynamicSize(axis);
  return DimOp::create(*this, getIndexType(), tensor, axis).getResult();
}

SmallVector<OpFoldResult> TensorBuilder::getSizes(Value tensor) {
  return llvm::map_to_vector(
      llvm::seq<int64_t>(getShape(tensor).size()),
      [&](int64_t axis) { return getSize(tensor, axis); });
}

OpFoldResult TensorBuilder::multiply(ArrayRef<OpFoldResult> sizes) {
  Value product = integer(getIndexType(), 1);
  for (OpFoldResult size : sizes)
    product = createOrFold<arith::MulIOp>(
        product, getValueOrCreateConstantIndexOp(*this, getLoc(), size));
  return getAsOpFoldResult(product);
}

Value TensorBuilder::full(Value element, ArrayRef<OpFoldResult> sizes) {
  auto [shape, values] = decomposeMixedValues(sizes);
  return FullOp::create(*this, withShape(element, shape), element, values,
                        shape);
}

Value TensorBuilder::iota(int64_t axis, ArrayRef<OpFoldResult> sizes) {
  auto [shape, values] = decomposeMixedValues(sizes);
  return IotaOp::create(*this, RankedTensorType::get(shape, getI64Type()),
                        values, shape, axis);
}

Value TensorBuilder::permute(Value source, ArrayRef<int64_t> order) {
  if (llvm::is_sorted(order))
    return source;
  auto shape = llvm::map_to_vector(
      order, [&](int64_t axis) { return getShape(source)[axis]; });
  return PermuteOp::create(*this, withShape(source, shape), source, order);
}

Value TensorBuilder::broadcast(Value source, ArrayRef<int64_t> axes) {
  if (axes.empty())
    return source;
  // Linalg often drops the axes that it has just kept, and adds them again.
  if (auto squeezed = source.getDefiningOp<SqueezeOp>();
      squeezed && squeezed.getAxes() == axes &&
      llvm::all_of(axes, [&](int64_t axis) {
        return getShape(squeezed.getSource())[axis] == 1;
      }))
    return squeezed.getSource();
  SmallVector<int64_t> shape(getShape(source));
  for (int64_t axis : axes)
    shape.insert(shape.begin() + axis, 1);
  return BroadcastOp::create(*this, withShape(source, shape), source, axes);
}

Value TensorBuilder::squeeze(Value source, ArrayRef<int64_t> axes) {
  if (axes.empty())
    return source;
  return SqueezeOp::create(
      *this, withShape(source, getShapeWithout(source, axes)), source, axes);
}

Value TensorBuilder::reshape(Value source, ArrayRef<OpFoldResult> sizes) {
  auto [shape, values] = decomposeMixedValues(sizes);
  Type type = withShape(source, shape);
  return createOrFold<ReshapeOp>(type, source, values, shape);
}

Value TensorBuilder::retype(Value source, Type type) {
  return createOrFold<RetypeOp>(type, source);
}

Value TensorBuilder::slice(Value source, ArrayRef<int64_t> axes,
                           ArrayRef<OpFoldResult> offsets,
                           ArrayRef<OpFoldResult> sizes,
                           ArrayRef<int64_t> steps) {
  if (axes.empty())
    return source;
  auto [staticOffsets, offsetValues] = decomposeMixedValues(offsets);
  auto [staticSizes, sizeValues] = decomposeMixedValues(sizes);
  return SliceOp::create(*this, withSizes(source, axes, staticSizes), source,
                         axes, offsetValues, staticOffsets, sizeValues,
                         staticSizes, steps);
}

Value TensorBuilder::stretch(Value source, ArrayRef<int64_t> axes,
                             ArrayRef<OpFoldResult> sizes) {
  source = broadcast(source, axes);
  auto [staticSizes, values] = decomposeMixedValues(
      llvm::map_to_vector(axes, [&](int64_t axis) { return sizes[axis]; }));
  return createOrFold<ExpandOp>(withSizes(source, axes, staticSizes), source,
                                axes, values, staticSizes);
}

static std::optional<Combiner> getBuiltIn(StringRef combiner) {
  return llvm::StringSwitch<std::optional<Combiner>>(combiner)
      .Cases({"arith.addf", "arith.addi"}, Combiner::Add)
      .Cases({"arith.mulf", "arith.muli"}, Combiner::Mul)
      .Cases({"arith.maximumf", "arith.maxsi"}, Combiner::Max)
      .Cases({"arith.minimumf", "arith.minsi"}, Combiner::Min)
      .Case("arith.maxui", Combiner::UMax)
      .Case("arith.minui", Combiner::UMin)
      .Case("arith.andi", Combiner::And)
      .Case("arith.ori", Combiner::Or)
      .Default(std::nullopt);
}

TypedAttr fuser::getIdentityOf(StringRef combiner, Type type) {
  if (std::optional<Combiner> kind = getBuiltIn(combiner))
    return getIdentity(*kind, type);
  if (combiner == "arith.xori")
    return IntegerAttr::get(type, 0);
  if (combiner == "arith.maxnumf" || combiner == "arith.minnumf")
    return FloatAttr::get(
        type, APFloat::getNaN(cast<FloatType>(type).getFloatSemantics()));
  return {};
}

static Value applyByName(LaneBuilder &b, StringRef name, ValueRange operands) {
  return b
      .OpBuilder::create(b.getLoc(), b.getStringAttr(name), operands,
                         operands[0].getType())
      ->getResult(0);
}

Value TensorBuilder::reduce(Value source, ArrayRef<int64_t> axes,
                            StringRef combiner) {
  Type type = withShape(source, getShapeWithout(source, axes));
  // The built-in extrema reject an empty axis, which linalg allows.
  std::optional<Combiner> kind = getBuiltIn(combiner);
  bool mayBeEmpty = llvm::any_of(
      axes, [&](int64_t axis) { return getShape(source)[axis] <= 0; });
  if (kind &&
      !(mayBeEmpty && *kind >= Combiner::Max && *kind <= Combiner::UMin))
    return ReduceOp::create(*this, type, CombinerAttr::get(context, *kind),
                            source, axes, ArrayAttr())
        .getResult(0);

  Type element = getElementTypeOrSelf(source);
  auto op = ReduceOp::create(*this, type, CombinerAttr(), source, axes,
                             getArrayAttr(getIdentityOf(combiner, element)));
  InsertionGuard guard(*this);
  Block *body = createBlock(&op.getCombiner(), {}, {element, element},
                            {getLoc(), getLoc()});
  YieldOp::create(*this, applyByName(*this, combiner, body->getArguments()));
  return op.getResult(0);
}

Value TensorBuilder::combine(StringRef combiner, Value lhs, Value rhs) {
  return createMap(*this, getLoc(), {lhs, rhs},
                   [&](LaneBuilder &b, ValueRange elements) {
                     return SmallVector<Value>{
                         applyByName(b, combiner, elements)};
                   })
      .getResult(0);
}
