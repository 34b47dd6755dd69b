// The levels of a reduction.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_LIB_CONVERSION_REDUCTIONS_LEVELS_H
#define FUSER_LIB_CONVERSION_REDUCTIONS_LEVELS_H

#include "../Collectives/Team.h"
#include "fuser/Dialect/FuserKernelOps.h"

namespace mlir::fuser {

/// Describes what is reduced: a tuple of states, their identity, and how two
/// tuples combine.
class Reduction {
public:
  Reduction(DeviceBuilder &b, AllReduceOp op);

  Vals getIdentity() const;
  Vals combine(ArrayRef<Val> lhs, ArrayRef<Val> rhs) const;

  SmallVector<Type> types;
  /// This says whether swapping the operands leaves every bit of the result
  /// alone.
  bool symmetric;

private:
  DeviceBuilder &b;
  ArrayAttr identities;
  Region &combiner;
};

/// Reduces over the threads of a team, in one block or in a whole cluster.
class ThreadReducer {
public:
  /// `blocks` is the size of the cluster if the team spans it, else 1.
  ThreadReducer(DeviceBuilder &b, const Reduction &reduction,
                const ThreadTeam &threads, int64_t blocks)
      : b(b), reduction(reduction), threads(threads), blocks(blocks) {}

  /// Reduces so that every member gets the same bits. `repeated` says that the
  /// code may run again with no barrier in between.
  Vals reduce(Vals state, bool repeated);
  /// The same within one block, where only the first member needs the result.
  /// A barrier must come before the next reduction.
  Vals reduceToFirst(Vals state);

private:
  /// A scope is the blocks and the parts whose partial results are combined in
  /// one step.
  struct Scope {
    int64_t blocks;
    Coordinate part;
  };

  Val getClusterRank();
  int64_t countSlots(const Scope &scope) const;
  Val getSlot(Val part, Val parts) const;
  Vals reduceLanes(Vals state, int64_t lanes, bool broadcast);
  bool canGather(const Scope &scope) const;
  Vals gather(Vals state, const Scope &scope, bool repeated);
  Vals reduceByTree(Vals state, const Scope &scope, bool broadcast = true);
  Vals transfer(ArrayRef<Val> state, const Scope &scope, Val sends,
                Val receives, Val source, bool isLast);

  DeviceBuilder &b;
  const Reduction &reduction;
  const ThreadTeam &threads;
  int64_t blocks;
  std::optional<Buffer> staging;
};

/// Holds the result of a reduction over blocks, and the condition that this
/// block has it.
struct GridResult {
  Vals state;
  Val valid;
};

/// Reduces over the threads and blocks of a team. With `broadcast` every block
/// gets the result, and otherwise only the last to arrive.
GridResult reduceOverGrid(DeviceBuilder &b, const Reduction &reduction,
                          const ThreadTeam &threads, const BlockTeam &blocks,
                          Vals state, bool broadcast);

} // namespace mlir::fuser

#endif // FUSER_LIB_CONVERSION_REDUCTIONS_LEVELS_H
