// Which launches of a host function must wait for which.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_LIB_CONVERSION_FUSERTOGPU_LAUNCHGRAPH_H
#define FUSER_LIB_CONVERSION_FUSERTOGPU_LAUNCHGRAPH_H

#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "llvm/ADT/SetVector.h"

namespace mlir::fuser {

/// The launches between two ops that none of them may cross.
class LaunchGraph {
public:
  struct Node {
    gpu::LaunchFuncOp launch;
    gpu::GPUFuncOp kernel;
    /// The later launches that conflict with it over some buffer.
    SmallVector<unsigned> successors;
    unsigned numPredecessors = 0;
    /// The temporaries that it is given.
    SmallVector<Value> temporaries;
    /// The size of those that it is the first to use; nothing if it is dynamic.
    std::optional<int64_t> newBytes = 0;
    /// Whether it is the last to use one.
    bool frees = false;
  };

  static std::vector<LaunchGraph> build(Block &body,
                                        SymbolTableCollection &symbols);

  /// Puts the launches in this order. The buffers of a group are live together,
  /// and for no longer than they must be.
  void reorder(ArrayRef<SmallVector<unsigned>> groups);

  /// In the order of the function.
  std::vector<Node> nodes;
  /// Whether one of them writes an argument, as a step of a loop does its
  /// state.
  bool updatesArgument = false;

private:
  /// The launches that have used a buffer since all of it was last written.
  struct History {
    SmallVector<unsigned> writers, readers, pieceWriters;
  };

  LogicalResult add(Operation *op, SymbolTableCollection &symbols);
  LogicalResult add(gpu::LaunchFuncOp launch, gpu::GPUFuncOp kernel);
  void addAccess(Value buffer, bool writes, bool isPiece);
  void findTemporaries();
  void place(Operation *op);

  /// The ops that go with the launches: those on the buffers that are made
  /// here.
  llvm::SetVector<Operation *> floating;
  DenseSet<Operation *> placed;
  DenseMap<Value, History> histories;
  /// For each temporary, the op that frees it and the launches that use it.
  DenseMap<Value, Operation *> deallocations;
  DenseMap<Value, unsigned> numUsers;
  Operation *end = nullptr;
};

} // namespace mlir::fuser

#endif // FUSER_LIB_CONVERSION_FUSERTOGPU_LAUNCHGRAPH_H
