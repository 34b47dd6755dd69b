//===- Windows.cpp - Converts StableHLO's reductions and windows ----------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Producers.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/Support/ScopedPrinter.h"

using namespace mlir;
using namespace mlir::fuser;
using namespace mlir::fuser::importer;
using arith::CmpIPredicate;

Results hlo::convertReduce(Importer &importer, Operation *op) {
  unsigned count = op->getNumResults();
  Axes axes = getList(op, "dimensions");
  if (!isWellFormed(op, 2 * count, count, 1))
    return importer.refuse(kIsMalformed);
  ValueRange sources = op->getOperands().take_front(count);
  ValueRange firsts = op->getOperands().drop_front(count);
  int64_t rank = getRank(sources[0]);
  if (rank > kMaxRank || !areAxes(axes, rank) ||
      !llvm::all_equal(llvm::map_range(sources, getRank)) ||
      llvm::any_of(firsts, getRank))
    return importer.refuse(kIsMalformed);
  Nest nest;
  nest.extents = importer.b.getShape(importer.resolve(sources[0]));
  for (int64_t axis : axes)
    nest.reduced |= only(axis);
  nest.results.assign(count, listLoops((only(rank) - 1) & ~nest.reduced));
  auto start = [&](Domain &domain, ValueRange) {
    return llvm::map_to_vector(
        firsts, [&](Value first) { return domain.extract(first, {}); });
  };
  auto step = [&](Domain &domain, ValueRange indices, ValueRange states) {
    Values arguments = states;
    for (Value source : sources)
      arguments.push_back(domain.extract(source, indices));
    return domain.inlineBody(op->getRegion(0).front(), arguments);
  };
  nest.start = start;
  nest.step = step;
  return convertNest(importer, nest);
}

namespace {
/// How windows slide along each of some axes of a tensor.
struct Sliding {
  /// Reads the attributes of an op with `count` such axes.
  Sliding(TensorBuilder &b, Operation *op, size_t count, StringRef spacingsName,
          StringRef dilationsName);
  bool isValid() const;
  /// Spaces the elements out, and pads them.
  Value surround(Value tensor, ArrayRef<int64_t> axes, Value border) const;
  /// How many windows fit the surrounded tensor's `extent`.
  Expr countWindows(size_t number, Expr extent) const;
  Value locate(LaneBuilder &s, size_t number, Value window, Value place) const;

  TensorBuilder &b;
  Shape sizes, steps, spacings, dilations;
  /// The low and the high width of each axis in turn.
  Shape padding;
};
} // namespace

Sliding::Sliding(TensorBuilder &b, Operation *op, size_t count,
                 StringRef spacingsName, StringRef dilationsName)
    : b(b) {
  auto toShape = [&](Axes list, size_t size, int64_t fallback) {
    if (list.empty())
      list.resize(size, fallback);
    return llvm::map_to_vector(list,
                               [&](int64_t value) { return b.number(value); });
  };
  sizes = toShape(getList(op, "window_dimensions"), count, 1);
  steps = toShape(getList(op, "window_strides"), count, 1);
  spacings = toShape(getList(op, spacingsName), count, 1);
  dilations = toShape(getList(op, dilationsName), count, 1);
  padding = toShape(getList(op, "padding"), 2 * count, 0);
}

bool Sliding::isValid() const {
  return llvm::all_equal({sizes.size(), steps.size(), spacings.size(),
                          dilations.size(), padding.size() / 2}) &&
         llvm::all_of(llvm::concat<const Expr>(steps, spacings, dilations),
                      [](Expr step) { return step.getConstant() > 0; });
}

Value Sliding::surround(Value tensor, ArrayRef<int64_t> axes,
                        Value border) const {
  for (auto [number, axis, spacing] : llvm::enumerate(axes, spacings)) {
    int64_t step = *spacing.getConstant();
    tensor =
        b.pad(b.spaceOut(tensor, axis, step, border), axis, padding[2 * number],
              padding[2 * number + 1] - (step - 1), border);
  }
  return tensor;
}

Expr Sliding::countWindows(size_t number, Expr extent) const {
  Expr reach = (sizes[number] - 1) * dilations[number] + 1;
  Expr room = flatten(extent - reach + steps[number]);
  b.check(b.number(0), Relation::AtMost, room,
          "a window is larger than the tensor that it slides over");
  return flatten(divide(room, steps[number]).first);
}

Value Sliding::locate(LaneBuilder &s, size_t number, Value window,
                      Value place) const {
  Value corner = s.apply<arith::MulIOp>(window, b.materialize(steps[number]));
  return s.apply<arith::AddIOp>(
      corner, s.apply<arith::MulIOp>(place, b.materialize(dilations[number])));
}

static Results reduceWindows(Importer &importer, Operation *op,
                             const Sliding &sliding, Block &reducer) {
  Value source = importer.resolve(op->getOperand(0)), first = op->getOperand(1);
  int64_t rank = getRank(source);
  if (!sliding.isValid() || int64_t(sliding.sizes.size()) != rank ||
      2 * rank > kMaxRank || getRank(first) != 0 ||
      getElementTypeOrSelf(first) != getElementTypeOrSelf(source))
    return importer.refuse(kIsMalformed);
  Labels axes = listLoops(only(rank) - 1);
  source = sliding.surround(source, axes, importer.readElement(first, {}));
  Nest nest;
  for (auto [axis, extent] : llvm::enumerate(importer.b.getShape(source)))
    nest.extents.push_back(sliding.countWindows(axis, extent));
  llvm::append_range(nest.extents, sliding.sizes);
  nest.reduced = (only(rank) - 1) << rank;
  nest.results.push_back(axes);
  nest.reusesInputs = true;
  auto start = [&](Domain &domain, ValueRange) {
    return Values{domain.extract(first, {})};
  };
  auto step = [&](Domain &domain, ValueRange indices, ValueRange states) {
    Values place = llvm::map_to_vector(axes, [&](int64_t axis) {
      return sliding.locate(domain.scalars, axis, indices[axis],
                            indices[rank + axis]);
    });
    return domain.inlineBody(reducer,
                             {states[0], domain.extract(source, place)});
  };
  nest.start = start;
  nest.step = step;
  return convertNest(importer, nest);
}

Results hlo::convertReduceWindow(Importer &importer, Operation *op) {
  if (!isWellFormed(op, 2, 1, 1))
    return importer.refuse("it does not reduce exactly one tensor");
  Sliding sliding(importer.b, op, getRank(op->getOperand(0)), "base_dilations",
                  "window_dilations");
  return reduceWindows(importer, op, sliding, op->getRegion(0).front());
}

Results hlo::convertDynamicReduceWindow(Importer &importer, Operation *op) {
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
  Sliding sliding(importer.b, op, getRank(op->getOperand(0)), "", "");
  for (auto [list, tensor] : llvm::zip_equal(
           std::array{&sliding.sizes, &sliding.steps, &sliding.spacings,
                      &sliding.dilations, &sliding.padding},
           op->getOperands().drop_front(2)))
    *list = readSizes(importer, tensor, list->size()).value_or(Shape());
  return reduceWindows(importer, op, sliding, reducer.front());
}

/// The gradient of pooling. Each window finds the place that it selects, and
/// then each place in a window gives one spaced-out tensor of terms.
Results hlo::convertSelectAndScatter(Importer &importer, Operation *op) {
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
  if (llvm::any_of(getList(op, "padding"), [](int64_t width) { return width; }))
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

/// The axes of a layout such as `[b, f, 0, 1]`: first those of the two letters,
/// and then the numbered ones. Empty unless it has `rank` of them.
static Axes parseLayout(StringRef &text, StringRef letters, int64_t rank) {
  StringRef list;
  std::tie(list, text) = text.split('[').second.split(']');
  SmallVector<StringRef> names;
  list.split(names, ", ");
  Axes axes;
  for (int64_t role : llvm::seq(rank))
    axes.push_back(llvm::find(names, role < 2 ? letters.substr(role, 1).str()
                                              : std::to_string(role - 2)) -
                   names.begin());
  return rank >= 2 && int64_t(names.size()) == rank && areAxes(axes, rank)
             ? axes
             : Axes();
}

Results hlo::convertConvolution(Importer &importer, Operation *op) {
  TensorBuilder &b = importer.b;
  if (!importer.takesAll)
    return importer.refuse(kIsContraction);
  auto getCount = [&](StringRef name) {
    auto count = op->getAttrOfType<IntegerAttr>(name);
    return count ? count.getValue().getSExtValue() : 0;
  };
  Attribute numbers = op->getAttr("dimension_numbers");
  int64_t groups = getCount("feature_group_count");
  if (!isWellFormed(op, std::clamp(op->getNumOperands(), 2U, 3U), 1) ||
      !numbers || groups < 1)
    return importer.refuse(kIsMalformed);
  if (getCount("batch_group_count") != 1)
    return importer.refuse("it has groups of batches");
  Value image = importer.resolve(op->getOperand(0));
  Value filter = importer.resolve(op->getOperand(1));
  int64_t rank = getRank(image);
  std::string layouts = llvm::to_string(numbers);
  StringRef text = layouts;
  Axes imageAxes = parseLayout(text, "bf", rank);
  Axes filterAxes = parseLayout(text, "oi", getRank(filter));
  Axes resultAxes = parseLayout(text, "bf", rank);
  if (imageAxes.empty() || filterAxes.size() != imageAxes.size() ||
      resultAxes.empty() || 2 * rank > kMaxRank)
    return importer.refuse(kIsMalformed);

  // The groups become an axis of their own, in front of the features.
  image = b.permute(image, imageAxes);
  filter = b.permute(filter, filterAxes);
  for (auto [axis, isReversed] :
       llvm::enumerate(getList(op, "window_reversal")))
    if (isReversed && int64_t(axis) + 2 < rank)
      filter = b.flip(filter, axis + 2);
  auto split = [&](Value tensor, int64_t axis) {
    Shape shape = b.getShape(tensor);
    shape[axis] = divide(shape[axis], b.number(groups)).first;
    shape.insert(shape.begin() + axis, b.number(groups));
    return b.reshape(tensor, shape);
  };
  image = split(image, 1);
  filter = split(filter, 0);
  Shape filterShape = b.getShape(filter);
  Sliding sliding(b, op, rank - 2, "lhs_dilation", "rhs_dilation");
  sliding.sizes.assign(filterShape.begin() + 3, filterShape.end());
  if (op->getNumOperands() == 3)
    sliding.padding = readSizes(importer, op->getOperand(2), 2 * (rank - 2))
                          .value_or(Shape());
  if (!sliding.isValid())
    return importer.refuse(kIsMalformed);
  image =
      sliding.surround(image, llvm::to_vector(llvm::seq<int64_t>(3, rank + 1)),
                       b.constant(image.getType(), 0));

  // The loops are the batch, the group, the new feature and the windows, and
  // then the old feature and the places in a window.
  Shape imageShape = b.getShape(image);
  b.check(
      imageShape[2], Relation::Equal, filterShape[2],
      "a convolution has {0} features in a group, but its filter takes {1}");
  Nest nest;
  nest.extents = {imageShape[0], filterShape[0], filterShape[1]};
  for (int64_t number : llvm::seq(rank - 2))
    nest.extents.push_back(
        sliding.countWindows(number, imageShape[number + 3]));
  llvm::append_range(nest.extents, llvm::drop_begin(filterShape, 2));
  nest.reduced = (only(rank - 1) - 1) << (rank + 1);
  nest.results.push_back(listLoops(only(rank + 1) - 1));
  Type type = getElementTypeOrSelf(op->getResult(0));
  auto start = [&](Domain &domain, ValueRange) {
    return Values{domain.scalars.constant(type, 0)};
  };
  auto step = [&](Domain &domain, ValueRange at, ValueRange sums) -> Results {
    LaneBuilder &s = domain.scalars;
    Values inImage{at[0], at[1], at[rank + 1]}, inFilter{at[1], at[2]};
    llvm::append_range(inFilter, at.drop_front(rank + 1));
    for (int64_t number : llvm::seq(rank - 2))
      inImage.push_back(
          sliding.locate(s, number, at[number + 3], inFilter[number + 3]));
    Value pixel = castScalar(s, domain.extract(image, inImage), type);
    Value weight = castScalar(s, domain.extract(filter, inFilter), type);
    return Values{s.combine(Combiner::Add, sums[0],
                            s.combine(Combiner::Mul, pixel, weight))};
  };
  nest.start = start;
  nest.step = step;
  Results sums = convertNest(importer, nest);
  if (failed(sums))
    return failure();
  return Values{b.permute(b.merge(sums->front(), 1, 2),
                          invertPermutationVector(resultAxes))};
}
