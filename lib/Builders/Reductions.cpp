// The ops that combine the elements along axes.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "Builders.h"
#include "fuser/Dialect/FuserOps.h"
#include "fuser/Dialect/FuserSearchOps.h"
#include "fuser/Dialect/FuserSoftmaxOps.h"

namespace mlir::fuser::build {

Reduction::Reduction(Operand x, ArrayRef<int64_t> dims, bool keepsAxes)
    : source(x->getRank() ? x : unsqueeze(x, {0})),
      keepsAxes(keepsAxes && x->getRank()) {
  int64_t rank = source->getRank();
  axes = dims.empty() ? getAxes(0, rank) : x->builder.getAxes(dims, rank);
  llvm::sort(axes);
}

Size Reduction::getCount() const {
  Size count = 1;
  for (int64_t axis : axes)
    count = count * source->shape.at(axis);
  return count;
}

Tensor Reduction::finish(Tensor result) const {
  return keepsAxes ? unsqueeze(result, axes) : result;
}

Combiner getCombinerFor(Combiner combiner, DataType dtype) {
  if (combiner == Combiner::Add || combiner == Combiner::Mul)
    return dtype != Bool               ? combiner
           : combiner == Combiner::Add ? Combiner::Or
                                       : Combiner::And;
  if (!isUnsigned(dtype))
    return combiner;
  return combiner == Combiner::Max ? Combiner::UMax : Combiner::UMin;
}

static int64_t getRankAfter(Tensor x, const Axes &axes) {
  return x->getRank() - static_cast<int64_t>(axes.size());
}

static ArrayAttr getIdentities(const Tensors &states,
                               ArrayRef<Number> numbers) {
  OpBuilder &ir = states.front()->builder.ir;
  SmallVector<Attribute> attributes;
  for (auto [state, number] : llvm::zip_equal(states, numbers))
    attributes.push_back(number.to(state->dtype).getAttr(ir.getContext()));
  return ir.getArrayAttr(attributes);
}

Tensor reduce(Combiner combiner, Tensor x, const Axes &axes,
              std::optional<Number> identity) {
  FusionBuilder &b = x->builder;
  return b.infer<ReduceOp>(
      x->dtype, getRankAfter(x, axes),
      b.ir.getAttr<CombinerAttr>(getCombinerFor(combiner, x->dtype)),
      getValues({x}), axes,
      identity ? getIdentities({x}, *identity) : ArrayAttr(), false);
}

Tensors welford(Tensor x, const Axes &axes, const Tensors &initial) {
  return x->builder.inferAll<WelfordOp>({x->dtype, x->dtype, I64},
                                        getRankAfter(x, axes), getValues({x}),
                                        getValues(initial), axes);
}

/// Along the last axis.
static Tensors search(FusionBuilder &b, Tensor keys, Tensor weights,
                      Tensor limit, int64_t bits) {
  int64_t axis = b.getAxis(-1, keys->getRank());
  b.require(
      keys->dtype == I32 && weights->dtype == F32 && limit->dtype == F32 &&
          weights->getRank() == axis + 1 && limit->getRank() == axis &&
          bits > 0 && bits <= 32,
      "expected keys of up to 32 bits, weights, and a limit for each row");
  return b.inferAll<SearchOp>({I32, F32}, axis, keys.getValue(),
                              weights.getValue(), limit.getValue(), axis, bits);
}

/// Takes scores and values, or the three states of earlier sums.
static Tensors softmaxSum(FusionBuilder &b, Tensors inputs, int64_t dim) {
  b.require(inputs.size() == 2 || inputs.size() == 3,
            "expected 2 or 3 tensors");
  Shape shape = getCommonShape(llvm::to_vector_of<Operand>(inputs));
  Axes axes = {b.getAxis(dim, shape.getRank())};
  for (Tensor &x : inputs)
    x = stretch(x, shape);
  Tensors states = b.inferAll<SoftmaxSumOp>(
      {F32, F32, F32}, shape.getRank() - 1, getValues(inputs), axes);
  if (b.isCoarse && !b.hasFailed())
    states[0]->value.getDefiningOp()->setAttr(FuserDialect::kCoarse,
                                              b.ir.getUnitAttr());
  return states;
}

std::pair<Tensors, ArrayAttr> prepareStates(FusionBuilder &b,
                                            const Tensors &states,
                                            ArrayRef<Scalar> identities) {
  SmallVector<Number> numbers;
  for (Scalar x : identities)
    if (x->constant)
      numbers.emplace_back(*x->constant, x->dtype);
  if (states.empty() ||
      !llvm::all_equal({states.size(), identities.size(), numbers.size()}))
    return {{b.fail("expected tensors, and a constant identity for each")}, {}};
  Shape shape = getCommonShape(llvm::to_vector_of<Operand>(states));
  Tensors inputs;
  for (Tensor x : states)
    inputs.push_back(cast(stretch(x, shape), getComputeType(x->dtype)));
  return {inputs, getIdentities(inputs, numbers)};
}

void buildCombiner(const Tensors &results, const TupleCombiner &combiner) {
  FusionBuilder &b = results.front()->builder;
  if (b.hasFailed())
    return;
  Region &region = results.front()->value.getDefiningOp()->getRegion(0);
  Block &body = region.emplaceBlock();
  SmallVector<Operand> arguments;
  for (Tensor x : llvm::concat<const Tensor>(results, results))
    arguments.push_back(b.addNode(
        x->dtype,
        body.addArgument(getType(b.ir.getContext(), x->dtype), b.ir.getLoc())));
  b.buildIsolated(body, [&] {
    SmallVector<Operand> combined = combiner(arguments);
    b.require(combined.size() == results.size(),
              "the combiner must return {0} states, not {1}", results.size(),
              combined.size());
    SmallVector<Value> values;
    for (auto [x, result] : llvm::zip(combined, results)) {
      b.require(!x->isTensor && !x->real,
                "the combiner must return real scalars");
      values.push_back(cast(x, result->dtype).getValue());
    }
    if (!b.hasFailed())
      YieldOp::create(b.ir, values);
  });
  for (Operation &op : body)
    for (Value value : llvm::concat<Value>(op.getOperands(), op.getResults()))
      b.require(value.getParentRegion() == &region &&
                    !isa<TensorType>(value.getType()),
                "the combiner may use only its arguments and constants");
}

static Tensors reduceTuples(const Tensors &inputs, const Axes &axes,
                            ArrayAttr identities, const TupleCombiner &combiner,
                            bool needsElements = false) {
  Tensors results = inputs.front()->builder.inferAll<ReduceOp>(
      getDataTypes(inputs), getRankAfter(inputs.front(), axes), CombinerAttr(),
      getValues(inputs), axes, identities, needsElements);
  buildCombiner(results, combiner);
  return results;
}

/// A combiner that is a formula of real elements.
static TupleCombiner asCombiner(std::function<Elements(Elements)> formula) {
  return [=](ArrayRef<Operand> states) {
    FusionBuilder &b = states.front()->builder;
    Elements elements;
    for (Operand x : states)
      elements.emplace_back(b, x->value, x->dtype);
    return llvm::map_to_vector(formula(elements), [&](const Element &x) {
      return b.addNode(x.dtype, x.value);
    });
  };
}

static Tensors reduceWith(FusionBuilder &b, const Tensors &states,
                          ArrayRef<Scalar> identities,
                          const TupleCombiner &combiner, const Dims &dims,
                          bool keepsAxes) {
  auto [inputs, attribute] = prepareStates(b, states, identities);
  Reduction plan(inputs.front(), dims, keepsAxes);
  for (Tensor &x : inputs)
    x = Reduction(x, dims, keepsAxes).source;
  Tensors results = reduceTuples(inputs, plan.axes, attribute, combiner);
  for (Tensor &x : results)
    x = plan.finish(x);
  return results;
}

static Tensor multiplyComplex(Tensor z, const Dims &dims, bool keepsAxes) {
  Reduction plan(z->real, dims, keepsAxes);
  Tensors parts{plan.source, Reduction(z->imaginary, dims, keepsAxes).source};
  parts = reduceTuples(parts, plan.axes, getIdentities(parts, {1, 0}),
                       asCombiner([](Elements x) -> Elements {
                         Element z = Element(x[0], x[1]) * Element(x[2], x[3]);
                         return {z.re(), z.im()};
                       }));
  Tensor real = plan.finish(parts[0]);
  return makeComplex(real, plan.finish(parts[1]));
}

template <Combiner Kind>
static Tensor accumulate(Tensor x, const Dims &dims, bool keepsAxes,
                         Dtype dtype) {
  if (x->real && dtype && dtype != Bool && !isComplex(*dtype))
    return x->builder.fail("cannot put complex numbers in a tensor of {0}",
                           *dtype);
  x = cast(x, dtype.value_or(x->dtype <= I64 ? I64 : x->dtype));
  if (x->real)
    return multiplyComplex(x, dims, keepsAxes);
  Reduction plan(cast(x, getComputeType(x->dtype)), dims, keepsAxes);
  Tensor result = reduce(Kind, plan.source, plan.axes);
  return plan.finish(cast(result, dtype.value_or(result->dtype)));
}

template <Combiner Kind>
static Tensor test(Tensor x, const Dims &dims, bool keepsAxes) {
  return accumulate<Kind>(x, dims, keepsAxes, Bool);
}

template <Combiner Kind>
static Tensor extreme(Tensor x, const Dims &dims, bool keepsAxes, Dtype dtype) {
  Reduction plan(cast(x, getComputeType(x->dtype)), dims, keepsAxes);
  Tensor result = reduce(Kind, plan.source, plan.axes);
  return plan.finish(cast(result, dtype.value_or(result->dtype)));
}

static Tensor mean(Tensor x, const Dims &dims, bool keepsAxes, Dtype dtype) {
  x = cast(x, dtype.value_or(x->dtype));
  Reduction plan(cast(x, getFloatType(x->dtype)), dims, keepsAxes);
  Tensor total = reduce(Combiner::Add, plan.source, plan.axes);
  Tensor result = share(total, x->builder.scalar(plan.getCount()));
  return plan.finish(cast(result, dtype.value_or(result->dtype)));
}

static Tensors moments(Tensor x, const Dims &dims, bool keepsAxes,
                       std::optional<Operand> average,
                       std::optional<Operand> squares,
                       std::optional<Operand> count) {
  Reduction plan(cast(x, getFloatType(x->dtype)), dims, keepsAxes);
  Shape shape;
  for (int64_t axis : getAxes(0, plan.source->getRank(), plan.axes))
    shape.push_back(plan.source->shape[axis]);
  Tensors initial;
  for (std::optional<Operand> state : {average, squares, count}) {
    if (!state)
      continue;
    // A state of an earlier call has the axes that its results have.
    if (plan.keepsAxes && (*state)->getRank() == x->getRank())
      state = squeeze(*state, plan.axes);
    DataType dtype = initial.size() == 2 ? I64 : plan.source->dtype;
    initial.push_back(broadcastTo(cast(*state, dtype), shape));
  }
  x->builder.require(
      initial.size() % 3 == 0,
      "give all of `init_avg`, `init_var` and `init_N`, or none");
  Tensors results = welford(plan.source, plan.axes, initial);
  for (Tensor &result : results)
    result = plan.finish(result);
  return results;
}

static Tensors varMean(Tensor x, const Dims &dims, Scalar correction,
                       bool keepsAxes) {
  FusionBuilder &b = x->builder;
  if (correction->real)
    return {b.fail("`correction` must be real"), x};
  if (x->real) {
    Tensors re = varMean(x->real, dims, correction, keepsAxes);
    Tensors im = varMean(x->imaginary, dims, correction, keepsAxes);
    return {re[0] + im[0], makeComplex(re[1], im[1])};
  }
  Reduction plan(cast(x, getFloatType(x->dtype)), dims, keepsAxes);
  Tensors states = welford(plan.source, plan.axes);
  Scalar count = b.scalar(plan.getCount());
  Operand divisor =
      count->constant && correction->constant
          ? b.constant(
                {std::max<Real>(*count->constant - *correction->constant, 0),
                 F64})
          : mapAll({cast(count, F64), cast(correction, F64)},
                   [](ArrayRef<Element> x) { return max(x[0] - x[1], 0); });
  if (count->constant.value_or(0) == 0)
    states[0] =
        map([](Element x, Element n) { return select(n == 0, kNaN, x); },
            states[0], count);
  return {plan.finish(share(states[1], divisor)), plan.finish(states[0])};
}

Tensors findExtreme(Tensor x, const Axes &axes, bool isMax,
                    bool needsElements) {
  FusionBuilder &b = x->builder;
  Reduction plan(x, axes, /*keepsAxes=*/false);
  const Shape &shape = plan.source->shape;
  Size count = plan.getCount();
  Tensor positions = plan.axes.size() == 1
                         ? iota(b, shape, plan.axes.front())
                         : regroup(iota(b, {count}, 0), shape);
  // Narrower positions save a comparison and a choice for each element.
  if (count.isStatic() && count.value <= INT32_MAX)
    positions = cast(positions, I32);

  auto takeBetter = [&](Elements x) -> Elements {
    Element a = x[0], i = x[1], b = x[2], j = x[3];
    Element isFirst = (isMax ? a > b : a < b) | ((a == b) & (i < j));
    if (isFloat(a.dtype))
      isFirst = isFirst | (isNaN(a) & (~isNaN(b) | (i < j)));
    return {select(isFirst, a, b), select(isFirst, i, j)};
  };
  Tensors states{plan.source, positions};
  auto [low, high] = getRange(plan.source->dtype);
  ArrayAttr identities = getIdentities(
      states, {{isMax ? low : high, plan.source->dtype},
               {getRange(positions->dtype).second, positions->dtype}});
  return reduceTuples(states, plan.axes, identities, asCombiner(takeBetter),
                      needsElements);
}

template <bool IsMax>
static Tensor locate(Tensor x, std::optional<int64_t> dim, bool keepsAxes) {
  Reduction plan(cast(x, getComputeType(x->dtype)), dim ? Axes{*dim} : Axes(),
                 keepsAxes);
  Tensors states =
      findExtreme(plan.source, plan.axes, IsMax, /*needsElements=*/true);
  return plan.finish(cast(states[1], I64));
}

void addReductions(Table &table) {
  table.group = "Reductions";
  table.add("sum(arg, dims=None, keepdim=False, dtype=None)",
            accumulate<Combiner::Add>,
            "The sum. That of integers or bools is `Int` by default.",
            kEachPart);
  table.add("prod(arg, dims=None, keepdim=False, dtype=None)",
            accumulate<Combiner::Mul>,
            "The product. That of integers or bools is `Int` by default.",
            kAccept);
  table.add("max(arg, dims=None, keepdim=False, dtype=None)",
            extreme<Combiner::Max>,
            "The greatest element, or NaN if there is one. An empty axis is an "
            "error.");
  table.add(
      "min(arg, dims=None, keepdim=False, dtype=None)", extreme<Combiner::Min>,
      "The least element, or NaN if there is one. An empty axis is an error.");
  table.add("any(arg, dims=None, keepdim=False)", test<Combiner::Add>,
            "Whether some element is nonzero.", kAccept);
  table.add("all(arg, dims=None, keepdim=False)", test<Combiner::Mul>,
            "Whether every element is nonzero.", kAccept);
  table.add("mean(arg, dims=None, keepdim=False, dtype=None)", mean,
            "The average.", kEachPart);
  table.add("welford(arg, dims=None, keepdim=False, init_avg=None, "
            "init_var=None, init_N=None)",
            moments,
            "The average `avg`, the sum of squared deviations `var_sum` and "
            "the count `n`, in one pass. It goes on from the three results of "
            "an earlier call, if they are given.");
  table.add("var_mean(arg, dims=None, correction=1, keepdim=False)", varMean,
            "The variance, over `max(N - correction, 0)`, and the mean, by "
            "`welford`.",
            kAccept);
  table.add(
      "var(arg, dims=None, correction=1, keepdim=False)",
      [](Tensor x, const Dims &dims, Scalar correction, bool keepsAxes) {
        return varMean(x, dims, correction, keepsAxes).front();
      },
      "The variance of `var_mean`.", kAccept);
  table.add("argmax(arg, dim=None, keepdim=False)", locate<true>,
            "The index of the first greatest element, or of the first NaN.");
  table.add("argmin(arg, dim=None, keepdim=False)", locate<false>,
            "The index of the first least element, or of the first NaN.");
  table.add("reduce(args, identities, combiner, dims=None, keepdim=False)",
            reduceWith,
            "Reduces tuples, each with an element of every tensor. `combiner` "
            "takes the scalars of two tuples and returns those of one, using "
            "`fd.ops`. It must be associative and commutative, and "
            "`identities` must leave a tuple as it is.");
  table.group = "";
  table.add("search(keys, weights, limit, bits)", search);
  table.add("softmax_sum(args, dim)", softmaxSum);
}

} // namespace mlir::fuser::build
