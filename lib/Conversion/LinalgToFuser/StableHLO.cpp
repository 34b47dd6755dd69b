//===- StableHLO.cpp - Converts the StableHLO ops that linalg lacks -------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// `--stablehlo-legalize-to-linalg` leaves sorts, scatters and most ops with
// dynamic sizes as they are. Fuser does not link StableHLO, so they are known
// by name alone, and each conversion first verifies what it relies on.
//
//===----------------------------------------------------------------------===//

#include "Domain.h"

#include "fuser/Dialect/FuserOrderOps.h"

#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/StringSwitch.h"
#include "llvm/Support/ScopedPrinter.h"

using namespace mlir;
using namespace mlir::fuser;
using namespace mlir::fuser::importer;
using arith::CmpIPredicate;
using Axes = SmallVector<int64_t>;

static Axes getList(Operation *op, StringRef name) {
  auto list = op->getAttrOfType<DenseI64ArrayAttr>(name);
  return list ? Axes(list.asArrayRef()) : Axes();
}

/// One field of an attribute such as `#stablehlo.gather<offset_dims = [1]>`.
static Axes getField(Attribute numbers, StringRef name) {
  std::string text = numbers ? llvm::to_string(numbers) : "";
  StringRef rest = StringRef(text).split((name + " = ").str()).second;
  rest.consume_front("[");
  Axes axes;
  for (int64_t axis = 0; !rest.consumeInteger(10, axis);
       rest.consume_front(", "))
    axes.push_back(axis);
  return axes;
}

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

/// The sizes in an operand, if there are `count` of them.
static std::optional<Shape> readSizes(Importer &importer, Value tensor,
                                      int64_t count) {
  auto type = cast<ShapedType>(tensor.getType());
  if (!type.hasStaticShape() || type.getNumElements() != count ||
      !type.getElementType().isIntOrIndex())
    return std::nullopt;
  return importer.readSizes(tensor);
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
// Gathers and scatters
//===----------------------------------------------------------------------===//

namespace {
/// How the windows that a gather reads, or a scatter writes, lie in a tensor.
struct Windows {
  /// `names` are those of the next five fields in the attribute.
  Windows(Attribute numbers, std::array<StringRef, 5> names)
      : windowAxes(getField(numbers, names[0])),
        collapsed(getField(numbers, names[1])),
        batched(getField(numbers, names[2])),
        indexBatched(getField(numbers, names[3])),
        indexed(getField(numbers, names[4])) {
    for (int64_t axis : getField(numbers, "index_vector_dim"))
      vectorAxis = axis;
  }

  bool fits(Value tensor, Value indices, int64_t rank) const;
  /// The window's axis that runs along one of the tensor's, or -1.
  int64_t getWindowAxis(int64_t axis) const;
  /// The tensor's indices for a point of the windows. `limit` is given where
  /// the window starts along an axis, and says where it should.
  Values locate(Domain &domain, Value indices,
                function_ref<Value(Value start, int64_t axis)> limit) const;

  /// The axes of all windows together that lie within one of them.
  Axes windowAxes;
  /// The tensor's axes that no window has, and those that go with the indices'.
  Axes collapsed, batched, indexBatched;
  /// The tensor's axis for each component of an index.
  Axes indexed;
  int64_t vectorAxis = 0;
};
} // namespace

bool Windows::fits(Value tensor, Value indices, int64_t rank) const {
  Axes dropped = collapsed;
  llvm::append_range(dropped, batched);
  int64_t indexRank = getRank(indices);
  return getElementTypeOrSelf(indices).isIntOrIndex() &&
         areAxes(windowAxes, rank) && areAxes(dropped, getRank(tensor)) &&
         areAxes(indexed, getRank(tensor)) &&
         areAxes(indexBatched, indexRank) &&
         !llvm::is_contained(indexBatched, vectorAxis) &&
         batched.size() == indexBatched.size() && vectorAxis >= 0 &&
         vectorAxis <= indexRank &&
         int64_t(windowAxes.size() + dropped.size()) == getRank(tensor) &&
         int64_t(windowAxes.size()) + indexRank - (vectorAxis < indexRank) ==
             rank;
}

int64_t Windows::getWindowAxis(int64_t axis) const {
  auto isKept = [&](int64_t other) {
    return !llvm::is_contained(collapsed, other) &&
           !llvm::is_contained(batched, other);
  };
  return isKept(axis) ? windowAxes[llvm::count_if(llvm::seq(axis), isKept)]
                      : -1;
}

Values Windows::locate(Domain &domain, Value indices,
                       function_ref<Value(Value, int64_t)> limit) const {
  LaneBuilder &s = domain.scalars;
  Values point;
  for (auto [axis, index] : llvm::enumerate(domain.getIndices()))
    if (!llvm::is_contained(windowAxes, axis))
      point.push_back(index);
  bool hasVectors = vectorAxis < getRank(indices);
  if (hasVectors)
    point.insert(point.begin() + vectorAxis, Value());

  Values place(windowAxes.size() + collapsed.size() + batched.size(),
               s.integer(s.getIndexType(), 0));
  for (auto [axis, indexAxis] : llvm::zip_equal(batched, indexBatched))
    place[axis] = point[indexAxis];
  for (auto [component, axis] : llvm::enumerate(indexed)) {
    if (hasVectors)
      point[vectorAxis] = s.integer(s.getIndexType(), component);
    place[axis] =
        limit(s.resize(domain.extract(indices, point), s.getIndexType()), axis);
  }
  for (auto [axis, index] : llvm::enumerate(place))
    if (int64_t inner = getWindowAxis(axis); inner >= 0)
      index = s.apply<arith::AddIOp>(index, domain.getIndices()[inner]);
  return place;
}

/// A window that would stick out is moved inside.
static Results convertGather(Importer &importer, Operation *op) {
  TensorBuilder &b = importer.b;
  Windows windows(op->getAttr("dimension_numbers"),
                  {"offset_dims", "collapsed_slice_dims",
                   "operand_batching_dims", "start_indices_batching_dims",
                   "start_index_map"});
  if (!isWellFormed(op, 3, 1))
    return importer.refuse(kIsMalformed);
  Value source = importer.resolve(op->getOperand(0));
  Value indices = importer.resolve(op->getOperand(1));
  std::optional<Shape> sizes =
      readSizes(importer, op->getOperand(2), getRank(source));
  if (!sizes || !windows.fits(source, indices, getRank(op->getResult(0))))
    return importer.refuse(kIsMalformed);

  Shape shape = b.getShape(indices);
  if (windows.vectorAxis < getRank(indices))
    shape.erase(shape.begin() + windows.vectorAxis);
  for (auto [axis, size] : llvm::enumerate(*sizes))
    if (int64_t inner = windows.getWindowAxis(axis); inner >= 0)
      shape.insert(shape.begin() + std::min<int64_t>(inner, shape.size()),
                   size);
  Domain domain(importer, shape);
  LaneBuilder &s = domain.scalars;
  Values place =
      windows.locate(domain, indices, [&](Value start, int64_t axis) {
        Value last = b.materialize(b.getShape(source)[axis] - (*sizes)[axis]);
        return s.apply<arith::MinSIOp>(
            s.apply<arith::MaxSIOp>(start, s.integer(start.getType(), 0)),
            last);
      });
  return Values{domain.generate(domain.extract(source, place))};
}

/// A window that would stick out is skipped.
static Results convertScatter(Importer &importer, Operation *op) {
  TensorBuilder &b = importer.b;
  Windows windows(op->getAttr("scatter_dimension_numbers"),
                  {"update_window_dims", "inserted_window_dims",
                   "input_batching_dims", "scatter_indices_batching_dims",
                   "scatter_dims_to_operand_dims"});
  if (op->getNumResults() > 1)
    return importer.refuse("it writes several tensors at once");
  if (!isWellFormed(op, 3, 1, 1) ||
      !windows.fits(op->getOperand(0), op->getOperand(1),
                    getRank(op->getOperand(2))))
    return importer.refuse(kIsMalformed);
  Value destination = importer.resolve(op->getOperand(0));
  Value updates = importer.resolve(op->getOperand(2));
  Domain domain(importer, b.getShape(updates));
  LaneBuilder &s = domain.scalars;
  Write write;
  write.isInRange = true;
  write.indices =
      windows.locate(domain, op->getOperand(1), [&](Value start, int64_t axis) {
        int64_t inner = windows.getWindowAxis(axis);
        Expr room = b.getShape(destination)[axis] -
                    (inner < 0 ? b.number(1) : domain.extents[inner]);
        write.mask = s.both(write.mask, s.compare(CmpIPredicate::ult, start,
                                                  b.materialize(room + 1)));
        return start;
      });
  Value old = domain.extract(destination, write.indices);
  return scatterWith(domain, destination, write, op->getRegion(0).front(),
                     {old, domain.extract(updates, domain.getIndices())}, old);
}

//===----------------------------------------------------------------------===//
// Windows
//===----------------------------------------------------------------------===//

/// The gradient of pooling. Each window finds the place that it selects, and
/// then each place in a window gives one spaced-out tensor of terms.
static Results convertSelectAndScatter(Importer &importer, Operation *op) {
  TensorBuilder &b = importer.b;
  if (!isWellFormed(op, 3, 1, 2))
    return importer.refuse(kIsMalformed);
  Value source = importer.resolve(op->getOperand(0));
  Value terms = importer.resolve(op->getOperand(1));
  Axes sizes = getList(op, "window_dimensions");
  Axes steps = getList(op, "window_strides");
  if (steps.empty())
    steps.assign(sizes.size(), 1);
  auto isPositive = [](int64_t value) { return value > 0; };
  if (int64_t(sizes.size()) != getRank(source) ||
      steps.size() != sizes.size() || getRank(terms) != getRank(source) ||
      getRank(op->getOperand(2)) != 0 ||
      getElementTypeOrSelf(terms) != getElementTypeOrSelf(op->getOperand(2)) ||
      !llvm::all_of(sizes, isPositive) || !llvm::all_of(steps, isPositive))
    return importer.refuse(kIsMalformed);
  if (auto padding = op->getAttrOfType<DenseIntElementsAttr>("padding");
      padding && !llvm::all_of(padding, std::mem_fn(&APInt::isZero)))
    return importer.refuse("it pads its operand");

  Domain domain(importer, b.getShape(terms));
  LaneBuilder &s = domain.scalars;
  Value term = domain.extract(terms, domain.getIndices());
  Value old = domain.extract(op->getOperand(2), {});
  Results sum = domain.inlineBody(op->getRegion(1).front(), {old, term});
  if (failed(sum) || sum->size() != 1)
    return failure();
  std::optional<Accumulation> step =
      domain.matchAccumulation(sum->front(), old, old);
  if (!step || step->term != term ||
      getBuiltIn(step->combiner) != Combiner::Add)
    return importer.refuse("it does not add its terms");

  Shape window =
      llvm::map_to_vector(sizes, [&](int64_t size) { return b.number(size); });
  int64_t count = b.multiply(window).getConstant().value_or(0);
  Value best, chosen;
  for (int64_t place : llvm::seq(count)) {
    Values indices;
    for (auto [index, stride, offset] : llvm::zip_equal(
             domain.getIndices(), steps, delinearize(b.number(place), window)))
      indices.push_back(s.apply<arith::AddIOp>(
          s.apply<arith::MulIOp>(index, s.integer(index.getType(), stride)),
          b.materialize(offset)));
    Value next = domain.extract(source, indices);
    Value number = s.integer(b.getI32Type(), place);
    Results keeps =
        best ? domain.inlineBody(op->getRegion(0).front(), {best, next})
             : Results(Values{s.integer(b.getI1Type(), 0)});
    if (failed(keeps) || keeps->size() != 1 ||
        !keeps->front().getType().isInteger(1))
      return failure();
    chosen = best ? s.select(keeps->front(), chosen, number) : number;
    best = best ? s.select(keeps->front(), best, next) : next;
  }

  Shape shape = b.getShape(source);
  Value nothing = b.full(b.constant(term.getType(), 0), shape);
  Domain whole(importer, shape);
  Value total = whole.extract(op->getOperand(2), {});
  for (int64_t place : llvm::seq(count)) {
    Value isChosen =
        s.compare(CmpIPredicate::eq, chosen, s.integer(b.getI32Type(), place));
    Value part = b.insert(domain.generate(s.select(
                              isChosen, term, s.constant(term.getType(), 0))),
                          nothing, delinearize(b.number(place), window), steps);
    total = applyByName(whole.scalars, step->combiner,
                        {total, whole.extract(part, whole.getIndices())});
  }
  return Values{whole.generate(total)};
}

namespace {
/// For each axis, how the windows of a reduction lie.
struct Pooling {
  Shape sizes, steps, spacings, dilations, padding;
};
} // namespace

static Results reduceWindows(Importer &importer, Operation *op,
                             const Pooling &pooling, Block &reducer) {
  TensorBuilder &b = importer.b;
  Value source = importer.resolve(op->getOperand(0)), first = op->getOperand(1);
  if (getRank(first) != 0 ||
      getElementTypeOrSelf(first) != getElementTypeOrSelf(source))
    return importer.refuse(kIsMalformed);
  if (!llvm::all_of(pooling.spacings, [](Expr size) { return size.is(1); }))
    return importer.refuse("it dilates its operand");
  Value border = importer.readElement(first, {});
  int64_t rank = getRank(source);
  Nest nest;
  for (int64_t axis : llvm::seq(rank)) {
    source = b.pad(source, axis, pooling.padding[2 * axis],
                   pooling.padding[2 * axis + 1], border);
    Expr reach = (pooling.sizes[axis] - 1) * pooling.dilations[axis] + 1;
    Expr room = flatten(b.getShape(source)[axis] - reach + pooling.steps[axis]);
    nest.extents.push_back(flatten(divide(room, pooling.steps[axis]).first));
  }
  llvm::append_range(nest.extents, pooling.sizes);
  nest.reduced = (only(rank) - 1) << rank;
  nest.results.push_back(listLoops(only(rank) - 1));
  nest.reusesInputs = true;
  auto start = [&](Domain &domain, ValueRange) {
    return Values{domain.extract(first, {})};
  };
  auto step = [&](Domain &domain, ValueRange indices, ValueRange states) {
    LaneBuilder &s = domain.scalars;
    auto place = llvm::map_to_vector(llvm::seq(rank), [&](int64_t axis) {
      Value corner = s.apply<arith::MulIOp>(indices[axis],
                                            b.materialize(pooling.steps[axis]));
      return s.apply<arith::AddIOp>(
          corner,
          s.apply<arith::MulIOp>(indices[rank + axis],
                                 b.materialize(pooling.dilations[axis])));
    });
    return domain.inlineBody(reducer,
                             {states[0], domain.extract(source, place)});
  };
  nest.start = start;
  nest.step = step;
  return convertNest(importer, nest);
}

static Results convertReduceWindow(Importer &importer, Operation *op) {
  if (!isWellFormed(op, 2, 1, 1))
    return importer.refuse("it does not reduce exactly one tensor");
  TensorBuilder &b = importer.b;
  size_t rank = getRank(op->getOperand(0));
  bool fits = true;
  auto toShape = [&](Axes list, size_t count, int64_t fallback) {
    fits &= list.empty() || list.size() == count;
    list.resize(count, fallback);
    return llvm::map_to_vector(list,
                               [&](int64_t value) { return b.number(value); });
  };
  auto read = [&](StringRef name) {
    return toShape(getList(op, name), rank, 1);
  };
  Axes padding;
  if (auto widths = op->getAttrOfType<DenseIntElementsAttr>("padding"))
    for (const APInt &width : widths)
      padding.push_back(width.getSExtValue());
  Pooling pooling{read("window_dimensions"), read("window_strides"),
                  read("base_dilations"), read("window_dilations"),
                  toShape(padding, 2 * rank, 0)};
  if (!fits)
    return importer.refuse(kIsMalformed);
  return reduceWindows(importer, op, pooling, op->getRegion(0).front());
}

static Results convertDynamicReduceWindow(Importer &importer, Operation *op) {
  auto callees = op->getAttrOfType<ArrayAttr>("called_computations");
  auto name = callees && callees.size() == 1
                  ? dyn_cast<SymbolRefAttr>(callees[0])
                  : nullptr;
  auto reducer =
      name ? SymbolTable::lookupNearestSymbolFrom<func::FuncOp>(op, name)
           : nullptr;
  if (!isWellFormed(op, 7, 1) || !reducer || !reducer.getBody().hasOneBlock())
    return importer.refuse("it does not reduce exactly one tensor");
  // JAX leaves it public, where it would pass for an entry point.
  reducer.setPrivate();
  SmallVector<Shape, 5> lists;
  for (Value list : op->getOperands().drop_front(2)) {
    std::optional<Shape> sizes =
        readSizes(importer, list,
                  getRank(op->getOperand(0)) * (lists.size() < 4 ? 1 : 2));
    if (!sizes)
      return importer.refuse(kIsMalformed);
    lists.push_back(*sizes);
  }
  return reduceWindows(importer, op,
                       {lists[0], lists[1], lists[2], lists[3], lists[4]},
                       reducer.front());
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
          .Case("stablehlo.dynamic_gather", convertGather)
          .Case("stablehlo.scatter", convertScatter)
          .Case("stablehlo.select_and_scatter", convertSelectAndScatter)
          .Case("stablehlo.reduce_window", convertReduceWindow)
          .Case("stablehlo.dynamic_reduce_window", convertDynamicReduceWindow)
          .Case("stablehlo.sort", convertSortOp)
          .Cases({"chlo.top_k", "stablehlo.dynamic_top_k"}, convertTopk)
          .Default(nullptr);
  if (convert)
    return convert(importer, op);
  if (target)
    return importer.refuse("it calls '" + target.getValue() + "'");
  if (name.starts_with("chlo."))
    return importer.refuse("run --chlo-legalize-to-stablehlo first");
  return failure();
}
