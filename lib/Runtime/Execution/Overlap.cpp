// Whether the elements of strided arrays share memory.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

// An address is a sum of strides times indices. So two addresses can be equal
// where an equation of this form has a solution in integers:
//
//   stride[0] * i[0] + stride[1] * i[1] + ... = target,  0 <= i[k] <= last[k]

#include "fuser/Runtime/Overlap.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/MathExtras.h"

#include <numeric>

using namespace mlir;
using namespace mlir::fuser;
using namespace mlir::fuser::runtime;

/// A search of this many steps takes about a tenth of a second.
static constexpr int64_t kMaxSteps = 1 << 23;

namespace {
struct Term {
  int64_t stride, last;

  int64_t getReach() const { return stride * last; }
  bool operator<(const Term &other) const { return stride < other.stride; }
};
using Terms = SmallVector<Term, 12>;
} // namespace

/// Adds the axes that have several elements, with their strides times `scale`.
static void addAxes(Terms &terms, const TensorRef &tensor, int64_t scale) {
  for (auto [size, stride] : llvm::zip_equal(tensor.sizes, tensor.strides))
    if (size > 1)
      terms.push_back({std::abs(stride) * scale, size - 1});
}

/// Sorts the terms, and joins those that together give every multiple of the
/// smaller stride up to their reach.
static Terms coalesce(Terms terms) {
  llvm::sort(terms);
  Terms joined;
  for (Term term : terms) {
    if (term.getReach() == 0)
      continue;
    if (!joined.empty() && term.stride % joined.back().stride == 0 &&
        term.stride / joined.back().stride <= joined.back().last + 1)
      joined.back().last += term.getReach() / joined.back().stride;
    else
      joined.push_back(term);
  }
  return joined;
}

/// Tries each index of the largest stride that leaves a target which the other
/// terms can reach. For slices of one array, there are at most two.
static bool trySolving(ArrayRef<Term> terms, int64_t target, int64_t &steps) {
  if (terms.empty() || target <= 0)
    return target == 0;
  Term largest = terms.consume_back();
  int64_t reach = 0, divisor = largest.stride;
  for (Term term : terms) {
    reach += term.getReach();
    divisor = std::gcd(divisor, term.stride);
  }
  if (target % divisor != 0)
    return false;
  int64_t first = llvm::divideCeilSigned(target - reach, largest.stride);
  int64_t last = std::min(largest.last, target / largest.stride);
  for (int64_t index = std::max<int64_t>(first, 0); index <= last; ++index)
    if (++steps > kMaxSteps ||
        trySolving(terms, target - index * largest.stride, steps))
      return true;
  return false;
}

static bool mayHaveSolution(const Terms &terms, int64_t target) {
  int64_t steps = 0;
  return trySolving(coalesce(terms), target, steps);
}

bool runtime::mayOverlap(const TensorRef &a, const TensorRef &b) {
  auto [beginA, sizeA] = a.getSpan();
  auto [beginB, sizeB] = b.getSpan();
  if (std::max(beginA, beginB) >= std::min(beginA + sizeA, beginB + sizeB))
    return false;

  // Addresses are counted up from the start of `a` and down from the end of
  // `b`, in the largest unit that divides both element sizes and that distance.
  int64_t widthA = getByteWidth(a.type), widthB = getByteWidth(b.type);
  int64_t distance = beginB + sizeB - beginA;
  int64_t piece = std::gcd(std::gcd(widthA, widthB), distance);
  Terms terms = {{1, widthA / piece - 1}, {1, widthB / piece - 1}};
  addAxes(terms, a, widthA / piece);
  addAxes(terms, b, widthB / piece);
  return mayHaveSolution(terms, distance / piece - 1);
}

bool runtime::mayOverlapItself(const TensorRef &tensor) {
  if (tensor.isRowMajor())
    return false;
  Terms axes;
  addAxes(axes, tensor, 1);
  llvm::sort(axes);

  // Take the largest axis on which two elements differ. They are 1 to `last`
  // apart on it, and -`last` to `last` apart on each smaller one.
  Terms smaller;
  int64_t reach = 0;
  for (Term axis : axes) {
    if (axis.stride <= reach) {
      Terms terms = smaller;
      terms.push_back({axis.stride, axis.last - 1});
      if (mayHaveSolution(terms, reach - axis.stride))
        return true;
    }
    smaller.push_back({axis.stride, 2 * axis.last});
    reach += axis.getReach();
  }
  return false;
}
