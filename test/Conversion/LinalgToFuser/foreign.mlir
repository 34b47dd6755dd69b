// RUN: fuser-opt %s --convert-linalg-to-fuser=explain --verify-diagnostics | FileCheck %s

// CHECK-LABEL: @in_order
// CHECK: fuser.map
// CHECK: linalg.fill
// CHECK: linalg.matmul
// CHECK: call @effect
// CHECK: scf.if
// CHECK-NEXT: fuser.map
// CHECK: scf.yield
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
func.func @obstacles(%buffer: memref<4xf32>, %z: tensor<4xcomplex<f32>>, %x: tensor<4xf32>, %s: tensor<f32>)
    -> (tensor<4xcomplex<f32>>, tensor<4xf32>, tensor<f32>) {
  // expected-remark @below {{kernels take no memref<4xf32>}}
  linalg.copy ins(%buffer : memref<4xf32>) outs(%buffer : memref<4xf32>)
  // expected-remark @below {{kernels take no tensor<4xcomplex<f32>>}}
  %copy = linalg.copy ins(%z : tensor<4xcomplex<f32>>) outs(%z : tensor<4xcomplex<f32>>) -> tensor<4xcomplex<f32>>
  // expected-remark @below {{a kernel cannot hold the 'func.call' in its body}}
  %called = linalg.map ins(%x : tensor<4xf32>) outs(%x : tensor<4xf32>) (%a: f32, %unused: f32) {
    %b = func.call @elsewhere(%a) : (f32) -> f32
    linalg.yield %b : f32
  }
  // expected-remark @below {{its steps must run one after the other}}
  %quotient = linalg.reduce { arith.divf } ins(%x : tensor<4xf32>) outs(%s : tensor<f32>) dimensions = [0]
  return %copy, %called, %quotient : tensor<4xcomplex<f32>>, tensor<4xf32>, tensor<f32>
}
func.func private @elsewhere(f32) -> f32
