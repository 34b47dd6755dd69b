//===- Tiny.td - A dialect with two ops --------------------*- tablegen -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

include "mlir/IR/OpBase.td"

def Tiny_Dialect : Dialect {
  let name = "tiny";
  let cppNamespace = "::tiny";
}

def LayerNormOp : Op<Tiny_Dialect, "layer_norm", [AllTypesMatch<["x", "y"]>]> {
  let summary = "Gives each row a mean of 0 and a variance of 1";
  let arguments = (ins 2DTensorOf<[F32]>:$x, F32Attr:$epsilon);
  let results = (outs 2DTensorOf<[F32]>:$y);
  let assemblyFormat = "$x `,` $epsilon attr-dict `:` type($x)";
}

def MatmulOp : Op<Tiny_Dialect, "matmul"> {
  let summary = "The product of two matrices";
  let arguments = (ins 2DTensorOf<[F32]>:$a, 2DTensorOf<[F32]>:$b);
  let results = (outs 2DTensorOf<[F32]>:$c);
  let assemblyFormat = "operands attr-dict `:` functional-type(operands, results)";
}
