// Sees a fusion that sorts, selects, scans or scatters as independent rows.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_LIB_SCHEDULE_SCHEDULERS_ORDEREDROWS_H
#define FUSER_LIB_SCHEDULE_SCHEDULERS_ORDEREDROWS_H

// Such a fusion can be one kernel if whatever reads a collective's results
// stays in the same row. Unlike those of a normalization, the rows change their
// length on the way: a router has 128 scores before its top-k, and 8 after.
// A collective may also work on each of a few groups within a row.

#include "Common.h"

namespace mlir::fuser {

class OrderedRows {
public:
  /// A collective, or an output that is none.
  struct Member {
    Operation *node;
    /// The axes of its domain. Each is in one list.
    SmallVector<int64_t> rows, groups, columns;
    /// The most elements that it reads or writes in one row, or in one group.
    Expr width;
    bool followsLeader = false;
  };

  /// The fusion must have an ordered axis.
  explicit OrderedRows(const Fusion &fusion);
  const Fusion &getFusion() const { return fusion; }

  /// Why the fusion has no such rows; empty if it has.
  std::string objection;
  /// The op that the launch is shaped for: the first sort or top-k, or else the
  /// first other ordered op.
  Operation *leader = nullptr;
  /// The number of rows, and the length of the leader's.
  Expr count, length;
  SmallVector<Member> members;

  /// Whether a row's elements, rather than the rows, are adjacent in memory.
  bool isInner = true;
  RowOrder order;
  /// The elements of a full vector of the leader's inputs.
  int64_t lanes = 1;

private:
  using Axes = SmallVector<int64_t>;

  void inspectInputs();
  void visit(Operation *node);
  void addCollective(Operation *node, const std::optional<Axes> &carried);
  void addOutput(Operation *node);
  void refuse(Operation *node, const Twine &why);

  const Fusion &fusion;
  /// The leader's other axes, but for those of extent 1, and their extents.
  Axes rowAxes;
  SmallVector<Expr> rowExtents;
  /// Where each tensor that depends on a collective has those axes.
  DenseMap<Operation *, Axes> places;
  DenseSet<Operation *> followers;
};

} // namespace mlir::fuser

#endif // FUSER_LIB_SCHEDULE_SCHEDULERS_ORDEREDROWS_H
