//===- Nests.cpp - Finds what a loop nest computes ------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A nest with reduction loops says how one step updates its states. A kernel
// needs more: a way to join the states of two parts. So the step is matched
// with those that have one. Any other step is repeated, one after the other.
//
//===----------------------------------------------------------------------===//

#include "Domain.h"

#include "mlir/IR/Matchers.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::fuser;
using namespace mlir::fuser::importer;

/// So many steps are written out, which covers a window of 7 x 7. More stay a
/// loop on the host, with a launch for each.
static constexpr int64_t kMaxUnrolledSteps = 64;

/// A window of at most 5 x 5 is combined place by place. That is a pointwise
/// kernel, whose threads share their loads between neighbouring windows.
static constexpr int64_t kMaxUnrolledWindow = 25;

bool importer::isConstant(Domain &domain, Value scalar, TypedAttr value) {
  return getAsOpFoldResult(domain.lift(scalar).value) == OpFoldResult(value);
}

SmallVector<int64_t> importer::getAxes(LoopSet reduced, LoopSet loops) {
  return llvm::map_to_vector(listLoops(reduced), [&](int64_t loop) -> int64_t {
    return llvm::popcount(loops & (only(loop) - 1));
  });
}

Value importer::extractOver(Domain &domain, Value tensor, LoopSet loops) {
  return domain.extract(
      tensor, llvm::map_to_vector(listLoops(loops), [&](int64_t loop) {
        return domain.getIndices()[loop];
      }));
}

//===----------------------------------------------------------------------===//
// Sums and scans
//===----------------------------------------------------------------------===//

/// JAX writes a scan of `n` elements as windows of `n` over the padded tensor.
static Value findScan(Domain &domain, Accumulation sum, LoopSet reduced) {
  TensorBuilder &b = domain.b;
  std::optional<Combiner> kind = getBuiltIn(sum.combiner);
  auto extract = sum.term.getDefiningOp<tensor::ExtractOp>();
  auto pad =
      extract
          ? domain.importer.resolve(extract.getTensor()).getDefiningOp<PadOp>()
          : nullptr;
  if (!kind || !pad || pad.getAxes().size() != 1 ||
      !llvm::has_single_bit(reduced) ||
      !isConstant(domain, pad.getValue(),
                  getIdentity(*kind, sum.term.getType())))
    return {};

  int64_t axis = pad.getAxes()[0];
  Expr length = b.getShape(pad.getSource())[axis];
  Values indices = extract.getIndices();
  for (auto [other, index] : llvm::enumerate(indices)) {
    std::optional<AffineIndex> affine = domain.getAffine(index);
    bool isWindow = int64_t(other) == axis;
    if (!affine || bool(affine->loops & reduced) != isWindow)
      return {};
    if (!isWindow)
      continue;
    if (!affine->offset.is(0) || affine->loopsAndSteps.size() != 2 ||
        !llvm::all_of(affine->loopsAndSteps, [&](auto term) {
          return term.second == 1 &&
                 b.isEqual(domain.extents[term.first], length);
        }))
      return {};
    index = domain.getIndices()[listLoops(affine->loops & ~reduced)[0]];
  }

  Expr low = b.getSizes(getMixedValues(pad.getStaticLow(), pad.getLow(), b))[0];
  if (b.isEqual(low, length - 1))
    return domain.extract(b.scan(*kind, pad.getSource(), axis), indices);
  if (!low.is(0))
    return {};
  Value backwards = b.scan(*kind, b.flip(pad.getSource(), axis), axis);
  return domain.extract(b.flip(backwards, axis), indices);
}

/// Combines the slices of `terms` along `axes` in turn; null if there are many.
static Value combineSlices(TensorBuilder &b, Value terms,
                           ArrayRef<int64_t> axes, StringRef combiner) {
  Shape shape = b.getShape(terms);
  Shape window =
      llvm::map_to_vector(axes, [&](int64_t axis) { return shape[axis]; });
  int64_t count = b.multiply(window).getConstant().value_or(INT64_MAX);
  Value total;
  for (int64_t i = 0; i < count && count <= kMaxUnrolledWindow; ++i) {
    Value part = terms;
    for (auto [axis, place] :
         llvm::zip_equal(axes, delinearize(b.number(i), window)))
      part = b.slice(part, axis, place, b.number(1));
    part = b.squeeze(part, axes);
    total = !total
                ? part
                : b.map({total, part}, [&](LaneBuilder &lanes, ValueRange x) {
                    return applyByName(lanes, combiner, x);
                  });
  }
  return total;
}

/// Narrow floats are summed in f32, and a product is not rounded before that.
static Value reduce(Domain &domain, Accumulation sum, LoopSet reduced) {
  LaneBuilder &s = domain.scalars;
  Type wide = getWideType(sum.term.getType());
  Value term = castScalar(s, sum.term, wide);
  if (auto product = sum.term.getDefiningOp<arith::MulFOp>();
      product && sum.combiner == "arith.addf") {
    Value lhs = castScalar(s, product.getLhs(), wide);
    term = arith::MulFOp::create(s, lhs, castScalar(s, product.getRhs(), wide),
                                 arith::FastMathFlags::contract);
  }
  Lifted terms = domain.liftResult(term);
  LoopSet loops = terms.loops | reduced;
  Value all = domain.arrange(terms, listLoops(loops));
  SmallVector<int64_t> axes = getAxes(reduced, loops);
  bool isWindow = !(reduced & ~domain.slidingLoops);
  Value total =
      isWindow ? combineSlices(domain.b, all, axes, sum.combiner) : Value();
  return extractOver(domain,
                     total ? total : domain.b.reduce(all, axes, sum.combiner),
                     loops & ~reduced);
}

/// Joins the reduction's result and the state that it started from.
static Value finish(Domain &domain, StringRef combiner, Value start,
                    Value total) {
  LaneBuilder &s = domain.scalars;
  Value first = castScalar(s, start, total.getType());
  if (!isConstant(domain, first, getIdentityOf(combiner, total.getType())))
    total = applyByName(s, combiner, {first, total});
  return castScalar(s, total, start.getType());
}

//===----------------------------------------------------------------------===//
// Any other step
//===----------------------------------------------------------------------===//

/// Takes the steps in order. Each is a map over the other loops.
static Results repeat(Domain &whole, const Nest &nest, ValueRange starts) {
  Importer &importer = whole.importer;
  TensorBuilder &b = whole.b;
  LoopSet kept = ~nest.reduced & (only(nest.extents.size()) - 1);
  Shape shape = nest.extents;
  Shape lengths;
  for (int64_t loop : listLoops(nest.reduced))
    lengths.push_back(std::exchange(shape[loop], b.number(1)));

  auto step = [&](ValueRange states, Value count) {
    Domain domain(importer, shape);
    Values indices = domain.getIndices();
    for (int64_t loop :
         llvm::to_vector(llvm::reverse(listLoops(nest.reduced)))) {
      Value length = b.materialize(nest.extents[loop]);
      indices[loop] = domain.scalars.apply<arith::RemSIOp>(count, length);
      count = domain.scalars.apply<arith::DivSIOp>(count, length);
    }
    Values old;
    for (auto [state, start] : llvm::zip_equal(states, starts))
      old.push_back(castScalar(domain.scalars, extractOver(domain, state, kept),
                               start.getType()));
    return llvm::map_to_vector(
        *nest.step(domain, indices, old), [&](Value next) {
          return domain.arrange(domain.liftResult(next), listLoops(kept));
        });
  };

  Values states = llvm::map_to_vector(starts, [&](Value start) {
    return whole.arrange(whole.lift(start), listLoops(kept));
  });
  Expr count = b.multiply(lengths);
  if (count.getConstant().value_or(INT64_MAX) <= kMaxUnrolledSteps) {
    for (int64_t i : llvm::seq(*count.getConstant()))
      states = step(states, b.materialize(b.number(i)));
  } else {
    Values bounds =
        llvm::map_to_vector(Shape{b.number(0), count, b.number(1)},
                            [&](Expr bound) { return b.materialize(bound); });
    auto loop = scf::ForOp::create(b, bounds[0], bounds[1], bounds[2], states);
    OpBuilder::InsertionGuard guard(b);
    b.setInsertionPointToStart(loop.getBody());
    states = step(loop.getRegionIterArgs(), loop.getInductionVar());
    for (auto [state, type] : llvm::zip_equal(states, loop.getResultTypes()))
      state = b.retype(state, type);
    scf::YieldOp::create(b, states);
    states = loop.getResults();
  }
  return llvm::map_to_vector(
      states, [&](Value state) { return extractOver(whole, state, kept); });
}

//===----------------------------------------------------------------------===//
// The nest
//===----------------------------------------------------------------------===//

/// The states after all steps, as scalars that depend on no reduced loop.
static Results findLastStates(Domain &domain, const Nest &nest,
                              ValueRange starts, ValueRange steps) {
  if (llvm::is_contained(nest.extents, domain.b.number(0)))
    return Values(starts);
  LoopSet reduced = 0;
  for (int64_t loop : listLoops(nest.reduced))
    reduced |= nest.extents[loop].is(1) ? 0 : only(loop);
  if (!reduced)
    return Values(steps);

  Importer &importer = domain.importer;
  bool isLeft = nest.reusesInputs && !importer.takesAll;
  Values last(starts.size());
  bool isMatched = true;
  for (auto [state, start, step, result] :
       llvm::zip_equal(last, starts, steps, nest.results)) {
    if (!result)
      continue;
    std::optional<Accumulation> sum =
        domain.matchAccumulation(step, start, starts);
    Value total = sum ? findScan(domain, *sum, reduced) : Value();
    if (!total && isLeft)
      return importer.refuse(kIsContraction);
    isMatched &= sum.has_value();
    if (sum)
      state = finish(domain, sum->combiner, start,
                     total ? total : reduce(domain, *sum, reduced));
  }
  if (isMatched)
    return last;

  for (int best : {0, 1}) {
    if (starts.size() != 2)
      break;
    last = findSearch(domain, starts[best], starts[1 - best], steps[best],
                      steps[1 - best], reduced);
    if (!last.empty())
      return Values{last[best], last[1 - best]};
  }
  if (!importer.takesAll)
    return importer.refuse("its steps must run one after the other, and the "
                           "option 'contractions' is off");
  return repeat(domain, nest, starts);
}

Results importer::convertNest(Importer &importer, const Nest &nest) {
  if (nest.extents.size() > kMaxRank)
    return importer.refuse("it has more than " + Twine(kMaxRank) + " loops");
  // Without a step the results are the first states, which are still read.
  Shape extents = nest.extents;
  for (int64_t loop : listLoops(nest.reduced))
    extents[loop] = extents[loop].is(0) ? importer.b.number(1) : extents[loop];
  Domain domain(importer, extents);
  Values starts = nest.start(domain, domain.getIndices());
  Results states = nest.step(domain, domain.getIndices(), starts);
  if (succeeded(states) &&
      TypeRange(ValueRange(*states)) != TypeRange(ValueRange(starts)))
    return importer.refuse(kIsMalformed);
  if (succeeded(states))
    states = findLastStates(domain, nest, starts, *states);
  if (failed(states))
    return failure();
  // The terms of a reduction have been through the assertions.
  bool isAsserted = llvm::any_of(listLoops(nest.reduced), [&](int64_t loop) {
    return !nest.extents[loop].is(1);
  });
  for (auto [state, labels] : llvm::zip_equal(*states, nest.results))
    state = !labels ? Value()
                    : domain.arrange(isAsserted ? domain.lift(state)
                                                : domain.liftResult(state),
                                     *labels);
  return states;
}
