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
using arith::CmpFPredicate;
using arith::CmpIPredicate;

/// So many steps are written out, which covers a window of 7 x 7. More stay a
/// loop on the host, with a launch for each.
static constexpr int64_t kMaxUnrolledSteps = 64;

static bool isConstant(Domain &domain, Value scalar, TypedAttr value) {
  return getAsOpFoldResult(domain.lift(scalar).value) == OpFoldResult(value);
}

/// The places of the loops `reduced` among `loops`.
static SmallVector<int64_t> getAxes(LoopSet reduced, LoopSet loops) {
  return llvm::map_to_vector(listLoops(reduced), [&](int64_t loop) -> int64_t {
    return llvm::popcount(loops & (only(loop) - 1));
  });
}

/// The element of a tensor whose axes are `loops`.
static Value extractOver(Domain &domain, Value tensor, LoopSet loops) {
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
  return extractOver(domain,
                     domain.b.reduce(domain.arrange(terms, listLoops(loops)),
                                     getAxes(reduced, loops), sum.combiner),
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
// Argmax
//===----------------------------------------------------------------------===//

namespace {
/// A search for the first greatest or least term.
struct Search {
  /// Whether the term, on the left, beats the best so far.
  Comparison beats;
  Value position;
  bool skipsNaNs;
  /// Whether a term that equals the first state can win.
  bool winsTies;
};
} // namespace

static std::optional<Comparison> matchAgainst(Value condition, Value best) {
  std::optional<Comparison> test = matchComparison(condition);
  if (test && test->lhs == best)
    test = test->mirror();
  return test && test->rhs == best && test->isStrict && test->isOrdered
             ? test
             : std::nullopt;
}

/// torch-mlir takes the position where a term beats the best.
static std::optional<Search> matchTaking(Value best, Value place, Value newBest,
                                         arith::SelectOp newPlace) {
  std::optional<Comparison> beats = matchAgainst(newPlace.getCondition(), best);
  Operation *step = newBest.getDefiningOp();
  if (!beats || !step || newPlace.getFalseValue() != place)
    return std::nullopt;
  Search search{*beats, newPlace.getTrueValue(), true, false};
  if (isa<arith::SelectOp>(step))
    return llvm::equal(step->getOperands(),
                       Values{newPlace.getCondition(), beats->lhs, best})
               ? std::optional(search)
               : std::nullopt;
  Combiner wanted = beats->isUnsigned
                        ? (beats->isGreater ? Combiner::UMax : Combiner::UMin)
                        : (beats->isGreater ? Combiner::Max : Combiner::Min);
  search.skipsNaNs = false;
  return getBuiltIn(step->getName().getStringRef()) == wanted &&
                 llvm::is_contained(step->getOperands(), best) &&
                 llvm::is_contained(step->getOperands(), beats->lhs)
             ? std::optional(search)
             : std::nullopt;
}

/// JAX keeps the best where it beats the term, is NaN, or ties and is earlier.
static std::optional<Search>
matchKeeping(Value best, Value place, Value newBest, arith::SelectOp newPlace) {
  auto choice = newBest.getDefiningOp<arith::SelectOp>();
  auto either = newPlace.getCondition().getDefiningOp<arith::OrIOp>();
  auto tie = either ? either.getRhs().getDefiningOp<arith::AndIOp>() : nullptr;
  if (!choice || !tie || choice.getTrueValue() != best ||
      newPlace.getTrueValue() != place ||
      either.getLhs() != choice.getCondition())
    return std::nullopt;
  Value keeps = choice.getCondition(), term = choice.getFalseValue();
  if (isa<FloatType>(best.getType())) {
    auto orIsNaN = keeps.getDefiningOp<arith::OrIOp>();
    if (!orIsNaN || matchNaNTest(orIsNaN.getRhs()) != best)
      return std::nullopt;
    keeps = orIsNaN.getLhs();
  }
  std::optional<Comparison> loses = matchAgainst(keeps, best);
  std::optional<Comparison> isLater = matchAgainst(tie.getRhs(), place);
  if (!loses || loses->lhs != term || !isLater || !isLater->isGreater ||
      isLater->lhs != newPlace.getFalseValue() ||
      matchEquality(tie.getLhs()) != std::pair(best, term))
    return std::nullopt;
  loses->isGreater = !loses->isGreater;
  return Search{*loses, isLater->lhs, false, true};
}

/// Keeps the better of two pairs of a value and a position. A NaN is best.
static Values keepBetter(LaneBuilder &b, Comparison beats, ValueRange x) {
  Value lhs = x[0], rhs = x[2];
  Value isEarlier = b.compare(CmpIPredicate::slt, x[1], x[3]);
  if (!beats.isGreater)
    std::swap(lhs, rhs);
  auto either = [&](Value p, Value q) { return b.apply<arith::OrIOp>(p, q); };
  Value keeps;
  if (isa<FloatType>(lhs.getType())) {
    Value wins = b.compare(CmpFPredicate::OGT, lhs, rhs);
    Value ties = b.compare(CmpFPredicate::OEQ, lhs, rhs);
    keeps = either(wins, b.both(ties, isEarlier));
    Value isNaN = b.compare(CmpFPredicate::UNO, x[0], x[0]);
    Value isFirst =
        either(b.compare(CmpFPredicate::ORD, x[2], x[2]), isEarlier);
    keeps = either(keeps, b.both(isNaN, isFirst));
  } else {
    Value wins = b.compare(
        beats.isUnsigned ? CmpIPredicate::ugt : CmpIPredicate::sgt, lhs, rhs);
    keeps =
        either(wins, b.both(b.compare(CmpIPredicate::eq, lhs, rhs), isEarlier));
  }
  return {b.select(keeps, x[0], x[2]), b.select(keeps, x[1], x[3])};
}

/// The best term and its position, or nothing if the states are not those.
static Values findSearch(Domain &domain, Value best, Value place, Value newBest,
                         Value newPlace, LoopSet reduced) {
  auto choice = newPlace.getDefiningOp<arith::SelectOp>();
  if (!choice || !llvm::has_single_bit(reduced) || best.getType().isIndex())
    return {};
  std::optional<Search> search = matchTaking(best, place, newBest, choice);
  if (!search)
    search = matchKeeping(best, place, newBest, choice);
  int64_t loop = listLoops(reduced)[0];
  if (!search || domain.dependsOn(search->beats.lhs, {best, place}) ||
      domain.dependsOn(search->position, {best, place}) ||
      domain.evaluate(search->position) != domain.variables[loop])
    return {};

  TensorBuilder &b = domain.b;
  LaneBuilder &s = domain.scalars;
  Comparison beats = search->beats;
  Type wide = getWideType(best.getType());
  TypedAttr worst = getIdentity(
      beats.isUnsigned ? (beats.isGreater ? Combiner::UMax : Combiner::UMin)
                       : (beats.isGreater ? Combiner::Max : Combiner::Min),
      wide);
  bool startsAtZero = domain.evaluate(place) == b.number(0);
  if (!isConstant(domain, castScalar(s, best, wide), worst) ||
      (search->winsTies && !startsAtZero))
    return {};

  Value term = castScalar(s, beats.lhs, wide);
  if (search->skipsNaNs && isa<FloatType>(wide))
    term = s.select(s.compare(CmpFPredicate::UNO, term, term),
                    s.constant(worst), term);
  Lifted lifted = domain.liftResult(term);
  LoopSet loops = lifted.loops | reduced;
  Value terms = domain.arrange(lifted, listLoops(loops));
  int64_t axis = getAxes(reduced, loops)[0];
  // Narrower positions save a comparison and a choice for each element.
  Type index = domain.extents[loop].getRange().max <= INT32_MAX ||
                       place.getType().isInteger(32)
                   ? b.getI32Type()
                   : b.getI64Type();
  // Where all terms are the worst, the first one wins, so 0 is an identity.
  ValueRange found = b.reduce({terms, b.iota(index, axis, b.getShape(terms))},
                              axis, {worst, b.getZeroAttr(index)},
                              [&](LaneBuilder &lanes, ValueRange x) {
                                return keepBetter(lanes, beats, x);
                              });
  Value value = extractOver(domain, found[0], loops & ~reduced);
  Value position = castScalar(
      s, extractOver(domain, found[1], loops & ~reduced), place.getType());
  if (!startsAtZero)
    position =
        s.select(isa<FloatType>(wide)
                     ? s.compare(CmpFPredicate::OEQ, value, s.constant(worst))
                     : s.compare(CmpIPredicate::eq, value, s.constant(worst)),
                 place, position);
  return {castScalar(s, value, best.getType()), position};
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
  LoopSet reduced = 0;
  for (int64_t loop : listLoops(nest.reduced)) {
    if (nest.extents[loop].is(0))
      return Values(starts);
    reduced |= nest.extents[loop].is(1) ? 0 : only(loop);
  }
  if (!reduced || llvm::is_contained(nest.extents, domain.b.number(0)))
    return Values(reduced ? starts : steps);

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
  Domain domain(importer, nest.extents);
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
