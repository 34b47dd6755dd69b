// RUN: fuser-opt %s --fuser-normalize | FileCheck %s
// RUN: fuser-opt %s --fuser-normalize --fuser-normalize | FileCheck %s

// CHECK-LABEL: func @elementwise
// CHECK: %[[TWO:.*]] = fuser.full %{{.*}} [4]
// CHECK: fuser.map %arg0, %[[TWO]]
// CHECK: arith.mulf %{{.*}} fastmath<nnan> : f32
func.func @elementwise(%x: tensor<4xf32>) -> tensor<4xf32> {
  %two = arith.constant dense<2.0> : tensor<4xf32>
  %y = arith.mulf %x, %two fastmath<nnan> : tensor<4xf32>
  return %y : tensor<4xf32>
}

// CHECK-LABEL: func @one_check_for_each_new_fact
// CHECK-DAG: %[[M:.*]] = fuser.dim %arg0, 0
// CHECK-DAG: %[[N:.*]] = fuser.dim %arg1, 0
// CHECK: fuser.check %[[M]] eq %[[N]], "sizes do not match: axis 0 of x has extent {0}, but axis 0 of y has {1}"
// CHECK-NOT: fuser.check
// CHECK: return
func.func @one_check_for_each_new_fact(%x: tensor<?xf32> {fuser.name = "x"},
                                       %y: tensor<?xf32> {fuser.name = "y"}) -> tensor<?xf32> {
  %0 = arith.addf %x, %y : tensor<?xf32>
  %1 = arith.mulf %y, %0 : tensor<?xf32>
  return %1 : tensor<?xf32>
}

// CHECK-LABEL: func @reshape
// CHECK: fuser.check %{{.*}} multiple_of %c4{{.*}}, "cannot reshape the {0} elements of arg0 to a multiple of {1}"
func.func @reshape(%x: tensor<?xf32>) -> tensor<4x?xf32> {
  %0 = fuser.reshape %x to [4, -1] : tensor<?xf32> -> tensor<4x?xf32>
  return %0 : tensor<4x?xf32>
}

// CHECK-LABEL: func @slice
// CHECK: fuser.check %c6{{.*}} le %{{.*}}, "the slice of axis 0 of arg0 needs {0} elements, but there are {1}"
func.func @slice(%x: tensor<?xf32>) -> tensor<3xf32> {
  %0 = fuser.slice %x axes [0] offsets [1] sizes [3] steps [2] : tensor<?xf32> -> tensor<3xf32>
  return %0 : tensor<3xf32>
}

// CHECK-LABEL: func @maximum_needs_an_element
// CHECK: fuser.check %c1{{.*}} le %{{.*}}, "axis 0 of arg0 is empty
func.func @maximum_needs_an_element(%x: tensor<?xf32>) -> tensor<f32> {
  %0 = fuser.reduce max %x axes [0] : (tensor<?xf32>) -> tensor<f32>
  return %0 : tensor<f32>
}

// CHECK-LABEL: func @update_fills_its_argument
// CHECK: fuser.check {{.*}} "sizes do not match: axis 0 of arg0 has extent {0}, but its new value has {1}"
func.func @update_fills_its_argument(%x: tensor<?xf32>, %y: tensor<?xf32>) -> (tensor<?xf32> {fuser.alias = 0}) {
  %0 = math.exp %y : tensor<?xf32>
  return %0 : tensor<?xf32>
}

// CHECK-LABEL: func @contiguity
// CHECK-NOT: fuser.check_contiguous
// CHECK: fuser.stride %arg0, 1
// CHECK: fuser.check {{.*}} "axis 1 of arg0 is declared contiguous
// CHECK-NOT: fuser.check
// CHECK: return
func.func @contiguity(%x: tensor<?x?xf32>) {
  fuser.check_contiguous %x axes [1] order [0, 1] : tensor<?x?xf32>
  return
}

// CHECK-LABEL: func @narrow_sum
// CHECK: arith.extf
// CHECK: fuser.reduce add {{.*}} -> tensor<f32>
// CHECK: arith.truncf
func.func @narrow_sum(%x: tensor<?xbf16>) -> tensor<bf16> {
  %0 = fuser.reduce add %x axes [0] : (tensor<?xbf16>) -> tensor<bf16>
  return %0 : tensor<bf16>
}

// CHECK-LABEL: func @initial_state
// CHECK: %[[A:.*]], %[[M:.*]], %[[N:.*]] = fuser.welford %arg0 axes [0] :
// CHECK: fuser.map %arg1, %arg1, %arg2, %[[A]], %[[M]], %[[N]]
func.func @initial_state(%x: tensor<?xf32>, %s: tensor<f32>, %n: tensor<i64>) -> tensor<f32> {
  %0:3 = fuser.welford %x axes [0] init(%s, %s, %n : tensor<f32>, tensor<f32>, tensor<i64>)
      : (tensor<?xf32>) -> (tensor<f32>, tensor<f32>, tensor<i64>)
  return %0#0 : tensor<f32>
}
