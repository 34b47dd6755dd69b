// The ops whose results depend on the order of elements along an axis.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_DIALECT_FUSERORDEROPS_TD
#define FUSER_DIALECT_FUSERORDEROPS_TD

include "fuser/Dialect/FuserInterfaces.td"

def Fuser_SortOp : Fuser_TensorOp<"sort", ["getIterKinds", "addSizeChecks"]> {
  let summary = "Sorts keys along one axis, stably";
  let description = [{
    NaN is largest, the two zeros are equal, and ties keep the lower index
    first in either direction. Payloads move with their keys. A negative axis
    counts from the end. `sort_with` sets the algorithm.

    ```mlir
    %v, %i = fuser.sort %x axis 1 descending
        : (tensor<?x?xf32>) -> (tensor<?x?xf32>, tensor<?x?xi64>)
    ```
  }];
  let arguments = (ins Fuser_Tensor:$keys, Variadic<Fuser_Tensor>:$payloads,
                       I64Attr:$axis, UnitAttr:$descending,
                       UnitAttr:$is_unsigned,
                       OptionalAttr<Fuser_SortAlgorithmAttr>:$algorithm);
  let results = (outs Fuser_Tensor:$values, Fuser_IndexTensor:$indices,
                      Variadic<Fuser_Tensor>:$sorted_payloads);
  let assemblyFormat = [{
    $keys (`,` $payloads^)? `axis` $axis
    oilist(`descending` $descending | `unsigned` $is_unsigned)
    (`with` `` $algorithm^)? attr-dict `:` functional-type(operands, results)
  }];
}

def Fuser_TopkOp : Fuser_TensorOp<"topk",
    ["getIterKinds", "getAxisMap", "getDomain", "getAccess", "addSizeChecks"]> {
  let summary = "The `k` largest or smallest elements along one axis";
  let description = [{
    The order is that of `fuser.sort`. `bound` promises that `k` is no larger,
    which is what lets a kernel select where it would have to sort;
    `--fuser-legalize-topk` proves or guards it.

    ```mlir
    %v, %i = fuser.topk %x, %k axis -1
        : (tensor<?x?xf32>) -> (tensor<?x?xf32>, tensor<?x?xi64>)
    ```
  }];
  let arguments = (ins Fuser_Tensor:$source, Index:$k, I64Attr:$axis,
                       UnitAttr:$smallest, UnitAttr:$unsorted,
                       UnitAttr:$is_unsigned,
                       OptionalAttr<ConfinedAttr<I64Attr, [IntPositive]>>:$bound,
                       OptionalAttr<Fuser_SortAlgorithmAttr>:$algorithm);
  let results = (outs Fuser_Tensor:$values, Fuser_IndexTensor:$indices);
  let assemblyFormat = [{
    $source `,` $k `axis` $axis
    oilist(`smallest` $smallest | `unsorted` $unsorted | `unsigned` $is_unsigned
           | `bound` $bound) (`with` `` $algorithm^)?
    attr-dict `:` `(` type($source) `)` `->` `(` type($values) `,` type($indices) `)`
  }];
}

def Fuser_ScanOp : Fuser_TensorOp<"scan", ["getIterKinds"], [IsolatedFromAbove]> {
  let summary = "The running combination along one axis, each element included";
  let description = [{
    The combiner is built in, or is a region that takes an earlier and a later
    tuple. It must be associative, but need not be commutative. The second
    example is the recurrence `h[i] = a[i] * h[i - 1] + b[i]`.

    ```mlir
    %y = fuser.scan add %x axis 1 : tensor<?x?xf32> -> tensor<?x?xf32>
    %p, %h = fuser.scan %a, %b axis 0 identity [1.0 : f32, 0.0 : f32]
        : tensor<?xf32>, tensor<?xf32> -> tensor<?xf32>, tensor<?xf32> {
    ^bb0(%a0: f32, %b0: f32, %a1: f32, %b1: f32):
      %gain = arith.mulf %a0, %a1 : f32
      %state = math.fma %a1, %b0, %b1 : f32
      fuser.yield %gain, %state : f32, f32
    }
    ```
  }];
  let arguments = (ins OptionalAttr<Fuser_CombinerAttr>:$kind,
                       Variadic<Fuser_Tensor>:$inputs, I64Attr:$axis,
                       OptionalAttr<ArrayAttr>:$identities);
  let results = (outs Variadic<Fuser_Tensor>:$outputs);
  let regions = (region VariadicRegion<SizedRegion<1>>:$combiner);
  let builders = [
    OpBuilder<(ins "::mlir::Type":$type, "Combiner":$kind,
                   "::mlir::Value":$source, "int64_t":$axis), [{
      build($_builder, $_state, type,
            CombinerAttr::get($_builder.getContext(), kind), source, axis,
            ::mlir::ArrayAttr(), /*combinerCount=*/0);
    }]>
  ];
  let assemblyFormat = [{
    `` custom<Combiner>($kind) $inputs `axis` $axis (`identity` $identities^)?
    attr-dict `:` type($inputs) `->` type($outputs) ($combiner^)?
  }];
  let hasRegionVerifier = 1;
  let useCustomPropertiesEncoding = 1;
}

def Fuser_ScatterOp : Fuser_TensorOp<"scatter",
    ["getIterKinds", "getAxisMap", "getAccess", "addSizeChecks"],
    [AllElementTypesMatch<["source", "updates", "result"]>]> {
  let summary = "Replaces the elements that `indices` names along one axis";
  let description = [{
    `indices` and `updates` have one shape, as has `source` off that axis.
    Among equal indices the last wins. An index out of range writes nothing and
    raises the fault flag.
  }];
  let arguments = (ins Fuser_Tensor:$source, Fuser_IndexTensor:$indices,
                       Fuser_Tensor:$updates, I64Attr:$axis);
  let results = (outs Fuser_Tensor:$result);
  let assemblyFormat = [{
    $source `,` $indices `,` $updates `axis` $axis attr-dict
    `:` functional-type(operands, $result)
  }];
}

#endif // FUSER_DIALECT_FUSERORDEROPS_TD
