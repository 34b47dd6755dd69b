// RUN: fuser-opt %s --convert-linalg-to-fuser=explain --verify-diagnostics | FileCheck %s

// The positions are the sort's own indices, and so no payload.
// CHECK-LABEL: @sort_by_magnitude
// CHECK: %[[KEYS:.*]] = fuser.map %arg0
// CHECK: math.absf
// CHECK: fuser.sort %[[KEYS]], %arg0 axis 0 descending
func.func @sort_by_magnitude(%x: tensor<8xf32>) -> (tensor<8xf32>, tensor<8xi64>) {
  %positions = tensor.generate {
  ^bb0(%i: index):
    %position = arith.index_cast %i : index to i64
    tensor.yield %position : i64
  } : tensor<8xi64>
  %y:2 = tm_tensor.sort dimension(0) outs(%x, %positions : tensor<8xf32>, tensor<8xi64>) {
  ^bb0(%a: f32, %b: f32, %i: i64, %j: i64):
    %left = math.absf %a : f32
    %right = math.absf %b : f32
    %precedes = arith.cmpf olt, %right, %left : f32
    tm_tensor.yield %precedes : i1
  } -> tensor<8xf32>, tensor<8xi64>
  return %y#0, %y#1 : tensor<8xf32>, tensor<8xi64>
}

// CHECK-LABEL: @refusals
func.func @refusals(%x: tensor<8xf32>, %at: tensor<2x1xi32>, %u: tensor<2xf32>)
    -> (tensor<8xf32>, tensor<8xf32>, tensor<8xf32>, tensor<8xf32>) {
  // expected-remark @below {{tm_tensor.sort stays: its comparator does not compare one function of each side}}
  %sorted = tm_tensor.sort dimension(0) outs(%x : tensor<8xf32>) {
  ^bb0(%a: f32, %b: f32):
    %left = math.absf %a : f32
    %precedes = arith.cmpf olt, %left, %b : f32
    tm_tensor.yield %precedes : i1
  } -> tensor<8xf32>
  // expected-remark @below {{tm_tensor.scatter stays: it combines its updates by no sum}}
  %divided = tm_tensor.scatter {dimension_map = array<i64: 0>} unique_indices(false)
      ins(%u, %at : tensor<2xf32>, tensor<2x1xi32>) outs(%x : tensor<8xf32>) {
  ^bb0(%new: f32, %old: f32):
    %quotient = arith.divf %old, %new : f32
    tm_tensor.yield %quotient : f32
  } -> tensor<8xf32>
  // expected-remark @below {{stablehlo.reverse stays: its operands, results and attributes do not fit}}
  %reversed = stablehlo.reverse %x, dims = [3] : tensor<8xf32>
  // expected-remark @below {{stablehlo.custom_call stays: it calls 'mine'}}
  %called = stablehlo.custom_call @mine(%x) : (tensor<8xf32>) -> tensor<8xf32>
  return %sorted, %divided, %reversed, %called : tensor<8xf32>, tensor<8xf32>, tensor<8xf32>, tensor<8xf32>
}

// CHECK-LABEL: @recursive
// CHECK: fuser.map
// CHECK: call @recursive
// CHECK-NOT: @square
func.func @recursive(%x: tensor<8xf32>) -> tensor<8xf32> {
  %y = call @square(%x) : (tensor<8xf32>) -> tensor<8xf32>
  %z = call @recursive(%y) : (tensor<8xf32>) -> tensor<8xf32>
  return %z : tensor<8xf32>
}
func.func private @square(%x: tensor<8xf32>) -> tensor<8xf32> {
  %y = linalg.square ins(%x : tensor<8xf32>) outs(%x : tensor<8xf32>) -> tensor<8xf32>
  return %y : tensor<8xf32>
}
