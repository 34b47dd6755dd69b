//===- TensorBuilder.cpp - Creates fuser ops from symbolic sizes ----------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "TensorBuilder.h"

#include "fuser/Builders/Table.h"
#include "fuser/Dialect/FuserIndexOps.h"
#include "fuser/Dialect/FuserOrderOps.h"

#include "mlir/IR/Matchers.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/SetVector.h"

using namespace mlir;
using namespace mlir::fuser;
using namespace mlir::fuser::importer;

//===----------------------------------------------------------------------===//
// Sources and views
//===----------------------------------------------------------------------===//

RankedTensorType TensorBuilder::getType(ArrayRef<Expr> shape, Type element) {
  return RankedTensorType::get(
      llvm::map_to_vector(shape,
                          [&](Expr size) {
                            int64_t known =
                                update(size).getConstant().value_or(-1);
                            return known < 0 ? ShapedType::kDynamic : known;
                          }),
      element);
}

static Shape dropAxes(ArrayRef<Expr> shape, ArrayRef<int64_t> axes) {
  Shape kept;
  for (auto [axis, size] : llvm::enumerate(shape))
    if (!llvm::is_contained(axes, axis))
      kept.push_back(size);
  return kept;
}

RankedTensorType TensorBuilder::getReducedType(Value source,
                                               ArrayRef<int64_t> axes) {
  return getType(dropAxes(getShape(source), axes),
                 getElementTypeOrSelf(source));
}

std::pair<Values, SmallVector<int64_t>>
TensorBuilder::toMixed(ArrayRef<Expr> list) {
  Values values;
  SmallVector<int64_t> literals;
  for (Expr size : list) {
    literals.push_back(
        update(size).getConstant().value_or(ShapedType::kDynamic));
    if (ShapedType::isDynamic(literals.back()))
      values.push_back(materialize(size));
  }
  return {values, literals};
}

template <typename Op, typename... Arguments>
Value TensorBuilder::createView(ArrayRef<Expr> shape, Value source,
                                Arguments... arguments) {
  if (auto uniform = source.getDefiningOp<FullOp>())
    return full(uniform.getValue(), shape);
  return Op::create(*this, getType(shape, getElementTypeOrSelf(source)), source,
                    arguments...);
}

Value TensorBuilder::full(Value element, ArrayRef<Expr> shape) {
  if (element.getType().isIndex())
    element = castScalar(*this, element, getI64Type());
  auto [values, literals] = toMixed(shape);
  return FullOp::create(*this, getType(shape, element.getType()), element,
                        values, literals);
}

Value TensorBuilder::iota(Type element, int64_t axis, ArrayRef<Expr> shape) {
  auto [values, literals] = toMixed(shape);
  return IotaOp::create(*this, getType(shape, element), values, literals, axis);
}

Value TensorBuilder::permute(Value source, ArrayRef<int64_t> order) {
  if (llvm::is_sorted(order))
    return source;
  Shape from = getShape(source);
  return createView<PermuteOp>(
      llvm::map_to_vector(order, [&](int64_t axis) { return from[axis]; }),
      source, order);
}

Value TensorBuilder::broadcast(Value source, ArrayRef<int64_t> axes) {
  if (axes.empty())
    return source;
  Shape shape = getShape(source);
  for (int64_t axis : axes)
    shape.insert(shape.begin() + axis, number(1));
  if (auto squeezed = source.getDefiningOp<SqueezeOp>();
      squeezed && squeezed.getAxes() == axes &&
      squeezed.getSource().getType() ==
          getType(shape, getElementTypeOrSelf(source)))
    return squeezed.getSource();
  return createView<BroadcastOp>(shape, source, axes);
}

Value TensorBuilder::stretch(Value source, ArrayRef<int64_t> axes,
                             ArrayRef<Expr> shape) {
  source = broadcast(source, axes);
  auto longer = llvm::filter_to_vector(
      axes, [&](int64_t axis) { return !shape[axis].is(1); });
  if (longer.empty())
    return source;
  auto [values, literals] = toMixed(
      llvm::map_to_vector(longer, [&](int64_t axis) { return shape[axis]; }));
  return createView<ExpandOp>(shape, source, longer, values, literals);
}

Value TensorBuilder::squeeze(Value source, ArrayRef<int64_t> axes) {
  if (axes.empty())
    return source;
  if (auto added = source.getDefiningOp<BroadcastOp>();
      added && added.getAxes() == axes)
    return added.getSource();
  return createView<SqueezeOp>(dropAxes(getShape(source), axes), source, axes);
}

static SmallVector<int64_t> findUnitAxes(ArrayRef<Expr> shape) {
  return llvm::filter_to_vector(
      llvm::seq<int64_t>(shape.size()),
      [&](int64_t axis) { return shape[axis].is(1); });
}

Value TensorBuilder::reshape(Value source, ArrayRef<Expr> shape) {
  Shape from = getShape(source);
  auto areEqual = [&](ArrayRef<Expr> lhs, ArrayRef<Expr> rhs) {
    return llvm::equal(lhs, rhs, [&](Expr x, Expr y) { return isEqual(x, y); });
  };
  if (areEqual(from, shape))
    return source;
  // A squeeze or a broadcast shows more than a reshape does.
  SmallVector<int64_t> dropped = findUnitAxes(from),
                       added = findUnitAxes(shape);
  if (areEqual(dropAxes(from, dropped), dropAxes(shape, added)))
    return broadcast(squeeze(source, dropped), added);
  if (auto earlier = source.getDefiningOp<ReshapeOp>())
    return reshape(earlier.getSource(), shape);
  auto [values, literals] = toMixed(shape);
  return createView<ReshapeOp>(shape, source, values, literals);
}

Value TensorBuilder::merge(Value source, int64_t axis, int64_t count) {
  Shape shape = getShape(source);
  Expr size = multiply(ArrayRef(shape).slice(axis, count));
  shape.insert(shape.erase(shape.begin() + axis, shape.begin() + axis + count),
               size);
  return reshape(source, shape);
}

Value TensorBuilder::retype(Value source, Type type) {
  if (source.getType() == type)
    return source;
  return RetypeOp::create(*this, type, source);
}

Value TensorBuilder::slice(Value source, int64_t axis, Expr offset, Expr size,
                           int64_t step) {
  Shape shape = getShape(source);
  if (offset.is(0) && (step == 1 || size.is(1)) && isEqual(size, shape[axis]))
    return source;
  // A sort can become a top-k only if its slices follow it at once.
  if (auto after = source.getDefiningOp<MapOp>();
      after && after.getNumOperands() == 1 && after.getNumResults() == 1 &&
      after.getOperand(0).getDefiningOp<SortOp>())
    return map(slice(after.getOperand(0), axis, offset, size, step),
               [&](LaneBuilder &b, ValueRange x) {
                 return b.inlineBody(after.getBody().front(), x)[0];
               });
  shape[axis] = size;
  auto [offsets, literalOffsets] = toMixed(offset);
  auto [counts, literalCounts] = toMixed(size);
  return createView<SliceOp>(shape, source, ArrayRef(axis), offsets,
                             literalOffsets, counts, literalCounts,
                             ArrayRef(step));
}

Value TensorBuilder::flip(Value source, int64_t axis) {
  Expr size = getShape(source)[axis];
  return slice(source, axis, size - 1, size, -1);
}

Value TensorBuilder::unfold(Value source, int64_t axis, int64_t size,
                            int64_t step) {
  Shape shape = getShape(source);
  shape[axis] = divide(shape[axis] - size + step, number(step)).first;
  shape.push_back(number(size));
  return createView<UnfoldOp>(shape, source, axis, size, step);
}

Value TensorBuilder::pad(Value source, int64_t axis, Expr low, Expr high,
                         Value element) {
  if (update(low).is(0) && update(high).is(0))
    return source;
  Shape shape = getShape(source);
  shape[axis] = low + shape[axis] + high;
  auto [lows, literalLows] = toMixed(low);
  auto [highs, literalHighs] = toMixed(high);
  return PadOp::create(*this, getType(shape, element.getType()), source,
                       element, ArrayRef(axis), lows, literalLows, highs,
                       literalHighs);
}

Value TensorBuilder::spaceOut(Value source, int64_t axis, int64_t step,
                              Value element) {
  if (step == 1)
    return source;
  return merge(pad(broadcast(source, axis + 1), axis + 1, number(0),
                   number(step - 1), element),
               axis, 2);
}

Value TensorBuilder::cat(ValueRange pieces, int64_t axis) {
  if (pieces.size() == 1)
    return pieces[0];
  Shape shape = getShape(pieces[0]);
  shape[axis] = number(0);
  for (Value piece : pieces)
    shape[axis] = shape[axis] + getShape(piece)[axis];
  return CatOp::create(*this, getType(shape, getElementTypeOrSelf(pieces[0])),
                       pieces, axis);
}

Value TensorBuilder::insert(Value part, Value whole, ArrayRef<Expr> offsets,
                            ArrayRef<int64_t> steps) {
  Shape extents = getShape(whole), counts = getShape(part);
  for (auto [offset, count, step, extent] :
       llvm::zip_equal(offsets, counts, steps, extents)) {
    check(number(0), Relation::AtMost, offset,
          "a slice is written at the offset {1}");
    check(offset + (count - 1) * step + 1, Relation::AtMost, extent,
          "a written slice needs {0} elements, but there are {1}");
  }
  auto surround = [&](Value tensor, Value element) {
    for (int64_t axis : llvm::seq<int64_t>(extents.size())) {
      if (!counts[axis].is(1))
        tensor = spaceOut(tensor, axis, steps[axis], element);
      Expr size = getShape(tensor)[axis];
      if (!offsets[axis].is(0) || !isEqual(size, extents[axis]))
        tensor = pad(tensor, axis, offsets[axis],
                     extents[axis] - offsets[axis] - size, element);
    }
    return tensor;
  };
  if (auto uniform = whole.getDefiningOp<FullOp>())
    return surround(part, uniform.getValue());
  Value placed = surround(part, constant(part.getType(), 0));
  if (placed == part)
    return part;
  Value isInside =
      surround(full(integer(getI1Type(), 1), counts), integer(getI1Type(), 0));
  return map({isInside, placed, whole}, [](LaneBuilder &b, ValueRange x) {
    return b.select(x[0], x[1], x[2]);
  });
}

//===----------------------------------------------------------------------===//
// Computations
//===----------------------------------------------------------------------===//

MapOp TensorBuilder::mapAll(
    ValueRange inputs,
    function_ref<Values(LaneBuilder &, ValueRange)> buildBody) {
  SetVector<Value> operands;
  for (Value input : inputs)
    if (isTensor(input) || !matchPattern(input, m_Constant()))
      operands.insert(input);
  MapOp op = createMap(
      *this, getLoc(), operands.getArrayRef(),
      [&](LaneBuilder &b, ValueRange elements) {
        return buildBody(
            b, llvm::map_to_vector(inputs, [&](Value input) {
              const Value *found = llvm::find(operands, input);
              return found == operands.end()
                         ? b.clone(*input.getDefiningOp())->getResult(0)
                         : elements[found - operands.begin()];
            }));
      });
  sizes.visit(op);
  return op;
}

Value TensorBuilder::map(
    ValueRange inputs,
    function_ref<Value(LaneBuilder &, ValueRange)> buildBody) {
  return mapAll(inputs, [&](LaneBuilder &b,
                            ValueRange x) { return Values{buildBody(b, x)}; })
      .getResult(0);
}

Value TensorBuilder::castTo(Value tensor, Type element) {
  if (getElementTypeOrSelf(tensor) == element)
    return tensor;
  return map(tensor, [&](LaneBuilder &b, ValueRange x) {
    return castScalar(b, x[0], element);
  });
}

Value TensorBuilder::gather(Value source, Value indices, int64_t axis) {
  return GatherOp::create(
      *this, getType(getShape(indices), getElementTypeOrSelf(source)), source,
      indices, axis);
}

Value TensorBuilder::reduceRange(Combiner kind, Value source, Value begin,
                                 Value end, int64_t axis) {
  check(getShape(source)[axis], Relation::AtMost, number(INT32_MAX),
        "ranges of {0} elements are combined; the limit is {1}");
  return ReduceRangeOp::create(
      *this, getType(getShape(begin), getElementTypeOrSelf(source)), kind,
      source, begin, end, axis);
}

Value TensorBuilder::scan(Combiner kind, Value source, int64_t axis) {
  Type element = getElementTypeOrSelf(source);
  source = castTo(source, getWideType(element));
  return castTo(
      ScanOp::create(*this, source.getType(), kind, source, axis).getResult(0),
      element);
}

Value TensorBuilder::reduce(Value source, ArrayRef<int64_t> axes,
                            StringRef combiner) {
  TypedAttr identity = getIdentityOf(combiner, getElementTypeOrSelf(source));
  std::optional<Combiner> kind = getBuiltIn(combiner);
  if (!kind) {
    auto op =
        ReduceOp::create(*this, getReducedType(source, axes), CombinerAttr(),
                         source, axes, getArrayAttr(identity));
    InsertionGuard guard(*this);
    Block *body = createBlock(&op.getCombiner(), {},
                              {identity.getType(), identity.getType()},
                              {getLoc(), getLoc()});
    YieldOp::create(*this, applyByName(*this, combiner, body->getArguments()));
    return op.getResult(0);
  }
  // Without an identity the extrema reject an empty axis, which linalg allows.
  bool isExtremum = *kind >= Combiner::Max && *kind <= Combiner::UMin;
  return ReduceOp::create(*this, getReducedType(source, axes),
                          CombinerAttr::get(context, *kind), source, axes,
                          isExtremum ? getArrayAttr(identity) : ArrayAttr())
      .getResult(0);
}

Value TensorBuilder::softmax(Value source, int64_t axis) {
  build::FusionBuilder builder(getLoc(), *this);
  return castTo(build::apply("softmax", builder.wrap(source), axis).getValue(),
                getElementTypeOrSelf(source));
}
