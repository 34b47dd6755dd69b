// Proves inequalities between symbolic integers.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "fuser/Support/Expr.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/MathExtras.h"

#include <numeric>

using namespace mlir;
using namespace mlir::fuser;

//===----------------------------------------------------------------------===//
// Interval arithmetic
//===----------------------------------------------------------------------===//

static bool isInfinite(int64_t value) {
  return value == INT64_MIN || value == INT64_MAX;
}

/// Adds two ends of intervals. If either is infinite or the sum overflows, it
/// returns `infinity`, which only widens the interval.
static int64_t addEnds(int64_t lhs, int64_t rhs, int64_t infinity) {
  int64_t sum = 0;
  bool unknown =
      isInfinite(lhs) || isInfinite(rhs) || llvm::AddOverflow(lhs, rhs, sum);
  return unknown ? infinity : sum;
}

static int64_t multiplyEnds(int64_t lhs, int64_t rhs) {
  int64_t product = 0;
  if (lhs == 0 || rhs == 0)
    return 0;
  if (isInfinite(lhs) || isInfinite(rhs) ||
      llvm::MulOverflow(lhs, rhs, product))
    return (lhs < 0) != (rhs < 0) ? INT64_MIN : INT64_MAX;
  return product;
}

static Interval add(Interval lhs, Interval rhs) {
  return {addEnds(lhs.min, rhs.min, INT64_MIN),
          addEnds(lhs.max, rhs.max, INT64_MAX)};
}

static Interval multiply(Interval lhs, Interval rhs) {
  auto [min, max] = std::minmax(
      {multiplyEnds(lhs.min, rhs.min), multiplyEnds(lhs.min, rhs.max),
       multiplyEnds(lhs.max, rhs.min), multiplyEnds(lhs.max, rhs.max)});
  return {min, max};
}

static Interval below(Expr extent) {
  return {0,
          std::max<int64_t>(addEnds(extent.getRange().max, -1, INT64_MAX), 0)};
}

static Interval getRange(const Atom &atom) {
  switch (atom.kind) {
  case Atom::Symbol:
  case Atom::Element:
    return {};
  case Atom::Variable:
    return atom.rhs ? below(atom.rhs) : Interval();
  case Atom::Bounded:
  case Atom::Clamped:
    return below(atom.rhs);
  case Atom::Remainder:
    return atom.rhs.getRange().min > 0 ? below(atom.rhs) : Interval::atLeast(0);
  case Atom::Sum:
    return atom.lhs.getRange();
  case Atom::Quotient:
    break;
  }
  Interval dividend = atom.lhs.getRange();
  Interval divisor = atom.rhs.getRange();
  if (dividend.min < 0 || divisor.min <= 0)
    return Interval::atLeast(0);
  return {isInfinite(divisor.max) ? 0 : dividend.min / divisor.max,
          isInfinite(dividend.max) ? INT64_MAX : dividend.max / divisor.min};
}

Interval Expr::getRange() const {
  ExprContext &context = getContext();
  if (storage->rangeEpoch == context.epoch)
    return storage->range;

  ArrayRef<Term> terms = getTerms();
  int64_t constant = getConstantTerm();
  Interval range{constant, constant};
  if (const Atom *atom = getAtom()) {
    range = ::getRange(*atom);
  } else if (getConstant()) {
    // The range is the constant.
  } else if (constant != 0) {
    range = add(range, context.getSum(terms.drop_back()).getRange());
  } else if (terms.size() > 1) {
    for (const Term &term : terms)
      range = add(range, context.getSum(term).getRange());
  } else if (int64_t scale = terms[0].coefficient; scale != 1) {
    range = multiply({scale, scale},
                     context.getSum(Term{1, terms[0].factors}).getRange());
  } else {
    range = {1, 1};
    for (const Atom *factor : terms[0].factors)
      range = multiply(range, factor->self.getRange());
  }
  storage->rangeEpoch = context.epoch;
  return storage->range = range.intersect(context.assumedRanges.lookup(*this));
}

//===----------------------------------------------------------------------===//
// Facts
//===----------------------------------------------------------------------===//

void ExprContext::assumeRange(Expr expr, Interval range) {
  if (expr.getConstant())
    return;
  // The fact is stored for the expression without its constant and its
  // coefficient, so that it also serves other expressions with that part.
  int64_t constant = expr.getConstantTerm();
  expr = expr - constant;
  range = add(range, multiply({constant, constant}, {-1, -1}));
  if (expr.getTerms().size() == 1) {
    Term term = expr.getTerms()[0];
    int64_t scale = std::abs(std::max(term.coefficient, -INT64_MAX));
    if (term.coefficient < 0)
      range = multiply(range, {-1, -1});
    if (!isInfinite(range.min))
      range.min = llvm::divideCeilSigned(range.min, scale);
    if (!isInfinite(range.max))
      range.max = llvm::divideFloorSigned(range.max, scale);
    expr = getSum(Term{1, term.factors});
  }
  Interval &assumed = assumedRanges[expr];
  Interval narrowed = assumed.intersect(range);
  if (narrowed.isEmpty() ||
      (narrowed.min == assumed.min && narrowed.max == assumed.max))
    return;
  assumed = narrowed;
  ++epoch;

  // The range of a wrapped sum is that of the sum itself, and the range of a
  // quotient limits its dividend.
  const Atom *atom = expr.getAtom();
  if (atom && atom->kind == Atom::Sum)
    assumeRange(atom->lhs, narrowed);
  if (atom && atom->kind == Atom::Quotient && atom->lhs.getRange().min >= 0)
    if (int64_t divisor = atom->rhs.getConstant().value_or(0); divisor > 0)
      assumeRange(atom->lhs, add(multiply(narrowed, {divisor, divisor}),
                                 {0, divisor - 1}));
}

void ExprContext::assumeMultiple(Expr monomial, int64_t factor) {
  if (monomial.getTerms().size() != 1 || monomial.getConstant())
    return;
  Term term = monomial.getTerms()[0];
  int64_t &assumed =
      assumedFactors.try_emplace(term.factors.data(), 1).first->second;
  assumed = std::lcm(assumed, factor / std::gcd(factor, term.coefficient));
}

//===----------------------------------------------------------------------===//
// Symbolic bounds
//===----------------------------------------------------------------------===//

static Expr getLowerBound(Expr expr);

/// Returns an invariant value that the atom stays below, or null.
static Expr getExtent(const Atom &atom) {
  if (atom.kind == Atom::Variable || atom.kind == Atom::Bounded ||
      atom.kind == Atom::Clamped)
    return atom.rhs;
  if (atom.kind != Atom::Quotient && atom.kind != Atom::Remainder)
    return {};
  if (atom.rhs.getRange().min <= 0)
    return {};
  if (atom.kind == Atom::Remainder)
    return atom.rhs;
  Expr negatedMax = getLowerBound(atom.lhs * -1);
  if (!negatedMax || atom.lhs.getRange().min < 0)
    return {};
  return divideExactly(negatedMax * -1 + 1, atom.rhs);
}

/// Returns an invariant value that `expr` never falls below, or null.
static Expr getLowerBound(Expr expr) {
  ExprContext &context = expr.getContext();
  SmallVector<Term, 8> bound;
  for (const Term &term : expr.getTerms()) {
    Expr least = context.getSum(term);
    if (least.isInvariant()) {
      bound.push_back(term);
      continue;
    }
    least = context.getConstant(std::min<int64_t>(term.coefficient, 0));
    for (const Atom *atom : term.factors) {
      Interval range = atom->self.getRange();
      if (range.min < 0)
        return {};
      if (atom->self.isInvariant() || least.is(0))
        least = least * atom->self;
      else if (Expr extent = getExtent(*atom))
        least = least * (extent - 1);
      else if (!isInfinite(range.max))
        least = least * range.max;
      else
        return {};
    }
    llvm::append_range(bound, least.getTerms());
  }
  return context.getSum(bound);
}

bool fuser::isNonNegative(Expr expr) {
  if (expr.getRange().min >= 0)
    return true;
  Expr least = getLowerBound(expr);
  return least &&
         (least.getRange().min >= 0 || asSize(least).getRange().min >= 0);
}

bool Bound::isAlwaysTrue() const {
  return isNonNegative(index) && isAtMost(index + 1, extent);
}

bool Bound::isAlwaysFalse() const {
  return index.getRange().max < 0 || isAtMost(extent, index);
}
