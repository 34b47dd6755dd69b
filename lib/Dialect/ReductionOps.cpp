// The reductions: their states, updates and combines.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "Combiners.h"
#include "ReductionSupport.h"
#include "fuser/Dialect/FuserOps.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::fuser;

//===----------------------------------------------------------------------===//
// What all reductions share
//===----------------------------------------------------------------------===//

LogicalResult fuser::verifyReducedShapes(Operation *op, ValueRange inputs,
                                         ArrayRef<int64_t> axes) {
  if (inputs.empty())
    return op->emitOpError("needs an input");
  ArrayRef<int64_t> shape = getStaticShape(inputs[0]);
  if (failed(verifyAxes(op, axes, getRank(inputs[0]))))
    return failure();
  for (auto [number, input] : llvm::enumerate(inputs))
    if (failed(verifyShape(op, "input " + Twine(number), input, shape)))
      return failure();
  for (OpResult result : op->getResults())
    if (failed(verifyShape(op, "the result", result, dropAxes(shape, axes))))
      return failure();
  return success();
}

LogicalResult fuser::verifyReduction(Operation *op, ValueRange inputs,
                                     ArrayRef<int64_t> axes) {
  if (failed(verifyReducedShapes(op, inputs, axes)))
    return failure();
  for (auto [number, input, result] :
       llvm::enumerate(inputs, op->getResults().take_front(inputs.size())))
    if (getElementTypeOrSelf(input) != getElementTypeOrSelf(result))
      return op->emitOpError("input ")
             << number << " holds " << getElementTypeOrSelf(input)
             << ", but its result holds " << getElementTypeOrSelf(result);
  return success();
}

SmallVector<IterKind> fuser::getKinds(Value input, ArrayRef<int64_t> axes) {
  SmallVector<IterKind> kinds(getRank(input), IterKind::Iteration);
  for (int64_t axis : axes)
    kinds[axis] = IterKind::Reduction;
  return kinds;
}

SmallVector<Type> fuser::getMergedTypes(ValueRange partials,
                                        ArrayRef<int64_t> axes) {
  return llvm::map_to_vector(partials, [&](Value partial) -> Type {
    return RankedTensorType::get(dropAxes(getStaticShape(partial), axes),
                                 getElementTypeOrSelf(partial));
  });
}

using Lift = function_ref<States(const Item &)>;
using Combine = function_ref<States(ValueRange, ValueRange)>;

/// Combines pairwise, which keeps rounding errors and dependence chains short.
static States combinePairwise(ArrayRef<States> states, Combine combine) {
  if (states.size() == 1)
    return states[0];
  size_t half = states.size() / 2;
  States lhs = combinePairwise(states.take_front(half), combine);
  return combine(lhs, combinePairwise(states.drop_front(half), combine));
}

/// Combines the states of the valid items. The lanes of a vector mostly share
/// their condition, which is then applied once, to their combination.
static States combineItems(LaneBuilder &b, ArrayRef<Item> items,
                           ArrayRef<TypedAttr> identity, Lift lift,
                           Combine combine) {
  SmallVector<States> runs;
  while (!items.empty()) {
    Value valid = items.front().valid;
    ArrayRef<Item> run =
        items.take_while([&](const Item &item) { return item.valid == valid; });
    items = items.drop_front(run.size());
    runs.push_back(combinePairwise(llvm::map_to_vector(run, lift), combine));
    for (auto [state, idle] : llvm::zip_equal(runs.back(), identity))
      if (valid)
        state = b.select(valid, state, b.constant(idle));
  }
  return combinePairwise(runs, combine);
}

Value fuser::multiplyLoosely(LaneBuilder &b, Value lhs, Value rhs) {
  return applyWith<arith::MulFOp>(b, arith::FastMathFlags::contract, lhs, rhs);
}

/// A quotient that needs no branch, and is exact where it can be.
static Value divideLoosely(LaneBuilder &b, Value lhs, Value rhs) {
  return applyWith<arith::DivFOp>(b, arith::FastMathFlags::arcp, lhs, rhs);
}

States fuser::combineStates(ReductionOpInterface op, LaneBuilder &b,
                            ArrayRef<Item> items, IntegerType countType) {
  SmallVector<TypedAttr> identity = op.getIdentity(countType);
  return combineItems(
      b, items, identity,
      [&](const Item &item) {
        States states(item.inputs.begin(), item.inputs.end());
        for (auto [state, idle] : llvm::zip_equal(states, identity))
          state = b.resize(state, idle.getType());
        return states;
      },
      [&](ValueRange lhs, ValueRange rhs) {
        return op.buildCombine(b, lhs, rhs);
      });
}

Value fuser::combineValues(LaneBuilder &b, ArrayRef<Item> items, Combiner kind,
                           Type type, function_ref<Value(const Item &)> lift) {
  return combineItems(
      b, items, getIdentity(kind, type),
      [&](const Item &item) { return States{lift(item)}; },
      [&](ValueRange lhs, ValueRange rhs) {
        return States{b.combine(kind, lhs[0], rhs[0])};
      })[0];
}

//===----------------------------------------------------------------------===//
// ReduceOp
//===----------------------------------------------------------------------===//

LogicalResult ReduceOp::verify() {
  if (getInputs().size() != getOutputs().size())
    return emitOpError("needs one result for each input");
  if (failed(verifyReduction(*this, getInputs(), getAxes())))
    return failure();
  return verifyCombiner(*this, getKindAttr(), !getCombiner().empty(),
                        getIdentitiesAttr(), getInputs().getTypes());
}

LogicalResult ReduceOp::verifyRegions() {
  if (getCombiner().empty())
    return success();
  return verifyCombinerBody(*this, getCombiner(), getInputs().getTypes());
}

SmallVector<IterKind> ReduceOp::getIterKinds() {
  return getKinds(getInputs()[0], getAxes());
}

void ReduceOp::addSizeChecks(SizeChecker &checker) {
  std::optional<Combiner> kind = getKind();
  if (!getNonempty() && (!kind || getIdentities() || *kind < Combiner::Max ||
                         *kind > Combiner::UMin))
    return;
  for (int64_t axis : getAxes())
    checker.check(checker.sizes.getContext().getConstant(1), Relation::AtMost,
                  checker.sizes.getShape(getInputs()[0])[axis],
                  "axis " + Twine(axis) + " of " + describe(getInputs()[0]) +
                      " is empty, and this reduction has no value there");
}

SmallVector<TypedAttr> ReduceOp::getIdentity(IntegerType /*countType*/) {
  std::optional<Combiner> kind = getKind();
  if (!kind || getIdentities())
    return llvm::to_vector(getIdentitiesAttr().getAsRange<TypedAttr>());
  return llvm::map_to_vector(getInputs(), [&](Value input) {
    return fuser::getIdentity(*kind, getElementTypeOrSelf(input));
  });
}

States ReduceOp::buildStates(LaneBuilder &builder, ArrayRef<Item> items,
                             IntegerType countType) {
  return combineStates(*this, builder, items, countType);
}

States ReduceOp::buildCombine(LaneBuilder &builder, ValueRange lhs,
                              ValueRange rhs) {
  States states(lhs);
  if (std::optional<Combiner> kind = getKind()) {
    for (auto [state, other] : llvm::zip_equal(states, rhs))
      state = builder.combine(*kind, state, other);
    return states;
  }
  llvm::append_range(states, rhs);
  return builder.inlineBody(getCombiner().front(), states);
}

Operation *ReduceOp::createMerge(OpBuilder &builder, ValueRange partials,
                                 ArrayRef<int64_t> axes) {
  auto merge = cast<ReduceOp>(builder.clone(**this));
  merge->setOperands(partials);
  merge.setAxes(axes);
  for (auto [result, type] :
       llvm::zip_equal(merge.getResults(), getMergedTypes(partials, axes)))
    result.setType(type);
  return merge;
}

//===----------------------------------------------------------------------===//
// WelfordOp
//===----------------------------------------------------------------------===//

LogicalResult WelfordOp::verify() {
  if (getInputs().size() != 1 && getInputs().size() != 3)
    return emitOpError("takes one tensor of values, or three of states");
  if (failed(verifyReduction(*this, getInputs(), getAxes())))
    return failure();
  if (getElementTypeOrSelf(getAverage()) != getElementTypeOrSelf(getM2()))
    return emitOpError("needs one element type for its first two results");
  if (getInit().empty())
    return success();
  if (getInit().size() != 3)
    return emitOpError("needs three tensors for its initial state");
  for (auto [init, result] : llvm::zip_equal(getInit(), getResults())) {
    if (getElementTypeOrSelf(init) != getElementTypeOrSelf(result))
      return emitOpError("needs an initial state of its results' types");
    if (failed(verifyShape(*this, "the initial state", init,
                           getStaticShape(result))))
      return failure();
  }
  return success();
}

SmallVector<IterKind> WelfordOp::getIterKinds() {
  return getKinds(getInputs()[0], getAxes());
}

SmallVector<int64_t> WelfordOp::getAxisMap(unsigned operand,
                                           const Sizes & /*sizes*/) {
  SmallVector<int64_t> map = detail::getIdentityMap(getInputs()[0]);
  return operand < getInputs().size() ? map : dropAxes<int64_t>(map, getAxes());
}

SmallVector<TypedAttr> WelfordOp::getIdentity(IntegerType countType) {
  auto zero = FloatAttr::get(getElementTypeOrSelf(getAverage()), 0.0);
  return {zero, zero, IntegerAttr::get(countType, 0)};
}

/// A count as a float; 1 in place of 0 if it is to divide by.
static Value toReal(LaneBuilder &b, Value count, Type real, bool divides) {
  if (divides)
    count = b.apply<arith::MaxSIOp>(count, b.integer(count.getType(), 1));
  return b.convert<arith::SIToFPOp>(count, real);
}

/// Sums the items' distances from one of them, and their squares. That costs
/// three instructions an element and one division in all. The pivot lies among
/// the values, so a large mean cancels before anything is squared.
States WelfordOp::buildStates(LaneBuilder &b, ArrayRef<Item> items,
                              IntegerType countType) {
  if (getInputs().size() > 1)
    return combineStates(*this, b, items, countType);

  Type real = getElementTypeOrSelf(getAverage());
  Value pivot = b.constant(real, 0);
  for (size_t i = items.size(); i-- > 0;)
    if (i == 0 || items[i].valid != items[i - 1].valid)
      pivot = b.select(items[i].valid, items[i].inputs[0], pivot);

  States sums = combineItems(
      b, items, getIdentity(countType),
      [&](const Item &item) {
        Value distance = b.apply<arith::SubFOp>(item.inputs[0], pivot);
        return States{distance, multiplyLoosely(b, distance, distance),
                      b.integer(countType, 1)};
      },
      [&](ValueRange lhs, ValueRange rhs) {
        States states;
        for (auto [left, right] : llvm::zip_equal(lhs, rhs))
          states.push_back(b.combine(Combiner::Add, left, right));
        return states;
      });
  Value share =
      divideLoosely(b, b.constant(real, 1), toReal(b, sums[2], real, true));
  Value offset = multiplyLoosely(b, sums[0], share);
  Value excess = b.apply<arith::MulFOp>(sums[0], offset);
  return {b.apply<arith::AddFOp>(pivot, offset),
          b.apply<arith::SubFOp>(sums[1], excess), sums[2]};
}

static arith::FastMathFlags getWeighingFlags(WelfordOp op) {
  return op->hasAttr(FuserDialect::kCoarse) ? arith::FastMathFlags::afn
                                            : arith::FastMathFlags::arcp;
}

/// The pairwise update of Chan, Golub and LeVeque.
States WelfordOp::buildCombine(LaneBuilder &b, ValueRange lhs, ValueRange rhs) {
  Type real = getElementTypeOrSelf(lhs[0]);
  Value count = b.apply<arith::AddIOp>(lhs[2], rhs[2]);
  Value weight = applyWith<arith::DivFOp>(b, getWeighingFlags(*this),
                                          toReal(b, rhs[2], real, false),
                                          toReal(b, count, real, true));
  // Joining an empty state must change nothing, however division rounds.
  Value isFirst = b.compare(arith::CmpIPredicate::eq, count, rhs[2]);
  weight = b.select(isFirst, b.constant(real, 1), weight);

  Value delta = b.apply<arith::SubFOp>(rhs[0], lhs[0]);
  Value step = multiplyLoosely(b, delta, weight);
  Value scaled = b.apply<arith::MulFOp>(step, toReal(b, lhs[2], real, false));
  Value between = multiplyLoosely(b, scaled, delta);
  Value within = b.apply<arith::AddFOp>(lhs[1], rhs[1]);
  return {b.apply<arith::AddFOp>(lhs[0], step),
          b.apply<arith::AddFOp>(within, between), count};
}

/// Finds the mean first, and then the deviations from it. The largest of the
/// threads' means is the pivot, so equal values have no variance.
States WelfordOp::buildMeeting(LaneBuilder &b, ValueRange states,
                               OverTeam overTeam) {
  auto real = cast<FloatType>(getElementTypeOrSelf(states[0]));
  auto unlessEmpty = [&](Value count, Value value, Value otherwise) {
    Value none = b.integer(count.getType(), 0);
    return b.select(b.compare(arith::CmpIPredicate::ne, count, none), value,
                    otherwise);
  };
  Value count = overTeam(Combiner::Add, states[2]);
  Value lowest = b.constant(FloatAttr::get(
      real, APFloat::getLargest(real.getFloatSemantics(), /*Negative=*/true)));
  Value zero = b.constant(real, 0);
  Value pivot = unlessEmpty(
      count, overTeam(Combiner::Max, unlessEmpty(states[2], states[0], lowest)),
      zero);

  Value own = toReal(b, states[2], real, false);
  Value weight = applyWith<arith::DivFOp>(b, getWeighingFlags(*this), own,
                                          toReal(b, count, real, true));
  Value distance = b.apply<arith::SubFOp>(states[0], pivot);
  Value mean = b.apply<arith::AddFOp>(
      pivot, overTeam(Combiner::Add, b.apply<arith::MulFOp>(distance, weight)));

  Value delta = b.apply<arith::SubFOp>(states[0], mean);
  Value between = multiplyLoosely(b, b.apply<arith::MulFOp>(delta, own), delta);
  return {mean,
          overTeam(Combiner::Add, b.apply<arith::AddFOp>(states[1], between)),
          count};
}

Operation *WelfordOp::createMerge(OpBuilder &builder, ValueRange partials,
                                  ArrayRef<int64_t> axes) {
  return WelfordOp::create(builder, getLoc(), getMergedTypes(partials, axes),
                           partials, ValueRange(), axes);
}
