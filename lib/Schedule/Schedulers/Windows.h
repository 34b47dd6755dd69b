// How the pointwise scheduler takes outputs that read a tensor at many places.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_LIB_SCHEDULE_SCHEDULERS_WINDOWS_H
#define FUSER_LIB_SCHEDULE_SCHEDULERS_WINDOWS_H

#include "Common.h"

namespace mlir::fuser {

/// The *taps* of an output: the reads that differ from one point to the next.
/// Those of a stencil, a pool or an interpolation overlap their neighbours', so
/// a thread that takes neighbouring rows loads less than each row would alone.
struct Windows {
  /// `axes` are the output's axes that are not of extent 1, the outermost
  /// first.
  Windows(const Probe &probe, ArrayRef<int64_t> axes,
          const SizeAnalysis &sizes);

  /// Changes the parameters of a plain stream into those that suit the taps.
  void adjust(Heuristics &heuristics, function_ref<bool()> isLarge,
              Bucket &bucket) const;

  /// The axes but the innermost along which a tensor is read at several places.
  SmallVector<int64_t> outerAxes;

private:
  void noteStep(Expr index, Expr variable);
  int64_t getRows(int64_t lanes, Bucket &bucket) const;
  void findPeriods(const Probe &probe, ArrayRef<int64_t> axes, Expr index);
  void tile(Heuristics &heuristics, function_ref<bool()> isLarge,
            Bucket &bucket) const;

  SmallVector<Expr> extents;
  /// The axes whose neighbours read the gaps between a point's lanes, as those
  /// of a pixel shuffle do, and how many neighbours it takes to fill them.
  llvm::SmallDenseMap<int64_t, int64_t> periods;
  int64_t inner = kNoAxis;
  bool hasInnerAxis = false;
  int64_t taps = 0;
  /// The taps whose lanes each have an index of their own, from data.
  int64_t gathers = 0;
  /// The element size of the widest tapped tensor.
  int64_t bytes = 1;
  /// Whether neighbours' windows are several elements apart, or are the same.
  bool shrinks = false, grows = false;
};

} // namespace mlir::fuser

#endif // FUSER_LIB_SCHEDULE_SCHEDULERS_WINDOWS_H
