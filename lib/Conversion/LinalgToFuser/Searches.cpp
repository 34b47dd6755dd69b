//===- Searches.cpp - Finds an argmax in the step of a reduction ----------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Domain.h"

#include "fuser/Builders/Ops.h"

using namespace mlir;
using namespace mlir::fuser;
using namespace mlir::fuser::importer;
using arith::CmpFPredicate;
using arith::CmpIPredicate;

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

Values importer::findSearch(Domain &domain, Value best, Value place,
                            Value newBest, Value newPlace, LoopSet reduced) {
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
  build::FusionBuilder builder(b.getLoc(), b);
  build::Tensors found = build::findExtreme(
      builder.wrap(terms, getDataType(wide, beats.isUnsigned)),
      {getAxes(reduced, loops)[0]}, beats.isGreater, /*needsElements=*/false);
  Value value = extractOver(domain, found[0].getValue(), loops & ~reduced);
  Value position =
      castScalar(s, extractOver(domain, found[1].getValue(), loops & ~reduced),
                 place.getType());
  // Where no term beats the first state, the first position stays.
  if (!startsAtZero || !isAtMost(b.number(1), domain.extents[loop]))
    position =
        s.select(isa<FloatType>(wide)
                     ? s.compare(CmpFPredicate::OEQ, value, s.constant(worst))
                     : s.compare(CmpIPredicate::eq, value, s.constant(worst)),
                 place, position);
  return {castScalar(s, value, best.getType()), position};
}
