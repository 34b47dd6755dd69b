// What the pieces of a concatenation compute, and the ops that follow it.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_LIB_TRANSFORMS_CATPIECES_H
#define FUSER_LIB_TRANSFORMS_CATPIECES_H

#include "fuser/Analysis/SizeAnalysis.h"
#include "fuser/Dialect/FuserOps.h"

namespace mlir::fuser {

/// Whether the pieces are contiguous along different axes. No tile suits them
/// all, so one would be transposed beforehand. `grain` is the whole's axis.
bool hasTwoGrains(CatOp cat, int64_t grain, const SizeAnalysis &sizes);

/// Whether a piece takes a transcendental function, which the cat's kernel
/// would compute for the elements of all the others too.
bool isDear(Value piece);

/// Whether the kernel of a norm, a sort or a scan holds all of a piece, and
/// could store it. The cat's kernel would have to read it again.
bool isHeld(Value piece, const SizeAnalysis &sizes);

/// The ops between a `fuser.cat` and the one tensor that anything else reads.
/// They reduce nothing, and treat all positions along the joined axis alike.
/// There are none if two such tensors are read.
class Epilogue {
public:
  Epilogue(CatOp cat, const SizeAnalysis &sizes);

  /// The last op's result, or else the cat's.
  Value getResult() const { return result; }
  /// Where the joined axis is in that.
  int64_t getAxis() const { return axes.lookup(result.getDefiningOp()); }
  /// The cat, and then the others in the order of the block.
  ArrayRef<Operation *> getOps() const { return ops; }
  /// Applies the ops to each piece, and to its part of their other operands.
  SmallVector<Value> applyToPieces(OpBuilder &builder);

private:
  std::optional<int64_t> follow(OpOperand &use, int64_t axis);

  CatOp cat;
  const SizeAnalysis &sizes;
  SmallVector<Expr> lengths;
  SmallVector<Operation *> ops;
  /// Where the joined axis is in each op's results, and in its operands.
  DenseMap<Operation *, int64_t> axes;
  DenseMap<OpOperand *, int64_t> operandAxes;
  Value result;
};

} // namespace mlir::fuser

#endif // FUSER_LIB_TRANSFORMS_CATPIECES_H
