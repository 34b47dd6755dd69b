// Decides which ops share a kernel, and which values are stored.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_LIB_SCHEDULE_SEGMENTER_H
#define FUSER_LIB_SCHEDULE_SEGMENTER_H

// Only some ops have a place of their own: the *roots*, which are the
// collectives and whatever the rest of the function uses. The other ops float.
// Each root brings along the floating ops that it needs, its *cone*, and joins
// the latest segment that it reads, or one that reads the same inputs.
//
// A join saves a launch and never adds bytes. But it may force a tensor across
// the grain, or leave the chip idle. So where that can matter, the kernels are
// built both ways, and the cost model prices them. A value that only kernels
// read is stored in the order in which it is computed. `Recomputation` weighs
// storing a floating value against computing it again.

#include "Kernels.h"
#include "Recomputation.h"
#include "fuser/Dialect/FuserIndexOps.h"

namespace mlir::fuser {

/// The floating ops behind a value, and the tensors that they start from.
struct Cone {
  llvm::SetVector<Operation *> ops;
  llvm::SetVector<Value> leaves;
};

class Segmenter {
public:
  Segmenter(func::FuncOp function, bool whole)
      : schedule(function), trials(function), recomputation(schedule),
        whole(whole) {}
  SmallVector<Segment, 0> run(Block &body);

private:
  /// Pricing commits guards, after which there is a new analysis.
  const SizeAnalysis &getSizes() const { return schedule.getSizes(); }
  bool floats(Value tensor) const {
    return tensor.getDefiningOp<TensorOpInterface>() &&
           !homes.contains(tensor.getDefiningOp());
  }
  void addToCone(Operation *op, Cone &cone,
                 function_ref<bool(Value)> isLoaded = nullptr) const;
  Cone getCone(Operation *op) const;
  bool isTooLarge(TensorOpInterface op);
  bool isCheaperToStore(Value tensor);
  void storeSharedValues(Operation *root, size_t joined);
  std::string getObjection(const Segment &segment);
  void chooseStrideOrder(Operation *op);
  bool isWorthPricing(const Segment &segment);
  std::optional<Price> appraise(Segment segment);
  double getTime(const Segment &segment);
  std::string weighJoin(size_t number, const Segment &joined, Operation *root,
                        ArrayRef<Value> outputs);
  bool storeOperandIfCheaper(Operation *root);
  std::string join(size_t number, Operation *root, ArrayRef<Value> outputs);
  llvm::SetVector<size_t> findRelated(Operation *root, const Cone &cone) const;
  SmallVector<size_t> findPartners(Operation *root);
  size_t isolate(PlaceOp write);
  void place(Operation *root, ArrayRef<Value> outputs);
  void require(Value tensor);
  void finishBefore(Operation *effect);
  bool isReadSource(OpOperand &use) const;
  void visitOutsider(Operation *op);

  Schedule schedule;
  KernelBuilder trials;
  Recomputation recomputation;
  bool whole;
  SmallVector<Segment, 0> segments;
  /// The segments from this one on can still grow.
  size_t firstOpen = 0;
  /// The segment of each root, and the first one to compute each floating op.
  DenseMap<Operation *, size_t> homes, firstComputed;
  /// The segments that load or compute each tensor.
  DenseMap<Value, llvm::SmallSetVector<size_t, 2>> holders;
  /// For each floating op, no less than the ops of its cone.
  DenseMap<Operation *, size_t> coneBounds;
};

} // namespace mlir::fuser

#endif // FUSER_LIB_SCHEDULE_SEGMENTER_H
