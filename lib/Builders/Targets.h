// Where each update of an indexed write goes, and which updates meet there.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_LIB_BUILDERS_TARGETS_H
#define FUSER_LIB_BUILDERS_TARGETS_H

#include "Builders.h"

namespace mlir::fuser::build {

/// For each indexed axis, in rising order, the places along it.
using Indices = SmallVector<std::pair<int64_t, Tensor>, 2>;

/// Whether a thread compares each place with all of so many updates itself.
bool areFew(Size count);

/// A list along one axis of this rank. What has the rank already stays.
Tensor lay(Tensor x, int64_t axis, int64_t rank);

/// The updates lie along `axis`, and so do the `extent` places that they go to.
///
/// Every method gives the same bits on every run. Integers may meet in any
/// order, so they use atomics. Floats are sorted by their target, and each run
/// of them is added up in that order by the thread that owns the target.
class Targets {
public:
  /// `listed` is the same targets as a plain list, whose tables these share.
  Targets(Tensor positions, int64_t axis, Size extent,
          Targets *listed = nullptr);

  /// `x` with its updates, as a new tensor. The last update of a place wins.
  Tensor replace(Tensor x, Tensor updates);
  /// The same, by touching only what changes. `indices` spell the positions.
  Tensor replaceInPlace(Tensor x, Indices indices, Tensor updates);
  /// Parts whose combination is that of each place's updates.
  Tensors reduce(Combiner combiner, Tensor updates);
  /// How many updates each place gets.
  Tensor getCounts();

  /// They have the updates' rank, and size 1 on the axes along which all
  /// updates agree, as the columns of a row do. They are -1 for an update to
  /// skip.
  const Tensor positions;
  const int64_t axis;
  const Size extent;

private:
  using Pair = std::array<Tensor, 2>;

  Tensor getWanted();
  /// The positions plus 1 in rising order, and the update behind each.
  Pair getSorted();
  /// For each place, 1 more than the number of its last update, or else 0.
  Tensor getWinners();
  /// For each place, where its run among the sorted updates begins and ends.
  Pair getRuns();
  Tensors reduceSorted(Combiner combiner, Tensor updates);

  Tensor spread(Tensor list) { return lay(list, axis, positions->getRank()); }
  Tensor number(const Shape &shape, int64_t along);
  /// `x` moved towards the end of the axis, with zeros in the gap.
  Tensor shift(Tensor x, int64_t steps);

  FusionBuilder &b;
  Targets *listed;
  Size count;
  /// The shape of a table with one entry for each place.
  Shape places;
  Tensor wanted, winners;
  Pair sorted, runs;
};

} // namespace mlir::fuser::build

#endif // FUSER_LIB_BUILDERS_TARGETS_H
