// Divides symbolic integers, and puts the pieces together again.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "fuser/Support/Expr.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/MathExtras.h"

#include <numeric>

using namespace mlir;
using namespace mlir::fuser;

using Factors = SmallVector<const Atom *, 4>;

static bool isOlder(const Atom *lhs, const Atom *rhs) {
  return lhs->age < rhs->age;
}

/// Returns `term / divisor`, or null if the division is not exact.
static Expr divideTerm(ExprContext &context, Term term, Term divisor) {
  if (divisor.coefficient <= 0 || term.coefficient % divisor.coefficient != 0)
    return {};
  Factors factors;
  std::set_difference(term.factors.begin(), term.factors.end(),
                      divisor.factors.begin(), divisor.factors.end(),
                      std::back_inserter(factors), isOlder);
  if (factors.size() + divisor.factors.size() != term.factors.size())
    return {};
  return context.getSum(Term{term.coefficient / divisor.coefficient, factors});
}

/// Writes `dividend` as `quotient * divisor + rest`, where the quotient takes
/// each term that is visibly a multiple.
static std::pair<Expr, Expr> peelMultiples(Expr dividend, Expr divisor) {
  ExprContext &context = dividend.getContext();
  if (divisor.getTerms().size() != 1)
    return {context.getConstant(0), dividend};
  Term unit = divisor.getTerms()[0];
  SmallVector<Term, 8> terms;
  for (Term term : dividend.getTerms()) {
    if (term.factors.empty() && unit.factors.empty() && unit.coefficient > 0)
      terms.push_back(
          {llvm::divideFloorSigned(term.coefficient, unit.coefficient), {}});
    else if (Expr part = divideTerm(context, term, unit))
      llvm::append_range(terms, part.getTerms());
  }
  Expr quotient = context.getSum(terms);
  return {quotient, dividend - quotient * divisor};
}

Expr fuser::divideExactly(Expr dividend, Expr divisor) {
  auto [quotient, rest] = peelMultiples(dividend, divisor);
  return rest.is(0) && !divisor.is(0) ? quotient : Expr();
}

std::pair<Expr, Expr> fuser::cancelCommonFactor(Expr lhs, Expr rhs) {
  if (lhs.is(0) || rhs.is(0))
    return {lhs, rhs};
  int64_t coefficient = 0;
  Factors factors(rhs.getTerms()[0].factors);
  for (const Term &term :
       llvm::concat<const Term>(lhs.getTerms(), rhs.getTerms())) {
    coefficient = std::gcd(coefficient, std::max(term.coefficient, -INT64_MAX));
    Factors common;
    std::set_intersection(factors.begin(), factors.end(), term.factors.begin(),
                          term.factors.end(), std::back_inserter(common),
                          isOlder);
    factors = common;
  }
  Expr common = lhs.getContext().getSum(Term{coefficient, factors});
  Expr left = divideExactly(lhs, common);
  Expr right = divideExactly(rhs, common);
  return left && right ? std::pair(left, right) : std::pair(lhs, rhs);
}

Expr fuser::getSquareRoot(Expr square) {
  if (square.getTerms().size() != 1 || square.getTerms()[0].coefficient < 0)
    return {};
  const Term &term = square.getTerms()[0];
  Factors half;
  for (size_t next = 1; next < term.factors.size(); next += 2)
    half.push_back(term.factors[next]);
  Expr root = square.getContext().getSum(
      Term{APInt(64, term.coefficient).sqrt().getSExtValue(), half});
  return isNonNegative(root) && root * root == square ? root : Expr();
}

/// Finds a constant `g > 1` that divides `extent`, such that
/// `index = g * high + low` with `low` in [0, g). Vector lanes are such a low
/// part: they never carry into a division by `extent` or a comparison with it.
static std::optional<std::tuple<Expr, Expr, Expr>> splitLowPart(Expr index,
                                                                Expr extent) {
  if (extent.getTerms().size() != 1)
    return std::nullopt;
  int64_t whole = extent.getTerms()[0].coefficient;
  SmallVector<int64_t> candidates{whole};
  for (const Term &term : index.getTerms())
    if (!term.factors.empty() && whole > 1)
      candidates.push_back(std::gcd(whole, term.coefficient % whole));
  llvm::sort(candidates, std::greater<>());
  for (int64_t candidate : candidates) {
    if (candidate <= 1)
      break;
    Expr unit = index.getContext().getConstant(candidate);
    auto [high, low] = peelMultiples(index, unit);
    if (Bound{low, unit}.isAlwaysTrue())
      return std::tuple(unit, high, low);
  }
  return std::nullopt;
}

/// Replaces the top-level atoms that `opens` accepts by their operand.
static Expr open(Expr expr, function_ref<bool(const Atom &)> opens) {
  ExprContext &context = expr.getContext();
  SmallVector<Term, 8> terms;
  for (const Term &term : expr.getTerms()) {
    if (llvm::none_of(term.factors, [&](auto *atom) { return opens(*atom); })) {
      terms.push_back(term);
      continue;
    }
    Expr product = context.getConstant(term.coefficient);
    for (const Atom *atom : term.factors)
      product = product * (opens(*atom) ? atom->lhs : atom->self);
    llvm::append_range(terms, product.getTerms());
  }
  return context.getSum(terms);
}

/// Undoes `asSize` for the sums that are whole terms of `size`. A sum that is a
/// factor of a product stays wrapped.
static Expr ungroup(Expr size) {
  for (const Term &term : size.getTerms())
    if (term.factors.size() == 1 && term.factors[0]->kind == Atom::Sum)
      return ungroup(size - size.getContext().getSum(term) +
                     term.factors[0]->lhs * term.coefficient);
  return size;
}

/// Returns the quotient and the remainder if they can be written without a new
/// atom.
static std::optional<std::pair<Expr, Expr>> resolve(Expr dividend,
                                                    Expr divisor) {
  if (Bound{dividend, divisor}.isAlwaysTrue())
    return std::pair(dividend.getContext().getConstant(0), dividend);
  auto [quotient, rest] = peelMultiples(dividend, divisor);
  if (rest.is(0) || Bound{rest, divisor}.isAlwaysTrue())
    return std::pair(quotient, rest);
  // The dividend may be `bounded(outer * divisor + inner)`. Looking inside the
  // atom then finds the two parts of that split.
  Expr opened =
      open(rest, [](const Atom &atom) { return atom.kind == Atom::Bounded; });
  if (opened == rest)
    return std::nullopt;
  auto inner = resolve(opened, divisor);
  if (!inner)
    return std::nullopt;
  return std::pair(quotient + inner->first, inner->second);
}

/// Rewrites `clamp(x) / d` as `clamp(x / d)`. Neighbouring indices then have
/// one quotient, even where some of them are out of range. Returns null if that
/// is not possible.
static Expr divideClamped(Expr dividend, Expr divisor) {
  const Atom *atom = dividend.getAtom();
  std::optional<int64_t> unit = divisor.getConstant();
  if (!atom || atom->kind != Atom::Clamped || !unit)
    return {};
  Expr extent = divideExactly(atom->rhs, divisor);
  int64_t least = atom->lhs.getRange().min;
  if (!extent || least < INT32_MIN / 2)
    return {};
  int64_t below = std::min<int64_t>(llvm::divideFloorSigned(least, *unit), 0);
  return clamped(divide(atom->lhs - below * *unit, divisor).first + below,
                 extent);
}

std::pair<Expr, Expr> fuser::divide(Expr dividend, Expr divisor) {
  ExprContext &context = dividend.getContext();
  if (divisor.is(0))
    return {divisor, divisor};
  if (auto resolved = resolve(dividend, divisor))
    return *resolved;
  if (Expr quotient = divideClamped(dividend, divisor))
    return {quotient, context.getAtom(Atom::Remainder, dividend, divisor)};
  // A size must have the same quotient whether or not `asSize` has wrapped it.
  if (Expr terms = ungroup(dividend);
      terms != dividend && dividend.isInvariant())
    return divide(terms, divisor);

  if (auto [quotient, rest] = peelMultiples(dividend, divisor);
      !quotient.is(0) && !dividend.isInvariant() && isNonNegative(rest)) {
    auto [more, remainder] = divide(rest, divisor);
    return {quotient + more, remainder};
  }
  if (auto parts = splitLowPart(dividend, divisor)) {
    auto [unit, high, low] = *parts;
    auto [quotient, remainder] = divide(high, divideExactly(divisor, unit));
    return {quotient, remainder * unit + low};
  }
  if (auto [top, bottom] = cancelCommonFactor(dividend, divisor);
      bottom != divisor && divisor.getTerms().size() == 1) {
    auto [quotient, remainder] = divide(top, bottom);
    return {quotient, remainder * divideExactly(divisor, bottom)};
  }

  Expr quotient = context.getAtom(Atom::Quotient, dividend, divisor);
  if (Interval range = quotient.getRange(); range.min == range.max)
    return {context.getConstant(range.min), dividend - divisor * range.min};
  return {quotient, context.getAtom(Atom::Remainder, dividend, divisor)};
}

Expr fuser::ceilDiv(Expr dividend, Expr divisor) {
  if (Expr exact = divideExactly(dividend, divisor))
    return exact;
  auto [top, bottom] = cancelCommonFactor(dividend, divisor);
  return asSize(divide(top + bottom - 1, bottom).first);
}

Expr fuser::ceilDiv(Expr dividend, int64_t divisor) {
  return ceilDiv(dividend, dividend.getContext().getConstant(divisor));
}

Expr fuser::asSize(Expr size) {
  ExprContext &context = size.getContext();
  if (size.getTerms().size() <= 1)
    return size;
  if (Expr terms = ungroup(size); terms != size)
    return asSize(terms);
  int64_t factor = 0;
  for (const Term &term : size.getTerms())
    factor = std::gcd(factor, std::max(term.coefficient, -INT64_MAX));
  Expr sum = divideExactly(size, context.getConstant(factor));
  return sum ? context.getAtom(Atom::Sum, sum, {}) * factor
             : context.getAtom(Atom::Sum, size, {});
}

//===----------------------------------------------------------------------===//
// Bounds
//===----------------------------------------------------------------------===//

Expr fuser::bounded(Expr index, Expr extent) {
  if (Bound{index, extent}.isAlwaysTrue())
    return index;
  return index.getContext().getAtom(Atom::Bounded, index, extent);
}

Expr fuser::clamped(Expr index, Expr extent) {
  if (Bound{index, extent}.isAlwaysTrue())
    return index;
  if (index.getRange().max <= 0 || extent.getRange().max <= 1)
    return index * 0;
  if (isAtMost(extent - 1, index))
    return extent - 1;
  return index.getContext().getAtom(Atom::Clamped, index, extent);
}

void fuser::collectBounds(Expr index, SmallVectorImpl<Bound> &bounds) {
  if (!index.getStorage()->hasBounds)
    return;
  index.walk([&](const Atom &atom) {
    Bound bound{atom.lhs, atom.rhs};
    if (atom.kind == Atom::Bounded && !llvm::is_contained(bounds, bound))
      bounds.push_back(bound);
  });
}

SmallVector<Bound> fuser::collectBounds(ArrayRef<Expr> index) {
  SmallVector<Bound> bounds;
  for (Expr part : index)
    collectBounds(part, bounds);
  return bounds;
}

SmallVector<Bound> fuser::simplifyBounds(ArrayRef<Bound> bounds) {
  SmallVector<Bound> kept;
  for (Bound bound : bounds)
    kept.push_back({bound.index.withoutBounds(), bound.extent});
  auto rooms = llvm::map_to_vector(
      kept, [](Bound bound) { return ungroup(bound.extent - bound.index); });
  // The last of several nested bounds is usually the tightest, so it is the
  // first that is tried as a reason to drop another.
  for (size_t i = kept.size(); i-- > 0;) {
    if (isNonNegative(kept[i].index) &&
        llvm::any_of(llvm::reverse(rooms), [&](const Expr &other) {
          return &other != &rooms[i] && isAtMost(other, rooms[i]);
        })) {
      kept.erase(kept.begin() + i);
      rooms.erase(rooms.begin() + i);
    }
  }
  for (Bound &bound : kept)
    bound = bound.simplify();
  llvm::erase_if(kept, std::mem_fn(&Bound::isAlwaysTrue));
  return kept;
}

Bound Bound::simplify() const {
  Bound bound{index.withoutBounds(), extent};
  const Atom *atom = bound.index.getAtom();
  if (atom && atom->kind == Atom::Quotient && isNonNegative(atom->lhs))
    return Bound{atom->lhs, extent * atom->rhs}.simplify();
  if (auto parts = splitLowPart(bound.index, extent)) {
    auto [unit, high, low] = *parts;
    return Bound{high, divideExactly(extent, unit)}.simplify();
  }
  return bound;
}

//===----------------------------------------------------------------------===//
// Linearization
//===----------------------------------------------------------------------===//

Expr fuser::recombine(Expr expr) {
  ExprContext &context = expr.getContext();
  for (const Term &term : expr.getTerms()) {
    for (const Atom *atom : term.factors) {
      if (atom->kind != Atom::Remainder)
        continue;
      Expr scale = divideTerm(context, term, Term{1, atom});
      Expr high = scale * atom->rhs *
                  context.getAtom(Atom::Quotient, atom->lhs, atom->rhs);
      Expr rest = expr - high;
      if (rest.getTerms().size() + high.getTerms().size() ==
          expr.getTerms().size())
        return recombine(rest + scale * (atom->lhs - atom->self));
    }
  }
  return expr;
}

Expr fuser::linearize(ArrayRef<Expr> indices, ArrayRef<Expr> extents) {
  Expr position = indices.front();
  for (auto [index, extent] :
       llvm::zip_equal(indices.drop_front(), extents.drop_front())) {
    position = recombine(position * extent + index);
    // `delinearize` wraps a quotient in `bounded` if it cannot prove it to be
    // in range. That bound is dropped only if the quotient then recombines with
    // its remainder.
    Expr opened = open(position, [](const Atom &atom) {
      const Atom *inner = atom.lhs ? atom.lhs.getAtom() : nullptr;
      return atom.kind == Atom::Bounded && inner &&
             (inner->kind == Atom::Quotient || inner->kind == Atom::Remainder);
    });
    if (Expr joined = recombine(opened); joined != opened)
      position = joined;
  }
  return position;
}

SmallVector<Expr> fuser::delinearize(Expr position, ArrayRef<Expr> extents) {
  SmallVector<Expr> indices(extents.size());
  for (size_t axis = extents.size(); axis-- > 0;) {
    Expr index = position;
    if (axis > 0)
      std::tie(position, index) = divide(position, extents[axis]);
    indices[axis] = bounded(index, extents[axis]);
  }
  return indices;
}
