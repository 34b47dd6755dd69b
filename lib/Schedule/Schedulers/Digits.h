// One space of indices for nodes whose shapes differ by permutes and reshapes.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_LIB_SCHEDULE_SCHEDULERS_DIGITS_H
#define FUSER_LIB_SCHEDULE_SCHEDULERS_DIGITS_H

// Take `x` of [64, 96], and `y = x.t().reshape(192, 32)`. Write the row of `y`
// with two digits, as `2 * a + b`, and its column as `c`. Then the element is
// `x[32 * b + c, a]`, with no division left. Both tensors are *spelled* with
// the same three digits:
//
//   x: [(b, c), (a)]     y: [(a, b), (c)]
//
// Loops that are made from digits, and not from axes, visit the same elements
// in all such tensors. A digit is a variable, which knows its extent.

#include "Common.h"

namespace mlir::fuser {

/// The digits of each axis, the most significant first. An axis of extent 1 has
/// none.
using Spelling = SmallVector<SmallVector<Expr, 2>>;

inline Expr getDigitExtent(Expr digit) { return digit.getAtom()->rhs; }
/// The product of the digits' extents.
Expr getDigitCount(ArrayRef<Expr> digits, ExprContext &context);
/// All digits of a spelling, in order.
SmallVector<Expr> getDigits(const Spelling &spelling);
/// The index that a spelling stands for.
SmallVector<Expr> getIndex(const Spelling &spelling, ExprContext &context);
/// How far `position` moves with each step of a digit; null if that varies.
Expr getStride(Expr position, Expr digit);

/// Spells the domains of the nodes, such that they agree on the elements of a
/// tensor that all of them read. A node may lack some of the others' digits.
std::optional<SmallVector<Spelling>> spellDomains(const Fusion &fusion,
                                                  ArrayRef<Operation *> nodes);

/// Spells a tensor, if `index` visits each of its elements once as the digits
/// take all their values.
std::optional<Spelling> spellTensor(Value tensor, ArrayRef<Expr> index,
                                    ArrayRef<Expr> digits,
                                    const SizeAnalysis &sizes);

} // namespace mlir::fuser

#endif // FUSER_LIB_SCHEDULE_SCHEDULERS_DIGITS_H
