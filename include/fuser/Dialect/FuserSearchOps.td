// The reduction that finds a threshold without sorting.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_DIALECT_FUSERSEARCHOPS_TD
#define FUSER_DIALECT_FUSERSEARCHOPS_TD

include "fuser/Dialect/FuserInterfaces.td"

def Fuser_SearchOp : Fuser_TensorOp<"search", ["getIterKinds", "getAxisMap"],
    [DeclareOpInterfaceMethods<Fuser_ReductionOpInterface>]> {
  let summary = "The largest threshold below which the keys weigh at most `limit`";
  let description = [{
    Keys and the threshold are unsigned, and below 2 to the power of `bits`. No
    weight may be negative. The threshold is then the key at which a running sum
    in sorted order would first pass the limit, and `below` is the weight of the
    smaller keys. Both are 0 for a negative limit.

    It is a reduction that runs in rounds. Each sums the weights below a few
    pivots, and so finds some more bits of the threshold. Its states are those
    sums, and so it has no partial results.

    ```mlir
    %threshold, %below = fuser.search %keys, %weights, %limit axis 1 bits 32
        : (tensor<?x?xi32>, tensor<?x?xf32>, tensor<?xf32>)
        -> (tensor<?xi32>, tensor<?xf32>)
    ```
  }];
  let arguments = (ins RankedTensorOf<[I32]>:$keys, RankedTensorOf<[F32]>:$weights,
                       RankedTensorOf<[F32]>:$limit, I64Attr:$axis,
                       ConfinedAttr<I64Attr, [IntPositive, IntMaxValue<32>]>:$bits);
  let results = (outs RankedTensorOf<[I32]>:$threshold,
                      RankedTensorOf<[F32]>:$below);
  let assemblyFormat = [{
    $keys `,` $weights `,` $limit `axis` $axis `bits` $bits attr-dict
    `:` functional-type(operands, results)
  }];
  let extraClassDeclaration = [{
    int64_t countRounds();
    /// The pivots of a round, which follow the operands in each of its items.
    ::llvm::SmallVector<::mlir::Value>
    buildPivots(LaneBuilder &builder, ::mlir::Value threshold, ::mlir::Value round);
  }];
}

#endif // FUSER_DIALECT_FUSERSEARCHOPS_TD
