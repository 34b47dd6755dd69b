// A tensor that several kernels write, each its own piece.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_DIALECT_FUSERPIECEOPS_TD
#define FUSER_DIALECT_FUSERPIECEOPS_TD

include "fuser/Dialect/FuserInterfaces.td"

def Fuser_AssembleOp
    : Fuser_Op<"assemble", [Pure, SameOperandsAndResultElementType]> {
  let summary = "Joins tensors that are stored side by side in the first place";
  let description = [{
    The result is that of `fuser.cat`, but the op is in no kernel and moves
    nothing. Each piece is a kernel's result with no other use, which that
    kernel writes straight into its part of the whole. `order` lists the axes of
    the whole from the largest stride to the smallest.

    `--fuser-split-cat` makes this op and `--fuser-lower-to-loops` removes it.

    ```mlir
    %y = fuser.assemble %a, %b axis 0 order [0]
        : (tensor<3xf32>, tensor<?xf32>) -> tensor<?xf32>
    ```
  }];
  let arguments = (ins Variadic<Fuser_Tensor>:$pieces, I64Attr:$axis,
                       DenseI64ArrayAttr:$order);
  let results = (outs Fuser_Tensor:$result);
  let assemblyFormat = [{
    $pieces `axis` $axis `order` $order attr-dict
    `:` functional-type($pieces, $result)
  }];
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    /// The op of which `tensor` is a piece, or null.
    static AssembleOp ofPiece(Value tensor);

    SmallVector<Expr> getShape(const Sizes &sizes);
    /// How the whole lies in memory, and how each piece does.
    Layout getLayout();
    SmallVector<Layout, 0> getPieceLayouts(const Sizes &sizes);
  }];
}

#endif // FUSER_DIALECT_FUSERPIECEOPS_TD
