// Numbers that stand for the sizes of a bucket.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "TypicalSizes.h"

#include <cmath>

using namespace mlir;
using namespace mlir::fuser;

/// Stands for a stride that leaves more than a sector between two elements.
static constexpr int64_t kStride = 4099;
/// No device holds a tensor with a longer axis.
static constexpr int64_t kLongest = int64_t{1} << 36;

TypicalSizes::TypicalSizes(const SizeAnalysis &sizes, Bucket &bucket,
                           double ratio)
    : sizes(sizes), bucket(bucket), ratio(ratio) {}

int64_t TypicalSizes::choose(const Atom &symbol) {
  if (sizes.getDefinition(symbol).kind == SizeAnalysis::Definition::Stride)
    return std::min(bucket.roundUp(symbol.self, {1, 2, 4, 8}), kStride);
  SmallVector<int64_t> steps{0, 1};
  while (steps.back() < kLongest)
    steps.push_back(
        std::llround(std::ceil(static_cast<double>(steps.back()) * ratio)));
  Interval range = symbol.self.getRange();
  // Without an example, the size is as likely to be large as a stride is.
  int64_t middle = kStride;
  if (bucket.knows(symbol.self)) {
    auto step = static_cast<double>(
        std::min(bucket.roundUp(symbol.self, steps), kLongest));
    double least = std::max(step / ratio, static_cast<double>(range.min));
    double most = std::min(step, static_cast<double>(range.max));
    middle = std::llround(std::sqrt(std::max(least * most, 0.0))) | 1;
  }
  return std::min(std::max(middle, range.min), range.max);
}

int64_t TypicalSizes::get(const Atom &atom) {
  switch (atom.kind) {
  case Atom::Symbol:
    if (!values.contains(&atom))
      values[&atom] = choose(atom);
    return values[&atom];
  case Atom::Variable:
    return values.lookup(&atom);
  case Atom::Element: {
    // This is Knuth's multiplicative hash, cut to the range of a large axis.
    constexpr uint64_t kGolden = 0x9e3779b97f4a7c15;
    uint64_t hash = static_cast<uint64_t>(get(atom.lhs)) * kGolden;
    return static_cast<int64_t>((hash ^ (hash >> 29)) * kGolden >> 40);
  }
  case Atom::Quotient:
    return get(atom.lhs) / std::max<int64_t>(get(atom.rhs), 1);
  case Atom::Remainder:
    return get(atom.lhs) % std::max<int64_t>(get(atom.rhs), 1);
  case Atom::Bounded:
  case Atom::Sum:
  case Atom::Clamped:
    return get(atom.lhs);
  }
  llvm_unreachable("unknown atom");
}

int64_t TypicalSizes::get(Expr expr) {
  // Absurd sizes may wrap around, which only spoils a price.
  uint64_t sum = 0;
  for (const Term &term : expr.getTerms()) {
    auto product = static_cast<uint64_t>(term.coefficient);
    for (const Atom *factor : term.factors)
      product *= static_cast<uint64_t>(get(*factor));
    sum += product;
  }
  return static_cast<int64_t>(sum);
}
