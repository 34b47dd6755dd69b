// How the pointwise scheduler takes outputs that read a tensor at many places.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "Windows.h"

#include "fuser/Analysis/Storage.h"

using namespace mlir;
using namespace mlir::fuser;

/// A thread loads its taps together. With more elements than this in registers,
/// too few warps fit an SM to hide their latency.
static constexpr int64_t kMaxElements = 288;
/// A gathered element holds an address as well, and a weight.
static constexpr int64_t kMaxGathered = 100;
/// Fewer gathers than this are a lookup, which waits for memory and not for the
/// maths of its indices.
static constexpr int64_t kManyGathers = 4;
/// Beyond so many rows a halo is small already, and more of them are spare.
static constexpr int64_t kMaxRows = 8;
/// A thread holds a vector for each of so many rows times so many columns.
static constexpr int64_t kMaxPeriod = 4;

static bool readsData(Expr index) {
  bool found = false;
  index.walk([&](const Atom &atom) { found |= atom.kind == Atom::Element; });
  return found;
}

Windows::Windows(const Probe &probe, ArrayRef<int64_t> axes,
                 const SizeAnalysis &sizes)
    : extents(probe.extents), inner(axes.empty() ? kNoAxis : axes.back()) {
  DenseMap<Value, const Probe::Read *> firstReads;
  llvm::SmallDenseSet<int64_t> found;
  for (const Probe::Read &read : probe.reads) {
    if (!read.isFull)
      continue;
    ++taps;
    std::optional<int64_t> contiguous =
        getStorage(read.tensor, sizes).getContiguousAxis();
    if (contiguous && readsData(read.index[*contiguous]))
      ++gathers;
    else if (contiguous && inner != kNoAxis)
      findPeriods(probe, axes.drop_back(), read.index[*contiguous]);

    const Probe::Read *&first = firstReads[read.tensor];
    first = first ? first : &read;
    for (size_t i = 0; i < read.index.size(); ++i) {
      auto moving = llvm::filter_to_vector(axes, [&](int64_t axis) {
        return read.index[i].contains(probe.point[axis]);
      });
      // Places that data decides overlap only by chance.
      if (readsData(read.index[i]) || read.index[i] == first->index[i] ||
          moving.size() != 1 ||
          !first->index[i].contains(probe.point[moving[0]]))
        continue;
      found.insert(moving[0]);
      bytes = std::max(bytes, getElementBytes(read.tensor.getType()));
      noteStep(read.index[i], probe.point[moving[0]]);
    }
  }
  hasInnerAxis = found.erase(inner);
  if (!found.empty())
    periods.clear();
  outerAxes = llvm::filter_to_vector(axes, [&](int64_t axis) {
    return gathers < kManyGathers &&
           (found.contains(axis) || periods.contains(axis));
  });
}

void Windows::noteStep(Expr index, Expr variable) {
  auto visit = [&](Expr sum) {
    for (const Term &term : sum.getTerms())
      shrinks |= term.coefficient > 1 &&
                 llvm::is_contained(term.factors, variable.getAtom());
  };
  visit(index);
  index.walk([&](const Atom &atom) {
    if (!atom.lhs || !atom.lhs.contains(variable))
      return;
    visit(atom.lhs);
    grows |= atom.kind == Atom::Quotient;
  });
}

void Windows::findPeriods(const Probe &probe, ArrayRef<int64_t> axes,
                          Expr index) {
  if (!index.contains(probe.point[inner]))
    return;
  index.walk([&](const Atom &atom) {
    if (atom.kind != Atom::Remainder)
      return;
    std::optional<int64_t> period = atom.rhs.getConstant();
    for (int64_t axis : axes)
      if (atom.lhs == probe.point[axis] && period && *period <= kMaxPeriod)
        periods[axis] = *period;
  });
}

void Windows::tile(Heuristics &heuristics, function_ref<bool()> isLarge,
                   Bucket &bucket) const {
  // Taps share loads only within a row, so a vector must divide the rows.
  int64_t &lanes = heuristics.lanes;
  lanes = bucket.getFactor(
      extents[inner],
      std::min(lanes, kMaxAccessBytes / std::clamp<int64_t>(bytes, 2, 4)));
  while (lanes > 1 && taps * lanes > kMaxElements)
    lanes /= 2;
  int64_t &rows = heuristics.rows, &columns = heuristics.columns;
  heuristics.unroll = rows = columns = 1;
  if (!isLarge())
    return;

  rows = getRows(lanes, bucket);
  // Two columns see both phases of a step of 2, which are then constants.
  if (grows && outerAxes.size() > 1 && 2 * rows * taps * lanes <= kMaxElements)
    columns = 2;
}

int64_t Windows::getRows(int64_t lanes, Bucket &bucket) const {
  // With a step of 1, each further row costs only one row of loads.
  int64_t wanted = shrinks || grows ? 2 : 4;
  // Short vectors need more rows for as many bytes in flight.
  wanted *= std::max<int64_t>(kMaxAccessBytes / (lanes * bytes), 1);
  int64_t most =
      std::min(kMaxElements / (taps * lanes) / (shrinks ? 2 : 1), kMaxRows);
  Expr extent = extents[outerAxes.front()];
  int64_t rows = 1;
  while (2 * rows <= std::min(wanted, most) && !bucket.isAtMost(extent, rows))
    rows *= 2;
  if (bucket.isMultiple(extent, rows) || grows)
    return rows;
  // A row that may be spare has conditions of its own, and shares fewer loads.
  if (std::optional<int64_t> known = extent.getConstant())
    for (int64_t count = std::min(2 * rows - 1, most);
         2 * count > rows && count > 1; --count)
      if (*known % count == 0)
        return count;
  return std::min(rows, kMaxRows / 2);
}

void Windows::adjust(Heuristics &heuristics, function_ref<bool()> isLarge,
                     Bucket &bucket) const {
  int64_t &lanes = heuristics.lanes;
  if (gathers >= kManyGathers) {
    // Rows that are gathered alike share the maths of their indices.
    int64_t rows = gathers * 4 <= kMaxGathered && isLarge() ? 4 : 1;
    while (lanes > 1 && gathers * lanes * rows > kMaxGathered)
      lanes /= 2;
    heuristics.rows = rows;
    heuristics.unroll = 1;
    return;
  }
  if (!periods.empty()) {
    if (!bucket.isMultiple(extents[inner], lanes) || !isLarge())
      return;
    heuristics.unroll = 1;
    heuristics.rows = periods.lookup(outerAxes[0]);
    heuristics.columns =
        outerAxes.size() > 1 ? periods.lookup(outerAxes[1]) : 1;
    return;
  }
  // Rows that are shifted whole are a plain stream, which a vector may cross.
  if (!outerAxes.empty() && (hasInnerAxis || outerAxes.size() > 1 ||
                             bucket.isMultiple(extents[inner], lanes)))
    tile(heuristics, isLarge, bucket);
  else if (taps * lanes > kMaxElements / 2)
    heuristics.unroll = 1;
}
