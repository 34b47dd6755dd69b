// RUN: fuser-opt %s --fuser-hoist-rolls | FileCheck %s

// CHECK-LABEL: func @rows
// CHECK:         %[[ROLLED:.*]] = fuser.extend %arg0 by wrap axes [0] low [1] high [-1]
// CHECK:         %[[SUMS:.*]] = fuser.reduce add %[[ROLLED]]
// CHECK:         return %[[SUMS]]
func.func @rows(%x: tensor<8x32xf32>) -> tensor<8xf32> {
  %0 = fuser.reduce add %x axes [1] : (tensor<8x32xf32>) -> tensor<8xf32>
  %1 = fuser.extend %0 by wrap axes [0] low [1] high [-1] : tensor<8xf32> -> tensor<8xf32>
  return %1 : tensor<8xf32>
}

// CHECK-LABEL: func @read_unrolled_too
// CHECK:         fuser.reduce add %arg0
func.func @read_unrolled_too(%x: tensor<8x32xf32>) -> (tensor<8xf32>, tensor<8xf32>) {
  %0 = fuser.reduce add %x axes [1] : (tensor<8x32xf32>) -> tensor<8xf32>
  %1 = fuser.extend %0 by wrap axes [0] low [1] high [-1] : tensor<8xf32> -> tensor<8xf32>
  return %0, %1 : tensor<8xf32>, tensor<8xf32>
}
