// Sees a fusion with reductions as a matrix of rows and columns.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_LIB_SCHEDULE_SCHEDULERS_ROWS_H
#define FUSER_LIB_SCHEDULE_SCHEDULERS_ROWS_H

// A row is one result of the reductions, and its columns are what is reduced.
// The fusion can be one kernel if whatever reads a reduction's result belongs
// to the same row: then one group of threads can own each row from start to
// end. The columns need not correspond, since pointwise ops can be recomputed.

#include "Common.h"

namespace mlir::fuser {

class Rows {
public:
  /// A reduction, or an output that is none.
  struct Member {
    Operation *node;
    /// The axes of its domain. Each is in one list. With no `columns` it has
    /// one element for each row.
    SmallVector<int64_t> rows, columns;
    /// If not null, the last of `rows` ends in a part of this extent, which
    /// belongs to the columns.
    Expr repeat;
    bool isReduction = false;
    /// Whether it is a sum down the columns, or follows from one.
    bool isColumnwise = false;
    /// If not 0, it reduces each run of so many columns on its own. The last of
    /// `columns` is then the axis of such a group.
    int64_t group = 0;

    bool hasRows() const { return !rows.empty(); }
    bool hasColumns() const { return !columns.empty() || repeat; }
  };

  /// What may stand beside the reductions of whole rows.
  enum class Besides : uint8_t { Nothing, ColumnSums, Groups };
  explicit Rows(const Fusion &fusion, Besides besides = Besides::Nothing);

  /// Why the fusion is no such matrix; empty if it is.
  std::string objection;
  Expr count, width;
  SmallVector<Member> members;
  /// Whether the columns are visited again after they are reduced.
  bool isPersistent = false;
  bool isMixed = false;
  /// The extent of the first member's groups that has any, or 0.
  int64_t group = 0;

  const Fusion &getFusion() const { return fusion; }
  /// The first reduction's axes that number the rows, without those of
  /// extent 1, the outermost first.
  SmallVector<int64_t> getRowAxes() {
    return getRowOrder().apply(rowAxes, domain);
  }
  /// The first reduction's view of the inputs.
  const Probe &getProbe();
  /// Whether consecutive columns, rather than rows, are adjacent in memory.
  bool isInner();
  /// The elements of a vector, for the tensors that have every row and column.
  int64_t getLanes();
  /// The inputs that are read at every row and column.
  SmallVector<Value> getStreams();
  /// How many elements of those go into one point, as all of a window's do.
  size_t countLoads();
  /// Whether some output has an element at every row and column.
  bool storesRows() const;
  /// How many inputs vary along the columns, and are shared between rows.
  size_t countWeights() const;
  /// Asks the bucket what would let vectors along the innermost axis be wide.
  void askIfRound(int64_t lanes, Bucket &bucket);

  /// A member's columns, as its widest input orders them in memory.
  SmallVector<int64_t> getColumnOrder(const Member &member) const;
  /// Starts a member's schedule with one loop for its rows and one for its
  /// columns, where it has them. A group's axis keeps a third.
  Recipe flatten(Schedule &schedule, const Member &member);

private:
  /// Where a tensor that depends on a reduction has its row: it is the
  /// row-major position along `axes`, over `repeat`.
  struct Place {
    SmallVector<int64_t> axes;
    Expr repeat;
    bool operator==(const Place &other) const {
      return axes == other.axes && repeat == other.repeat;
    }
  };

  const RowOrder &getRowOrder();
  void visit(Operation *node);
  void visitReduction(Operation *node, const std::optional<Place> &place);
  bool visitGroups(Operation *node, const std::optional<Place> &place);
  void visitColumnwise(Operation *node);
  std::optional<Place> carry(TensorOpInterface op, unsigned operand,
                             const Place &from);
  std::optional<Place> findLeadingRows(ArrayRef<Expr> shape) const;
  std::optional<Place> findTrailingRows(ArrayRef<Expr> shape) const;
  void addOutput(Operation *node);
  void refuse(Operation *node, const Twine &why);

  const Fusion &fusion;
  Operation *reference = nullptr;
  SmallVector<Expr> domain;
  SmallVector<int64_t> rowAxes;
  Besides besides;
  DenseMap<Operation *, Place> places;
  DenseSet<Operation *> columnwise;
  std::optional<Probe> probe;
  std::optional<RowOrder> rowOrder;
};

} // namespace mlir::fuser

#endif // FUSER_LIB_SCHEDULE_SCHEDULERS_ROWS_H
