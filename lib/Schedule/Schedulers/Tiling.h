// Sees a fusion as tiles, whose two sides are each contiguous in some tensors.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_LIB_SCHEDULE_SCHEDULERS_TILING_H
#define FUSER_LIB_SCHEDULE_SCHEDULERS_TILING_H

// Each reduction and each output runs along one side of the tile. What it needs
// from tensors that lie along the other side is *staged*: computed along that
// side into shared memory, at the point where the fewest bytes cross.
//
// The reductions are of one of two kinds. *Groups* are short runs along a side,
// of which a tile holds whole ones. *Long* reductions all reduce the same
// digits, and so take a loop over tiles.

#include "Digits.h"

#include <array>

namespace mlir::fuser {

class Tiling {
public:
  explicit Tiling(const Fusion &fusion);

  /// The sides' numbers. The first output lies along `kWritten`.
  static constexpr unsigned kWritten = 0, kRead = 1, kNoSide = 2;

  /// A tensor in global memory that has every digit.
  struct Stream {
    Value tensor;
    Expr offset;
    /// The digit that moves along its contiguous axis.
    Expr contiguous;
  };

  struct Side {
    /// Consecutive in all of its streams, the most significant first.
    SmallVector<Expr> digits;
    SmallVector<Stream> streams;
  };

  /// What gets loops: a reduction, an output that is none, or a staged tensor.
  struct Member {
    Value tensor;
    Spelling spelling;
    unsigned side = kNoSide;
    bool isReduction = false;
    /// Whether it is a reduction, or has an element for each result of one.
    bool isNarrow = false;
    /// Whether it is a reduction that is read along the other side too.
    bool isShared = false;
    /// How many long reductions must finish, one after another, before it runs.
    unsigned pass = 0;

    Operation *getNode() const { return tensor.getDefiningOp(); }
  };

  /// Why the fusion is no such tile; empty if it is.
  std::string objection;

  SmallVector<Expr> digits;
  std::array<Side, 2> sides;
  SmallVector<Member, 1> members, staged;
  /// The extent of the groups, or 0.
  int64_t group = 0;
  /// The digits that the long reductions reduce.
  SmallVector<Expr> reduced;
  /// Whether the tiles are visited again after a long reduction.
  bool isPersistent = false;

  Expr getExtent(unsigned side) const {
    return getDigitCount(sides[side].digits, context);
  }
  bool isReduced(unsigned side) const {
    return llvm::is_contained(reduced, sides[side].digits.back());
  }
  /// The digits that are on neither side.
  SmallVector<Expr> getRest(bool areReduced) const;
  bool isStaged(Value tensor) const;

private:
  /// How the elements behind one element can reach a member.
  struct Crossing {
    /// A bit for each side that they are read along.
    unsigned sides = 0;
    llvm::SmallSetVector<Value, 2> tensors;
    /// Whether `tensors` leave out something that lies along the other side.
    bool isIncomplete = false;
  };
  using Crossings = DenseMap<std::pair<Value, const Expr *>, Crossing>;

  LogicalResult refuse(const Twine &why);
  LogicalResult findMembers();
  LogicalResult findSides();
  LogicalResult classifyReductions();
  LogicalResult followReductions();
  LogicalResult stage();
  void extend(unsigned side);
  void shareResults();

  std::optional<Stream> getStream(Value tensor, ArrayRef<Expr> index) const;
  std::optional<Stream> getStore(const Member &member) const;
  unsigned getSide(Expr contiguous) const;
  SmallVector<Expr> getReducedDigits(const Member &member) const;
  Member *findReduction(Value tensor);
  void walk(const Member &member,
            function_ref<void(Value, ArrayRef<Expr>)> visit) const;
  Crossing cross(Value tensor, ArrayRef<Expr> index, unsigned side,
                 Crossings &known) const;
  Crossing crossOperands(TensorOpInterface op, ArrayRef<Expr> point,
                         unsigned side, Crossings &known) const;

  const Fusion &fusion;
  ExprContext &context;
  /// The element of each tensor that the members read, if they all read the
  /// same one in the same pass. Else the list is empty.
  DenseMap<Value, std::pair<SmallVector<Expr>, unsigned>> reads;
};

} // namespace mlir::fuser

#endif // FUSER_LIB_SCHEDULE_SCHEDULERS_TILING_H
