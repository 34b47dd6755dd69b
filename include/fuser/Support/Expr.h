// Symbolic integers, for sizes and indices.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_SUPPORT_EXPR_H
#define FUSER_SUPPORT_EXPR_H

// An `Expr` is a polynomial over atoms, kept in one canonical form and uniqued,
// so that two of them are equal exactly when their pointers are. An atom is a
// size known at launch, a loop variable, or a division that did not resolve.
//
// Splits, merges and reshapes all come down to two functions that undo each
// other, `delinearize` and `linearize`. Take a dense [M, N] tensor whose axes
// are merged and split by 128:
//
//   x      = bounded(128 * block + thread, M * N)
//   (i, j) = delinearize(x, [M, N])  =  (x / N, x % N)
//   offset = linearize([i, j], [M, N])  =  x
//
// The division is gone from the address, and the `bounded` atom left in it is
// the predicate that the access needs. An index carries its own bound in this
// way, so simplification may assume the bound without consulting any context,
// and whoever uses the index can see what was assumed.
//
// Division rounds down, and means something only for a dividend that is not
// negative and a divisor that is positive.

#include "mlir/Support/LLVM.h"
#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/DenseMap.h"
#include "llvm/ADT/STLFunctionalExtras.h"
#include "llvm/ADT/SmallVector.h"
#include "llvm/ADT/StringRef.h"
#include "llvm/Support/Allocator.h"

#include <cstdint>
#include <optional>
#include <string>

namespace mlir::fuser {

class ExprContext;
struct Atom;

/// An interval includes both of its ends. The extreme values of `int64_t` stand
/// for the infinities.
struct Interval {
  int64_t min = INT64_MIN;
  int64_t max = INT64_MAX;

  static Interval atLeast(int64_t min) { return {min, INT64_MAX}; }
  bool isEmpty() const { return min > max; }
  Interval intersect(Interval other) const {
    return {std::max(min, other.min), std::min(max, other.max)};
  }
};

/// A term is a coefficient times a product of atoms. The atoms are sorted by
/// the order in which they were created.
struct Term {
  int64_t coefficient;
  ArrayRef<const Atom *> factors;
};

class Expr {
public:
  struct Storage;

  Expr() = default;
  explicit Expr(const Storage *storage) : storage(storage) {}
  explicit operator bool() const { return storage != nullptr; }
  bool operator==(Expr other) const { return storage == other.storage; }
  bool operator!=(Expr other) const { return storage != other.storage; }

  const Storage *getStorage() const { return storage; }
  ExprContext &getContext() const;
  /// Returns the terms. If there is a constant one, it comes last.
  ArrayRef<Term> getTerms() const;
  std::optional<int64_t> getConstant() const;
  bool is(int64_t value) const { return getConstant() == value; }
  int64_t getConstantTerm() const;
  /// Returns the atom that is the whole expression, or null.
  const Atom *getAtom() const;
  /// Returns the largest constant known to divide the value, or 0 for zero.
  int64_t getKnownFactor() const;
  /// Returns whether the value is the same throughout a launch.
  bool isInvariant() const;

  /// Visits each distinct atom, at any depth, inner ones first.
  void walk(function_ref<void(const Atom &)> visit) const;
  bool contains(Expr atom) const;
  /// Replaces the atoms for which `replacement` is not null, and simplifies.
  Expr replace(function_ref<Expr(const Atom &)> replacement) const;
  Expr replace(Expr atom, Expr replacement) const;
  /// Returns the same value with every `bounded` atom replaced by its index, so
  /// that nothing is assumed about its range.
  Expr withoutBounds() const;

  Interval getRange() const;
  void print(raw_ostream &os) const;
  std::string str() const;

private:
  const Storage *storage = nullptr;
};

struct Atom {
  enum Kind : uint8_t {
    Symbol,    ///< A value known at launch.
    Variable,  ///< A value in [0, rhs), or any value if `rhs` is null.
    Element,   ///< Lane `lhs` of a vector that the variable `rhs` stands for.
    Quotient,  ///< lhs / rhs
    Remainder, ///< lhs % rhs
    Bounded,   ///< lhs, which matters only where it is in [0, rhs).
    Sum,       ///< lhs, a sum of sizes that is treated as one factor.
    Clamped,   ///< The value in [0, rhs) that is nearest to lhs.
  };

  Kind kind;
  unsigned age;
  Expr lhs, rhs;
  /// This is the expression that is this atom alone.
  Expr self;
  StringRef name;
};

/// A bound is the condition `0 <= index < extent`.
struct Bound {
  Expr index, extent;

  /// Returns an equivalent condition that has no bounded atoms. It also tests
  /// `x < n * d` in place of `x / d < n`, which saves the division.
  Bound simplify() const;
  bool isAlwaysTrue() const;
  bool isAlwaysFalse() const;
  bool operator==(const Bound &other) const {
    return index == other.index && extent == other.extent;
  }
};

Expr operator+(Expr lhs, Expr rhs);
Expr operator-(Expr lhs, Expr rhs);
Expr operator*(Expr lhs, Expr rhs);
Expr operator+(Expr lhs, int64_t rhs);
Expr operator-(Expr lhs, int64_t rhs);
Expr operator*(Expr lhs, int64_t rhs);
raw_ostream &operator<<(raw_ostream &os, Expr expr);

/// Returns the quotient and the remainder.
std::pair<Expr, Expr> divide(Expr dividend, Expr divisor);
Expr ceilDiv(Expr dividend, Expr divisor);
Expr ceilDiv(Expr dividend, int64_t divisor);
/// Returns the quotient if each term is visibly a multiple of `divisor`, and
/// null otherwise.
Expr divideExactly(Expr dividend, Expr divisor);
/// Divides both by the largest monomial that divides all of their terms.
std::pair<Expr, Expr> cancelCommonFactor(Expr lhs, Expr rhs);
/// Returns the monomial whose square this is, if there is one that cannot be
/// negative, and null otherwise.
Expr getSquareRoot(Expr square);

bool isNonNegative(Expr expr);
inline bool isAtMost(Expr lhs, Expr rhs) { return isNonNegative(rhs - lhs); }

/// Marks `index` as one whose value matters only inside [0, extent). An index
/// that is always in that range is returned as it is.
Expr bounded(Expr index, Expr extent);
/// Returns the index in [0, extent) that is nearest to `index`.
Expr clamped(Expr index, Expr extent);
/// Simplifies the bounds, and drops those that always hold or that another one
/// implies.
SmallVector<Bound> simplifyBounds(ArrayRef<Bound> bounds);
/// Appends the conditions of the bounded atoms in `index`.
void collectBounds(Expr index, SmallVectorImpl<Bound> &bounds);
/// Returns the conditions of the bounded atoms in all parts of `index`.
SmallVector<Bound> collectBounds(ArrayRef<Expr> index);

/// Wraps a sum of sizes into a single factor. A product of such sizes is then
/// not multiplied out, and stays easy to divide.
Expr asSize(Expr size);
/// Turns each `(x / d) * d + x % d` back into `x`.
Expr recombine(Expr expr);
/// Returns the row-major position of `indices`, which must not be empty.
Expr linearize(ArrayRef<Expr> indices, ArrayRef<Expr> extents);
SmallVector<Expr> delinearize(Expr position, ArrayRef<Expr> extents);

} // namespace mlir::fuser

template <>
struct llvm::DenseMapInfo<mlir::fuser::Expr> {
  using Expr = mlir::fuser::Expr;
  using Pointer = DenseMapInfo<const void *>;
  static Expr wrap(const void *key) {
    return Expr(static_cast<const Expr::Storage *>(key));
  }
  static Expr getEmptyKey() { return wrap(Pointer::getEmptyKey()); }
  static Expr getTombstoneKey() { return wrap(Pointer::getTombstoneKey()); }
  static unsigned getHashValue(Expr expr) {
    return Pointer::getHashValue(expr.getStorage());
  }
  static bool isEqual(Expr lhs, Expr rhs) { return lhs == rhs; }
};

namespace mlir::fuser {

inline llvm::hash_code hash_value(Expr expr) { // NOLINT: LLVM looks this up.
  return llvm::hash_value(expr.getStorage());
}

/// Owns expressions, and the facts that are known about their symbols.
class ExprContext {
public:
  ExprContext() = default;
  ExprContext(const ExprContext &) = delete;
  ExprContext &operator=(const ExprContext &) = delete;

  Expr getConstant(int64_t value);
  Expr createSymbol(const Twine &name, Interval range);
  /// Creates a variable in [0, extent), or one of any value if `extent` is
  /// null.
  Expr createVariable(const Twine &name, Expr extent);
  /// Returns the atom with these operands, without trying to simplify it.
  Expr getAtom(Atom::Kind kind, Expr lhs, Expr rhs);
  /// Adds up the terms. They may come in any order, and may repeat a product.
  Expr getSum(ArrayRef<Term> terms);
  Expr getProduct(ArrayRef<Expr> factors);
  /// Returns a copy that lives as long as the context. Equal lists share one
  /// copy, so they can be compared by address.
  ArrayRef<Expr> getList(ArrayRef<Expr> list);

  void assumeRange(Expr expr, Interval range);
  void assumeMultiple(Expr monomial, int64_t factor);

private:
  friend class Expr;
  Expr createAtom(Atom atom);

  llvm::BumpPtrAllocator allocator;
  DenseMap<ArrayRef<const Atom *>, char> products;
  DenseMap<ArrayRef<uint64_t>, Expr> sums;
  DenseMap<ArrayRef<Expr>, char> lists;
  DenseMap<std::tuple<unsigned, Expr, Expr>, Expr> atoms;
  unsigned atomCount = 0;

  DenseMap<Expr, Interval> assumedRanges;
  DenseMap<const void *, int64_t> assumedFactors;
  /// This grows with each new fact, so that a cached range can tell that it is
  /// stale.
  unsigned epoch = 1;
};

struct Expr::Storage {
  ExprContext *context;
  ArrayRef<Term> terms;
  bool invariant;
  bool hasBounds;
  mutable unsigned rangeEpoch = 0;
  mutable Interval range;
  mutable Expr withoutBounds;
};

inline ExprContext &Expr::getContext() const { return *storage->context; }
inline ArrayRef<Term> Expr::getTerms() const { return storage->terms; }
inline bool Expr::isInvariant() const { return storage->invariant; }

} // namespace mlir::fuser

#endif // FUSER_SUPPORT_EXPR_H
