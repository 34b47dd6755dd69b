// RUN: fuser-opt %s --split-input-file --verify-diagnostics | fuser-opt --split-input-file | FileCheck %s

// CHECK-LABEL: func @round_trip(
// CHECK: fuser.softmax_sum %{{.*}}, %{{.*}} axes [1]
// CHECK: fuser.search %{{.*}}, %{{.*}}, %{{.*}} axis 1 bits 17
func.func @round_trip(%s: tensor<4x?xf32>, %v: tensor<4x?xbf16>, %k: tensor<4x?xi32>) -> tensor<4xi32> {
  %m, %sum, %weighted = fuser.softmax_sum %s, %v axes [1]
      : (tensor<4x?xf32>, tensor<4x?xbf16>) -> (tensor<4xf32>, tensor<4xf32>, tensor<4xf32>)
  %t, %below = fuser.search %k, %s, %sum axis 1 bits 17
      : (tensor<4x?xi32>, tensor<4x?xf32>, tensor<4xf32>) -> (tensor<4xi32>, tensor<4xf32>)
  return %t : tensor<4xi32>
}

// -----

func.func @narrow_scores(%v: tensor<?xbf16>) {
  // expected-error @+1 {{needs scores of type f32, but they hold 'bf16'}}
  %r:3 = fuser.softmax_sum %v, %v axes [0]
      : (tensor<?xbf16>, tensor<?xbf16>) -> (tensor<f32>, tensor<f32>, tensor<f32>)
  return
}

// -----

func.func @a_limit_for_each_key(%k: tensor<8xi32>, %w: tensor<8xf32>) {
  // expected-error @+1 {{the limit}}
  %r:2 = fuser.search %k, %w, %w axis 0 bits 32
      : (tensor<8xi32>, tensor<8xf32>, tensor<8xf32>) -> (tensor<i32>, tensor<f32>)
  return
}
