// The online softmax that also weighs values, as attention does.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_DIALECT_FUSERSOFTMAXOPS_TD
#define FUSER_DIALECT_FUSERSOFTMAXOPS_TD

include "fuser/Dialect/FuserInterfaces.td"

def Fuser_SoftmaxSumOp : Fuser_TensorOp<"softmax_sum", ["getIterKinds"],
    [DeclareOpInterfaceMethods<Fuser_ReductionOpInterface>]> {
  let summary = "`max_sum_exp` of scores, and the sum of `exp(score - m) * value`";
  let description = [{
    The last result over the second is the mean of the values under a softmax
    of the scores. With three inputs the op merges partial states. With the
    attribute `fuser.coarse`, the exponentials are those of `fastmath<afn>`.

    Where the values have 16 bits, a weight may keep only twice their precision.
    A value whose score is -inf need not be read, so it should be finite.

    ```mlir
    %m, %sum, %weighted = fuser.softmax_sum %scores, %values axes [1]
        : (tensor<64x?xf32>, tensor<64x?xbf16>)
        -> (tensor<64xf32>, tensor<64xf32>, tensor<64xf32>)
    ```
  }];
  let arguments = (ins Variadic<RankedTensorOf<[F16, BF16, F32]>>:$inputs,
                       DenseI64ArrayAttr:$axes);
  let results = (outs RankedTensorOf<[F32]>:$max, RankedTensorOf<[F32]>:$sum,
                      RankedTensorOf<[F32]>:$weighted);
  let assemblyFormat =
      "$inputs `axes` $axes attr-dict `:` functional-type($inputs, results)";
  let extraClassDeclaration = [{
    /// What a score weighs among those whose maximum is `max`.
    ::mlir::Value buildWeight(LaneBuilder &builder, ::mlir::Value score,
                              ::mlir::Value max);
  }];
}

#endif // FUSER_DIALECT_FUSERSOFTMAXOPS_TD
