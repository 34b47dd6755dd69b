// The canonical form of symbolic integers: uniquing, arithmetic and printing.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "fuser/Support/Expr.h"

#include "llvm/ADT/DenseSet.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/Twine.h"
#include "llvm/Support/raw_ostream.h"

#include <numeric>

using namespace mlir;
using namespace mlir::fuser;

// Coefficients wrap, as the machine's integers do.
static int64_t wrappingAdd(int64_t lhs, int64_t rhs) {
  return static_cast<int64_t>(static_cast<uint64_t>(lhs) + rhs);
}
static int64_t wrappingMul(int64_t lhs, int64_t rhs) {
  return static_cast<int64_t>(static_cast<uint64_t>(lhs) * rhs);
}

static bool isOlder(const Atom *lhs, const Atom *rhs) {
  return lhs->age < rhs->age;
}

//===----------------------------------------------------------------------===//
// ExprContext
//===----------------------------------------------------------------------===//

template <typename T>
static ArrayRef<T> unique(DenseMap<ArrayRef<T>, char> &set, ArrayRef<T> list,
                          llvm::BumpPtrAllocator &allocator) {
  if (list.empty())
    return {};
  auto found = set.find(list);
  if (found == set.end())
    found = set.try_emplace(list.copy(allocator)).first;
  return found->first;
}

ArrayRef<Expr> ExprContext::getList(ArrayRef<Expr> list) {
  return unique(lists, list, allocator);
}

Expr ExprContext::getSum(ArrayRef<Term> unordered) {
  SmallVector<Term, 8> sorted(unordered);
  llvm::sort(sorted, [](const Term &lhs, const Term &rhs) {
    if (lhs.factors.empty() || rhs.factors.empty())
      return !lhs.factors.empty();
    return std::lexicographical_compare(lhs.factors.begin(), lhs.factors.end(),
                                        rhs.factors.begin(), rhs.factors.end(),
                                        isOlder);
  });
  SmallVector<Term, 8> terms;
  for (const Term &term : sorted) {
    if (!terms.empty() && terms.back().factors == term.factors)
      terms.back().coefficient =
          wrappingAdd(terms.back().coefficient, term.coefficient);
    else
      terms.push_back(term);
  }
  llvm::erase_if(terms, [](const Term &term) { return term.coefficient == 0; });

  SmallVector<uint64_t, 16> key{terms.size()};
  for (Term &term : terms) {
    term.factors = unique(products, term.factors, allocator);
    key.push_back(term.coefficient);
    key.push_back(reinterpret_cast<uintptr_t>(term.factors.data()));
  }
  if (Expr known = sums.lookup(key))
    return known;

  auto *storage = new (allocator)
      Expr::Storage{this, ArrayRef(terms).copy(allocator), true, false};
  for (const Term &term : terms) {
    for (const Atom *atom : term.factors) {
      storage->invariant &= atom->kind != Atom::Variable;
      storage->hasBounds |= atom->kind == Atom::Bounded;
      for (Expr operand : {atom->lhs, atom->rhs}) {
        storage->invariant &= !operand || operand.isInvariant();
        storage->hasBounds |= operand && operand.getStorage()->hasBounds;
      }
    }
  }
  return sums[ArrayRef(key).copy(allocator)] = Expr(storage);
}

Expr ExprContext::getConstant(int64_t value) { return getSum(Term{value, {}}); }

Expr ExprContext::getProduct(ArrayRef<Expr> factors) {
  return std::accumulate(factors.begin(), factors.end(), getConstant(1),
                         std::multiplies<>());
}

Expr ExprContext::createAtom(Atom atom) {
  atom.age = atomCount++;
  auto *created = new (allocator) Atom(atom);
  const Atom *factor = created;
  return created->self = getSum(Term{1, factor});
}

Expr ExprContext::createSymbol(const Twine &name, Interval range) {
  Expr symbol = createAtom(
      {Atom::Symbol, 0, {}, {}, {}, StringRef(name.str()).copy(allocator)});
  assumedRanges[symbol] = range;
  return symbol;
}

Expr ExprContext::createVariable(const Twine &name, Expr extent) {
  return createAtom({Atom::Variable,
                     0,
                     {},
                     extent,
                     {},
                     StringRef(name.str()).copy(allocator)});
}

Expr ExprContext::getAtom(Atom::Kind kind, Expr lhs, Expr rhs) {
  Expr &atom = atoms[{kind, lhs, rhs}];
  if (!atom)
    atom = createAtom({kind, 0, lhs, rhs, {}, {}});
  return atom;
}

//===----------------------------------------------------------------------===//
// Queries
//===----------------------------------------------------------------------===//

int64_t Expr::getConstantTerm() const {
  ArrayRef<Term> terms = getTerms();
  return !terms.empty() && terms.back().factors.empty()
             ? terms.back().coefficient
             : 0;
}

std::optional<int64_t> Expr::getConstant() const {
  if (getTerms().empty() || getTerms().front().factors.empty())
    return getConstantTerm();
  return std::nullopt;
}

const Atom *Expr::getAtom() const {
  ArrayRef<Term> terms = getTerms();
  bool isAtom = terms.size() == 1 && terms[0].coefficient == 1 &&
                terms[0].factors.size() == 1;
  return isAtom ? terms[0].factors[0] : nullptr;
}

int64_t Expr::getKnownFactor() const {
  int64_t factor = 0;
  for (const Term &term : getTerms()) {
    int64_t assumed =
        getContext().assumedFactors.lookup_or(term.factors.data(), 1);
    factor = std::gcd(
        factor, std::max(wrappingMul(term.coefficient, assumed), -INT64_MAX));
  }
  return factor;
}

static void walkAtoms(Expr expr, function_ref<void(const Atom &)> visit,
                      llvm::SmallDenseSet<const Atom *, 16> &seen) {
  for (const Term &term : expr.getTerms()) {
    for (const Atom *atom : term.factors) {
      if (!seen.insert(atom).second)
        continue;
      // A variable's `rhs` is only its extent. The value does not depend on it,
      // so it is not visited.
      if (atom->kind != Atom::Variable)
        for (Expr operand : {atom->lhs, atom->rhs})
          if (operand)
            walkAtoms(operand, visit, seen);
      visit(*atom);
    }
  }
}

void Expr::walk(function_ref<void(const Atom &)> visit) const {
  llvm::SmallDenseSet<const Atom *, 16> seen;
  walkAtoms(*this, visit, seen);
}

bool Expr::contains(Expr atom) const {
  bool found = false;
  walk([&](const Atom &visited) { found |= visited.self == atom; });
  return found;
}

//===----------------------------------------------------------------------===//
// Arithmetic
//===----------------------------------------------------------------------===//

/// Returns `lhs + terms * scale`. Uniquing is most of the cost of arithmetic,
/// so only the result is uniqued.
static Expr addScaled(Expr lhs, ArrayRef<Term> terms, int64_t scale) {
  if (terms.empty() || scale == 0)
    return lhs;
  SmallVector<Term, 8> sum(lhs.getTerms());
  for (const Term &term : terms)
    sum.push_back({wrappingMul(term.coefficient, scale), term.factors});
  return lhs.getContext().getSum(sum);
}

Expr fuser::operator+(Expr lhs, Expr rhs) {
  return lhs.is(0) ? rhs : addScaled(lhs, rhs.getTerms(), 1);
}

Expr fuser::operator*(Expr lhs, Expr rhs) {
  if (lhs.is(1) || rhs.is(1))
    return lhs.is(1) ? rhs : lhs;
  SmallVector<SmallVector<const Atom *, 4>, 8> products(lhs.getTerms().size() *
                                                        rhs.getTerms().size());
  SmallVector<Term, 8> terms;
  for (const Term &left : lhs.getTerms()) {
    for (const Term &right : rhs.getTerms()) {
      auto &factors = products[terms.size()];
      std::merge(left.factors.begin(), left.factors.end(),
                 right.factors.begin(), right.factors.end(),
                 std::back_inserter(factors), isOlder);
      terms.push_back(
          {wrappingMul(left.coefficient, right.coefficient), factors});
    }
  }
  return lhs.getContext().getSum(terms);
}

Expr fuser::operator-(Expr lhs, Expr rhs) {
  return addScaled(lhs, rhs.getTerms(), -1);
}
Expr fuser::operator+(Expr lhs, int64_t rhs) {
  return addScaled(lhs, Term{1, {}}, rhs);
}
Expr fuser::operator-(Expr lhs, int64_t rhs) {
  return lhs + wrappingMul(rhs, -1);
}
Expr fuser::operator*(Expr lhs, int64_t rhs) {
  return rhs == 1 ? lhs : addScaled(lhs, lhs.getTerms(), wrappingAdd(rhs, -1));
}

//===----------------------------------------------------------------------===//
// Substitution
//===----------------------------------------------------------------------===//

/// Applies `map` to each atom at the top level of the polynomial.
static Expr mapFactors(Expr expr, function_ref<Expr(const Atom &)> map) {
  ExprContext &context = expr.getContext();
  SmallVector<Term, 8> terms;
  bool changed = false;
  for (const Term &term : expr.getTerms()) {
    if (llvm::all_of(term.factors, [&](const Atom *atom) {
          return map(*atom) == atom->self;
        })) {
      terms.push_back(term);
      continue;
    }
    changed = true;
    Expr product = context.getConstant(term.coefficient);
    for (const Atom *atom : term.factors)
      product = product * map(*atom);
    llvm::append_range(terms, product.getTerms());
  }
  return changed ? recombine(context.getSum(terms)) : expr;
}

/// Applies `map` to the atom's operands, and simplifies the result.
static Expr mapOperands(const Atom &atom, function_ref<Expr(Expr)> map) {
  if (atom.kind == Atom::Symbol || atom.kind == Atom::Variable)
    return atom.self;
  Expr lhs = map(atom.lhs);
  Expr rhs = atom.rhs ? map(atom.rhs) : Expr();
  if (lhs == atom.lhs && rhs == atom.rhs)
    return atom.self;
  switch (atom.kind) {
  case Atom::Quotient:
    return divide(lhs, rhs).first;
  case Atom::Remainder:
    return divide(lhs, rhs).second;
  case Atom::Bounded:
    return bounded(lhs, rhs);
  case Atom::Clamped:
    return clamped(lhs, rhs);
  case Atom::Sum:
    return asSize(lhs);
  default:
    return lhs.getContext().getAtom(atom.kind, lhs, rhs);
  }
}

Expr Expr::replace(function_ref<Expr(const Atom &)> replacement) const {
  llvm::SmallDenseMap<const Atom *, Expr, 16> mapped;
  auto map = [&](Expr expr) {
    return mapFactors(expr, [&](const Atom &atom) { return mapped[&atom]; });
  };
  walk([&](const Atom &atom) {
    Expr replaced = replacement(atom);
    if (!replaced)
      replaced = mapOperands(atom, map);
    mapped[&atom] = replaced;
  });
  return map(*this);
}

Expr Expr::replace(Expr atom, Expr replacement) const {
  return replace([&](const Atom &visited) {
    return visited.self == atom ? replacement : Expr();
  });
}

Expr Expr::withoutBounds() const {
  if (!storage->hasBounds)
    return *this;
  if (storage->withoutBounds)
    return storage->withoutBounds;
  const Atom *atom = getAtom();
  if (!atom)
    storage->withoutBounds = mapFactors(
        *this, [](const Atom &factor) { return factor.self.withoutBounds(); });
  else if (atom->kind == Atom::Bounded)
    storage->withoutBounds = atom->lhs.withoutBounds();
  else
    storage->withoutBounds = mapOperands(
        *atom, [](Expr operand) { return operand.withoutBounds(); });
  return storage->withoutBounds;
}

//===----------------------------------------------------------------------===//
// Printing
//===----------------------------------------------------------------------===//

static void printOperand(raw_ostream &os, Expr expr) {
  if (expr.getAtom() || expr.getConstant())
    os << expr;
  else
    os << '(' << expr << ')';
}

static void printAtom(raw_ostream &os, const Atom &atom) {
  switch (atom.kind) {
  case Atom::Symbol:
  case Atom::Variable:
    os << atom.name;
    return;
  case Atom::Element:
    os << atom.rhs << '[' << atom.lhs << ']';
    return;
  case Atom::Bounded:
  case Atom::Sum:
    printOperand(os, atom.lhs);
    return;
  case Atom::Clamped:
    os << "clamp(" << atom.lhs << ", " << atom.rhs << ')';
    return;
  case Atom::Quotient:
  case Atom::Remainder:
    break;
  }
  Expr roundedUp = atom.lhs - atom.rhs + 1;
  if (atom.kind == Atom::Quotient && roundedUp.getTerms().size() == 1 &&
      roundedUp.getTerms()[0].coefficient > 0) {
    os << "ceilDiv(" << roundedUp << ", " << atom.rhs << ')';
    return;
  }
  os << '(';
  printOperand(os, atom.lhs);
  os << (atom.kind == Atom::Quotient ? " // " : " % ");
  printOperand(os, atom.rhs);
  os << ')';
}

void Expr::print(raw_ostream &os) const {
  if (getTerms().empty())
    os << 0;
  for (auto [position, term] : llvm::enumerate(getTerms())) {
    bool negative = term.coefficient < 0;
    if (position > 0)
      os << (negative ? " - " : " + ");
    else if (negative)
      os << '-';
    auto magnitude = static_cast<uint64_t>(
        negative ? wrappingMul(term.coefficient, -1) : term.coefficient);
    if (magnitude != 1 || term.factors.empty())
      os << magnitude << (term.factors.empty() ? "" : " * ");
    llvm::interleave(
        term.factors, os, [&](const Atom *atom) { printAtom(os, *atom); },
        " * ");
  }
}

raw_ostream &fuser::operator<<(raw_ostream &os, Expr expr) {
  expr.print(os);
  return os;
}

std::string Expr::str() const {
  std::string text;
  llvm::raw_string_ostream(text) << *this;
  return text;
}
