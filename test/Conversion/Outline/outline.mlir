// RUN: fuser-opt %s --allow-unregistered-dialect --fuser-outline | FileCheck %s

// What the op does not need waits for the next function. A view is made again,
// and its source is stored.
// CHECK-LABEL: func private @around_fusion0(
// CHECK-NEXT: %[[E:.*]] = math.exp
// CHECK-NEXT: %[[N:.*]] = arith.negf %[[E]]
// CHECK-NEXT: return %[[N]], %[[E]]
// CHECK-LABEL: func private @around_fusion1(
// CHECK-NEXT: math.sin
// CHECK-NEXT: fuser.permute
// CHECK-LABEL: func @around(
// CHECK-NEXT: %[[FIRST:.*]]:2 = call @around_fusion0(%arg0)
// CHECK-NEXT: "other.op"(%[[FIRST]]#0)
// CHECK-NEXT: call @around_fusion1(
// CHECK-NEXT: return
func.func @around(%x: tensor<4x4xf32>) -> tensor<4x4xf32> {
  %s = math.sin %x : tensor<4x4xf32>
  %e = math.exp %x : tensor<4x4xf32>
  %t = fuser.permute %e order [1, 0] : tensor<4x4xf32> -> tensor<4x4xf32>
  %n = arith.negf %e : tensor<4x4xf32>
  %p = "other.op"(%n) : (tensor<4x4xf32>) -> tensor<4x4xf32>
  %y = math.fma %p, %s, %t : tensor<4x4xf32>
  return %y : tensor<4x4xf32>
}

// CHECK-LABEL: func @a_size_needs_no_call(
// CHECK-NOT: call
// CHECK: arith.addi
// CHECK-NEXT: "other.op"
// CHECK-NEXT: call
func.func @a_size_needs_no_call(%x: tensor<?xf32>) -> tensor<?xf32> {
  %e = math.exp %x : tensor<?xf32>
  %c = fuser.cat %e, %x axis 0 : (tensor<?xf32>, tensor<?xf32>) -> tensor<?xf32>
  %n = fuser.dim %c, 0 : tensor<?xf32>
  %p = "other.op"(%n) : (index) -> tensor<?xf32>
  %y = arith.addf %c, %p : tensor<?xf32>
  return %y : tensor<?xf32>
}

// The loop's body makes its own constant, and does not repeat the exponential.
// CHECK-LABEL: func private @loop_fusion1(
// CHECK-NEXT: arith.constant dense
// CHECK-NEXT: math.fma
// CHECK-LABEL: func @loop(
// CHECK: %[[E:.*]] = call @loop_fusion0(%arg0)
// CHECK-NEXT: scf.for
// CHECK-NEXT: call @loop_fusion1({{.*}}%[[E]]
// CHECK-NEXT: scf.yield
func.func @loop(%x: tensor<2xf32>, %n: index) -> tensor<2xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %w = arith.constant dense<[1.0, 2.0]> : tensor<2xf32>
  %e = math.exp %x : tensor<2xf32>
  %y = scf.for %i = %c0 to %n step %c1 iter_args(%h = %x) -> tensor<2xf32> {
    %next = math.fma %h, %w, %e : tensor<2xf32>
    scf.yield %next : tensor<2xf32>
  }
  return %y : tensor<2xf32>
}

// CHECK-LABEL: func @a_combiner_is_left_alone(
// CHECK: "other.reduce"
// CHECK: arith.addf
func.func @a_combiner_is_left_alone(%x: tensor<2xf32>) -> tensor<f32> {
  %y = "other.reduce"(%x) ({
  ^bb0(%a: tensor<f32>, %b: tensor<f32>):
    %sum = arith.addf %a, %b : tensor<f32>
    "other.yield"(%sum) : (tensor<f32>) -> ()
  }) : (tensor<2xf32>) -> tensor<f32>
  return %y : tensor<f32>
}

// CHECK-NOT: @one_fusion_fusion
// CHECK-LABEL: func @one_fusion(
// CHECK-NEXT: math.exp
func.func @one_fusion(%x: tensor<2xf32>) -> tensor<2xf32> {
  %e = math.exp %x : tensor<2xf32>
  return %e : tensor<2xf32>
}
