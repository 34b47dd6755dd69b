// What a function gets from outside its kernels: foreign ops and constants.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_DIALECT_FUSERFOREIGNOPS_TD
#define FUSER_DIALECT_FUSERFOREIGNOPS_TD

include "fuser/Dialect/FuserInterfaces.td"
include "mlir/IR/BuiltinAttributeInterfaces.td"

def Fuser_ForeignOp : Fuser_Op<"foreign", [AttrSizedOperandSegments,
    DeclareOpInterfaceMethods<MemoryEffectsOpInterface>]> {
  let summary = "An op that whoever runs the function computes";
  let description = [{
    The segmenter cuts around this op, and the runtime calls back for it between
    two launches. `callee` says which op it is, and `options` go to the callback
    as they are. `sizes` holds the dynamic extents of all results, in order.

    The callback fills row-major results. Its tensor operands are row-major too,
    and are copied where they are not, unless `strided` says that it takes any
    strides. It must not change them.

    With `effects` it does more than compute its results. It then always runs,
    and no op that reads memory moves across it.

    ```mlir
    %c = fuser.foreign "matmul"(%a, %b) sizes [%m] strided
        : (tensor<?x64xf32>, tensor<64x8xf32>) -> tensor<?x8xf32>
    ```
  }];
  let arguments = (ins StrAttr:$callee, Variadic<Fuser_TensorOrScalar>:$inputs,
                       Variadic<Index>:$sizes, UnitAttr:$strided,
                       UnitAttr:$has_effects,
                       OptionalAttr<DictionaryAttr>:$options);
  let results = (outs Variadic<Fuser_Tensor>:$outputs);
  let assemblyFormat = [{
    $callee `(` $inputs `)` (`sizes` ` ` `[` $sizes^ `]`)?
    oilist(`strided` $strided | `effects` $has_effects | `with` $options)
    attr-dict `:` functional-type($inputs, $outputs)
  }];
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    /// The extents of one of its results.
    SmallVector<OpFoldResult> getMixedSizes(Value result);
  }];
}

def Fuser_CallForeignOp : Fuser_Op<"call_foreign", [AttrSizedOperandSegments]> {
  let summary = "A foreign op on device memory";
  let description = [{
    `--fuser-lower-to-loops` makes this op of `fuser.foreign`. It reads `inputs`
    and fills `outputs`, after the launches before it.
  }];
  let arguments = (ins StrAttr:$callee,
      Variadic<AnyTypeOf<[MemRefOf<[Fuser_Element]>, Fuser_Scalar]>>:$inputs,
      Variadic<MemRefOf<[Fuser_Element]>>:$outputs,
      OptionalAttr<DictionaryAttr>:$options);
  let assemblyFormat = [{
    $callee (`ins` `(` $inputs^ `:` type($inputs) `)`)?
    (`outs` `(` $outputs^ `:` type($outputs) `)`)? (`with` $options^)? attr-dict
  }];
}

def Fuser_DeviceConstantOp : Fuser_Op<"device_constant", [Pure]> {
  let summary = "Device memory that holds a constant, in row-major order";
  let description = [{
    `--fuser-lower-to-loops` makes this op of an `arith.constant` tensor. The
    memory is filled once, and nothing may write to it.

    ```mlir
    %w = fuser.device_constant dense<[1.0, 2.0]> : tensor<2xf32> -> memref<2xf32>
    ```
  }];
  let arguments = (ins ElementsAttr:$value);
  let results = (outs StaticShapeMemRefOf<[Fuser_Element]>:$result);
  let assemblyFormat = "$value attr-dict `->` type($result)";
  let hasVerifier = 1;
}

#endif // FUSER_DIALECT_FUSERFOREIGNOPS_TD
