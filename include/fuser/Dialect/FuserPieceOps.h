// A tensor that several kernels write, each its own piece.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_DIALECT_FUSERPIECEOPS_H
#define FUSER_DIALECT_FUSERPIECEOPS_H

#include "fuser/Dialect/FuserInterfaces.h"

#define GET_OP_CLASSES
#include "fuser/Dialect/FuserPieceOps.h.inc"

namespace mlir::fuser {

/// Numbers the copy that makes a piece, which keeps it apart from equal ones.
/// On a view of the host, it promises that no other piece overlaps the view.
inline constexpr StringLiteral kPieceAttrName = "fuser.piece";

} // namespace mlir::fuser

#endif // FUSER_DIALECT_FUSERPIECEOPS_H
