// Sees a fusion as products of a few rows with large matrices.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_LIB_SCHEDULE_SCHEDULERS_PRODUCTS_H
#define FUSER_LIB_SCHEDULE_SCHEDULERS_PRODUCTS_H

// A block owns some columns of every product, for all of the rows. It streams
// its part of each matrix once, and recomputes the rows, which are small. So
// the fusion may also hold a reduction of each row before the products, such as
// a norm's, and anything after them that stays with one element of the results.
//
// Attention is one such product, of a softmax with the values. Its rows are too
// long to recompute, so they come in turns: the block takes some keys, computes
// their scores by other products, and adds the values that those weigh.

#include "Common.h"
#include "fuser/Analysis/Products.h"

namespace mlir::fuser {

class Products {
public:
  /// Two tiles of rows. With more, the sums no longer wait for memory.
  static constexpr int64_t kMaxRows = 2 * kMmaGroups;
  /// Four loads of 16 bytes from each thread keep HBM busy at half occupancy.
  static constexpr int64_t kLoads = 4;
  /// Larger sizes than this change no choice.
  static constexpr int64_t kLarge = 1 << 16;
  /// Batch-invariant sums of rows with so many vectors of `kRowLanes` take 32
  /// threads and `kLoads` vectors a turn, beside a product or without one.
  static constexpr int64_t kRowLanes = 8;
  static bool hasSharedOrder(Expr width, Bucket &bucket) {
    return bucket.isMultiple(width, kRowLanes) &&
           !bucket.isAtMost(width, kRowLanes * kWarp * kLoads / 2) &&
           bucket.isAtMost(width, kRowLanes * kWarp * kLoads * 8);
  }

  enum class Role : uint8_t {
    RowReduction,
    /// A product that scores follow from, and the op that finishes them.
    ScoreProduct,
    Scores,
    Product,
    Output
  };

  /// A node that gets loops of its own.
  struct Member {
    Operation *node;
    Role role;
    /// The axes of its domain that number its results, by batch, then by row
    /// and then by column; and the axes that it reduces.
    SmallVector<int64_t> kept, reduced;
    /// Null for a row's reduction.
    Expr columns;
  };

  explicit Products(const Fusion &fusion);

  /// Why the fusion is no such thing; empty if it is.
  std::string objection;
  SmallVector<Member> members;
  /// What all of the products share, and the most columns that one has.
  Expr batch, rows, depth, columns;
  int64_t count = 0;
  bool suitsTensorCores = true;
  /// Whether the matrices are contiguous along the summed axis.
  bool isInner = true;
  /// The elements that 16 bytes of a matrix stand for, if it is packed too.
  int64_t lanes = 1;
  /// Whether the one product is that of a softmax.
  bool isSoftmax = false;
  /// Whether there is one row, and each product has an axis for it.
  bool hasUnitRow = true;

  bool reducesRows() const { return !rowReductions.empty(); }
  /// Starts a member's schedule with a loop for each of the batch, the rows,
  /// the columns and what is reduced. Those of extent 1 may be missing, but for
  /// a product's row if it `keepsUnitRow`.
  Recipe flatten(Schedule &schedule, const Member &member,
                 bool keepsUnitRow) const;

private:
  void addProduct(Operation *node, const Product &product);
  void addScores(Operation *node, const Product &product);
  void addScoreProduct(Operation *node, ArrayRef<Expr> index, Expr position);
  void addRowReduction(Operation *node);
  void addOutput(Operation *node);
  /// Visits the reductions' elements that an element of `tensor` is made from.
  void walkReductions(Value tensor, ArrayRef<Expr> index,
                      function_ref<void(Operation *, ArrayRef<Expr>)> visit);
  void requireOwnRow(Operation *reader, Value tensor, ArrayRef<Expr> index,
                     Expr row);
  void refuse(Operation *node, const Twine &why);

  const Fusion &fusion;
  DenseMap<Operation *, Product> products;
  DenseSet<Operation *> rowReductions;
};

LogicalResult applyProducts(Schedule &schedule, const Fusion &fusion,
                            const Heuristics &heuristics);

} // namespace mlir::fuser

#endif // FUSER_LIB_SCHEDULE_SCHEDULERS_PRODUCTS_H
