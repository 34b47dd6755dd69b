// RUN: fuser-opt %s --fuser-hoist-row-moves | FileCheck %s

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

// CHECK-LABEL: func @dropped_rows
// CHECK:         %[[KEPT:.*]] = fuser.slice %arg0 axes [0] offsets [1] sizes [3] steps [2]
// CHECK:         fuser.reduce add %[[KEPT]] axes [1] : (tensor<3x32xf32>) -> tensor<3xf32>
// CHECK-NOT:     tensor<8x32xf32> -> tensor<8
func.func @dropped_rows(%x: tensor<8x32xf32>) -> tensor<3x32xf32> {
  %0 = fuser.reduce add %x axes [1] : (tensor<8x32xf32>) -> tensor<8xf32>
  %1 = fuser.broadcast %0 axes [1] : tensor<8xf32> -> tensor<8x1xf32>
  %2 = fuser.expand %1 axes [1] to [32] : tensor<8x1xf32> -> tensor<8x32xf32>
  %3 = fuser.slice %2 axes [0] offsets [1] sizes [3] steps [2] : tensor<8x32xf32> -> tensor<3x32xf32>
  return %3 : tensor<3x32xf32>
}

// CHECK-LABEL: func @statistics_of_dropped_rows
// CHECK:         fuser.reduce add %arg0
func.func @statistics_of_dropped_rows(%x: tensor<8x32xf32>) -> (tensor<8xf32>, tensor<3x32xf32>) {
  %0 = fuser.reduce add %x axes [1] : (tensor<8x32xf32>) -> tensor<8xf32>
  %1 = fuser.broadcast %0 axes [1] : tensor<8xf32> -> tensor<8x1xf32>
  %2 = fuser.expand %1 axes [1] to [32] : tensor<8x1xf32> -> tensor<8x32xf32>
  %3 = fuser.slice %2 axes [0] offsets [1] sizes [3] steps [2] : tensor<8x32xf32> -> tensor<3x32xf32>
  return %0, %3 : tensor<8xf32>, tensor<3x32xf32>
}
