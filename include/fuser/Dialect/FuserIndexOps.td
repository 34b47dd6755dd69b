// The ops that write or combine elements at places that the data names.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_DIALECT_FUSERINDEXOPS_TD
#define FUSER_DIALECT_FUSERINDEXOPS_TD

include "fuser/Dialect/FuserInterfaces.td"

def Fuser_PlaceOp : Fuser_Op<"place",
    [AttrSizedOperandSegments, AllElementTypesMatch<["updates", "result"]>,
     DeclareOpInterfaceMethods<Fuser_TensorOpInterface>]> {
  let summary = "Says where `fuser.put` is to write each element";
  let description = [{
    All operands have one shape. An element goes to its own index, except on
    `axes`, where `indices` say. Where `mask` is false it goes nowhere. The one
    user of the result is a `fuser.put`. The two are apart because a kernel
    loops over the updates, however large their destination is.
  }];
  let arguments = (ins Fuser_Tensor:$updates,
                       Variadic<Fuser_IndexTensor>:$indices,
                       Optional<RankedTensorOf<[I1]>>:$mask,
                       DenseI64ArrayAttr:$axes);
  // The effect keeps two equal ops, which serve two writes, from being merged.
  let results = (outs Res<Fuser_Tensor, "", [MemAlloc]>:$result);
  let assemblyFormat = [{
    $updates `at` ` ` `[` $indices `]` `axes` $axes (`if` $mask^)? attr-dict
    `:` functional-type(operands, $result)
  }];
  let hasVerifier = 1;
}

def Fuser_PutOp : Fuser_Op<"put",
    [Pure, AllElementTypesMatch<["placed", "destination"]>,
     AllTypesMatch<["destination", "result"]>]> {
  let summary = "Replaces some elements of a tensor, or combines others into them";
  let description = [{
    Without a combiner, no two updates may have one place. With `add`, `max` or
    `min`, which take 32-bit and 64-bit integers, the order does not matter. An
    index out of range writes nothing and raises the fault flag.

    Only the written elements are touched if the result overwrites the argument
    that is its destination, or if nothing else reads the destination.

    ```mlir
    %rows = fuser.place %k at [%slots] axes [0]
        : (tensor<?x64xf32>, tensor<?x64xi64>) -> tensor<?x64xf32>
    %new = fuser.put %rows into %cache : tensor<?x64xf32> into tensor<?x64xf32>
    ```
  }];
  let arguments = (ins Fuser_Tensor:$destination, Fuser_Tensor:$placed,
                       OptionalAttr<Fuser_CombinerAttr>:$kind);
  let results = (outs Fuser_Tensor:$result);
  let assemblyFormat = [{
    $placed `into` $destination (`with` `` $kind^)? attr-dict
    `:` type($placed) `into` type($destination)
  }];
  let hasVerifier = 1;
}

def Fuser_ReduceRangeOp : Fuser_TensorOp<"reduce_range",
    ["getAxisMap", "getAccess", "buildElements"],
    [AllElementTypesMatch<["source", "result"]>]> {
  let summary = "Combines, in order, a range of elements along one axis";
  let description = [{
    The result has the shape of `begin` and `end`, as has `source` off that
    axis. Each element combines the positions from its `begin` up to its `end`
    that the axis has. One thread does that, so the ranges should be short.

    ```mlir
    %sums = fuser.reduce_range add %x from %begin to %end axis 0
        : (tensor<?xf32>, tensor<8xi32>, tensor<8xi32>) -> tensor<8xf32>
    ```
  }];
  let arguments = (ins Fuser_CombinerAttr:$kind, Fuser_Tensor:$source,
                       RankedTensorOf<[I32]>:$begin, RankedTensorOf<[I32]>:$end,
                       I64Attr:$axis);
  let results = (outs Fuser_Tensor:$result);
  let assemblyFormat = [{
    $kind $source `from` $begin `to` $end `axis` $axis attr-dict
    `:` functional-type(operands, $result)
  }];
}

#endif // FUSER_DIALECT_FUSERINDEXOPS_TD
