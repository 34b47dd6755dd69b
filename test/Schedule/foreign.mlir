// RUN: fuser-opt %s --fuser-segment | fuser-opt | FileCheck %s
// RUN: fuser-opt %s --fuser-to-ptx="stop-after=gpu" | fuser-opt | FileCheck %s --check-prefix=PLAN

// What does not feed the op waits, and joins the kernel after it.
// CHECK-LABEL: @around
// CHECK: %[[E:.*]] = fuser.kernel "exp"
// CHECK: fuser.foreign "product"(%[[E]], %arg1) sizes [%{{.*}}]
// CHECK: fuser.kernel "sin"
// CHECK-NOT: fuser.kernel
// PLAN-LABEL: @around
// PLAN: gpu.launch_func
// PLAN: fuser.call_foreign "product" ins({{.*}}) outs({{.*}} : memref<?x8xf32>) with {alpha = 2 : i64}
// PLAN: gpu.launch_func
func.func @around(%x: tensor<?x8xf32>, %w: tensor<8x8xf32>) -> tensor<?x8xf32> {
  %n = fuser.dim %x, 0 : tensor<?x8xf32>
  %s = math.sin %x : tensor<?x8xf32>
  %e = math.exp %x : tensor<?x8xf32>
  %p = fuser.foreign "product"(%e, %w) sizes [%n] with {alpha = 2}
      : (tensor<?x8xf32>, tensor<8x8xf32>) -> tensor<?x8xf32>
  %y = arith.addf %p, %s : tensor<?x8xf32>
  return %y : tensor<?x8xf32>
}

// CHECK-LABEL: @views
// CHECK-NOT: fuser.kernel
// CHECK: %[[T:.*]] = fuser.permute
// CHECK: fuser.foreign "any"(%[[T]]) strided
// CHECK: %[[R:.*]] = fuser.reshape
// CHECK: fuser.foreign "row_major"(%[[R]])
// CHECK: %[[K:.*]] = fuser.kernel "permute"
// CHECK: fuser.foreign "row_major"(%[[K]])
func.func @views(%x: tensor<4x8xf32>, %y: tensor<4x8xf32>)
    -> (tensor<f32>, tensor<f32>, tensor<f32>) {
  %t = fuser.permute %x order [1, 0] : tensor<4x8xf32> -> tensor<8x4xf32>
  %a = fuser.foreign "any"(%t) strided : (tensor<8x4xf32>) -> tensor<f32>
  %r = fuser.reshape %x to [32] : tensor<4x8xf32> -> tensor<32xf32>
  %b = fuser.foreign "row_major"(%r) : (tensor<32xf32>) -> tensor<f32>
  %u = fuser.permute %y order [1, 0] : tensor<4x8xf32> -> tensor<8x4xf32>
  %c = fuser.foreign "row_major"(%u) : (tensor<8x4xf32>) -> tensor<f32>
  return %a, %b, %c : tensor<f32>, tensor<f32>, tensor<f32>
}

// CHECK-LABEL: @nothing_crosses_an_effect
// CHECK: fuser.kernel "exp"
// CHECK: fuser.foreign "wait"() effects
// CHECK: fuser.kernel "sin"
func.func @nothing_crosses_an_effect(%x: tensor<8xf32>) -> tensor<8xf32> {
  %e = math.exp %x : tensor<8xf32>
  fuser.foreign "wait"() effects : () -> ()
  %s = math.sin %e : tensor<8xf32>
  return %s : tensor<8xf32>
}

// CHECK-LABEL: @a_constant_cuts_nothing
// CHECK: fuser.kernel
// CHECK-NOT: fuser.kernel
// PLAN-LABEL: @a_constant_cuts_nothing
// PLAN: fuser.device_constant dense<[1.0{{.*}} -> memref<2xf32>
func.func @a_constant_cuts_nothing(%x: tensor<2xf32>) -> (tensor<f32>, tensor<2xf32>) {
  %s = fuser.reduce add %x axes [0] : (tensor<2xf32>) -> tensor<f32>
  %c = arith.constant dense<[1.0, 2.0]> : tensor<2xf32>
  %y = arith.mulf %x, %c : tensor<2xf32>
  return %s, %y : tensor<f32>, tensor<2xf32>
}
