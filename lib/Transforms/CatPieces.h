// What the pieces of a concatenation compute, and the maps that follow it.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_LIB_TRANSFORMS_CATPIECES_H
#define FUSER_LIB_TRANSFORMS_CATPIECES_H

#include "fuser/Analysis/SizeAnalysis.h"
#include "fuser/Dialect/FuserOps.h"

namespace mlir::fuser {

/// Whether one kernel for all of the pieces would do more than a kernel for
/// each. `grain` is the axis along which the whole is contiguous.
bool doPiecesDiffer(CatOp cat, int64_t grain, const SizeAnalysis &sizes);

/// Whether the kernel of a norm, a sort or a scan holds all of a piece, and
/// could store it. The cat's kernel would have to read it again.
bool isHeld(Value piece, const SizeAnalysis &sizes);

/// The maps between a `fuser.cat` and the one tensor that anything else reads.
/// There are none if the cat has another kind of reader.
class Epilogue {
public:
  Epilogue(CatOp cat, const SizeAnalysis &sizes);

  /// The last map's result, or else the cat's.
  Value getResult() const { return result; }
  /// Applies the maps to each piece, and to its part of their other operands.
  SmallVector<Value> applyToPieces(OpBuilder &builder);

private:
  CatOp cat;
  const SizeAnalysis &sizes;
  SmallVector<Expr> lengths;
  /// In the order of the block.
  SmallVector<Operation *> maps;
  Value result;
};

} // namespace mlir::fuser

#endif // FUSER_LIB_TRANSFORMS_CATPIECES_H
