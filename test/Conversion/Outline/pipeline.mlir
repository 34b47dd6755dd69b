// RUN: fuser-opt %s --allow-unregistered-dialect --fuser-to-ptx \
// RUN:   | FileCheck %s --implicit-check-not=fuser.

// CHECK-LABEL: func @unregistered(%arg0: tensor<4xf32>)
// CHECK: call @unregistered_fusion0(
// CHECK: "other.op"
// CHECK: call @unregistered_fusion1(
func.func @unregistered(%x: tensor<4xf32>) -> tensor<4xf32> {
  %e = math.exp %x : tensor<4xf32>
  %p = "other.op"(%e) : (tensor<4xf32>) -> tensor<4xf32>
  %y = math.sin %p : tensor<4xf32>
  return %y : tensor<4xf32>
}

// CHECK-LABEL: module @inner
// CHECK: func @nested(%arg0: memref
// CHECK: gpu.launch_func
// CHECK: gpu.binary
module @outer {
  module @inner {
    func.func @nested(%x: tensor<4xf32>) -> tensor<4xf32> {
      %y = math.exp %x : tensor<4xf32>
      return %y : tensor<4xf32>
    }
  }
}
