// RUN: fuser-opt %s --convert-linalg-to-fuser=explain --verify-diagnostics | FileCheck %s

// CHECK-LABEL: @in_order
// CHECK: fuser.map
// CHECK: linalg.fill
// CHECK: linalg.matmul
// CHECK: call @effect
// CHECK: scf.if
// CHECK-NEXT: linalg.exp
// CHECK: fuser.map
func.func @in_order(%x: tensor<4x4xf32>, %flag: i1) -> tensor<4x4xf32> {
  %zero = arith.constant 0.0 : f32
  %empty = tensor.empty() : tensor<4x4xf32>
  %a = linalg.exp ins(%x : tensor<4x4xf32>) outs(%empty : tensor<4x4xf32>) -> tensor<4x4xf32>
  %init = linalg.fill ins(%zero : f32) outs(%empty : tensor<4x4xf32>) -> tensor<4x4xf32>
  // expected-remark @below {{linalg.matmul stays: it reuses its inputs}}
  %b = linalg.matmul ins(%a, %a : tensor<4x4xf32>, tensor<4x4xf32>) outs(%init : tensor<4x4xf32>) -> tensor<4x4xf32>
  call @effect() : () -> ()
  %c = scf.if %flag -> tensor<4x4xf32> {
    %inner = linalg.exp ins(%b : tensor<4x4xf32>) outs(%empty : tensor<4x4xf32>) -> tensor<4x4xf32>
    scf.yield %inner : tensor<4x4xf32>
  } else {
    scf.yield %b : tensor<4x4xf32>
  }
  %d = linalg.abs ins(%c : tensor<4x4xf32>) outs(%empty : tensor<4x4xf32>) -> tensor<4x4xf32>
  return %d : tensor<4x4xf32>
}
func.func private @effect()

// CHECK-LABEL: @obstacles
// CHECK-NOT: fuser.
func.func @obstacles(%buffer: memref<4xf32>, %z: tensor<4xcomplex<f32>>, %x: tensor<4xf32>, %square: tensor<4x4xf32>, %s: tensor<f32>)
    -> (tensor<4xcomplex<f32>>, tensor<4xf32>, tensor<f32>) {
  // expected-remark @below {{it works on buffers}}
  linalg.copy ins(%buffer : memref<4xf32>) outs(%buffer : memref<4xf32>)
  // expected-remark @below {{an operand's type is not supported}}
  %copy = linalg.copy ins(%z : tensor<4xcomplex<f32>>) outs(%z : tensor<4xcomplex<f32>>) -> tensor<4xcomplex<f32>>
  // expected-remark @below {{an indexing map does more than permute and broadcast}}
  %diagonal = linalg.generic {indexing_maps = [affine_map<(i) -> (i, i)>, affine_map<(i) -> (i)>], iterator_types = ["parallel"]}
      ins(%square : tensor<4x4xf32>) outs(%x : tensor<4xf32>) {
  ^bb0(%a: f32, %unused: f32):
    linalg.yield %a : f32
  } -> tensor<4xf32>
  // expected-remark @below {{a result is not accumulated by one associative op}}
  %difference = linalg.reduce { arith.subf } ins(%x : tensor<4xf32>) outs(%s : tensor<f32>) dimensions = [0]
  return %copy, %diagonal, %difference : tensor<4xcomplex<f32>>, tensor<4xf32>, tensor<f32>
}
