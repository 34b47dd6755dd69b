// RUN: fuser-opt %s --fuser-simplify-reductions | FileCheck %s

// CHECK-LABEL: func @short
// CHECK-COUNT-3: fuser.slice
// CHECK: fuser.map
// CHECK-NOT: fuser.reduce
func.func @short(%x: tensor<1048576x3xf32>) -> tensor<1048576xf32> {
  %sum = fuser.reduce add %x axes [1] : (tensor<1048576x3xf32>) -> tensor<1048576xf32>
  return %sum : tensor<1048576xf32>
}

// A small tensor takes a launch either way.
// CHECK-LABEL: func @small
// CHECK-NOT: fuser.slice
// CHECK: fuser.reduce add
func.func @small(%x: tensor<64x3xf32>) -> tensor<64xf32> {
  %sum = fuser.reduce add %x axes [1] : (tensor<64x3xf32>) -> tensor<64xf32>
  return %sum : tensor<64xf32>
}

// CHECK-LABEL: func @same_terms
// CHECK: %[[ROWS:.*]] = fuser.reduce add %arg0 axes [1]
// CHECK: %[[ALL:.*]] = fuser.reduce add %[[ROWS]] axes [0]
// CHECK-NOT: fuser.reduce
// CHECK: return %[[ALL]], %[[ROWS]]
func.func @same_terms(%x: tensor<64x32x512xf32>) -> (tensor<512xf32>, tensor<64x512xf32>) {
  %all = fuser.reduce add %x axes [0, 1] : (tensor<64x32x512xf32>) -> tensor<512xf32>
  %rows = fuser.reduce add %x axes [1] : (tensor<64x32x512xf32>) -> tensor<64x512xf32>
  return %all, %rows : tensor<512xf32>, tensor<64x512xf32>
}

// CHECK-LABEL: func @same_data
// CHECK: fuser.reduce max %arg0 axes [1]
// CHECK: %[[ROWS:.*]] = fuser.reduce add %{{.*}} axes [1]
// CHECK: fuser.reduce add %[[ROWS]] axes [0]
func.func @same_data(%x: tensor<64x128x512xf32>) -> (tensor<64x512xf32>, tensor<512xf32>) {
  %most = fuser.reduce max %x axes [1] : (tensor<64x128x512xf32>) -> tensor<64x512xf32>
  %squares = fuser.map %x : (tensor<64x128x512xf32>) -> tensor<64x128x512xf32> {
  ^bb0(%element: f32):
    %square = arith.mulf %element, %element : f32
    fuser.yield %square : f32
  }
  %all = fuser.reduce add %squares axes [0, 1] : (tensor<64x128x512xf32>) -> tensor<512xf32>
  return %most, %all : tensor<64x512xf32>, tensor<512xf32>
}

// CHECK-LABEL: func @other_data
// CHECK: fuser.reduce add %arg1 axes [0, 1]
func.func @other_data(%x: tensor<64x128x512xf32>, %y: tensor<64x128x512xf32>)
    -> (tensor<64x512xf32>, tensor<512xf32>) {
  %most = fuser.reduce max %x axes [1] : (tensor<64x128x512xf32>) -> tensor<64x512xf32>
  %all = fuser.reduce add %y axes [0, 1] : (tensor<64x128x512xf32>) -> tensor<512xf32>
  return %most, %all : tensor<64x512xf32>, tensor<512xf32>
}
