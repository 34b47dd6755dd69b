// RUN: fuser-opt %s --fuser-normalize --fuser-online-softmax | FileCheck %s

// One pass replaces two.
// CHECK-LABEL: func @only_the_sum
// CHECK-NOT: fuser.reduce
// CHECK: fuser.max_sum_exp %arg0 axes [1]
// CHECK-NOT: fuser.reduce
// CHECK: return
func.func @only_the_sum(%x: tensor<4x64xf32>) -> tensor<4xf32> {
  %max = fuser.reduce max %x axes [1] : (tensor<4x64xf32>) -> tensor<4xf32>
  %0 = fuser.broadcast %max axes [1] : tensor<4xf32> -> tensor<4x1xf32>
  %1 = fuser.expand %0 axes [1] to [64] : tensor<4x1xf32> -> tensor<4x64xf32>
  %2 = arith.subf %x, %1 : tensor<4x64xf32>
  %exp = math.exp %2 : tensor<4x64xf32>
  %sum = fuser.reduce add %exp axes [1] : (tensor<4x64xf32>) -> tensor<4xf32>
  return %sum : tensor<4xf32>
}

// Registers keep the exponentials, so a second exp would be pure cost.
// CHECK-LABEL: func @short_row
// CHECK-NOT: fuser.max_sum_exp
// CHECK: return
func.func @short_row(%x: tensor<4x64xf32>) -> (tensor<4xf32>, tensor<4x64xf32>) {
  %max = fuser.reduce max %x axes [1] : (tensor<4x64xf32>) -> tensor<4xf32>
  %0 = fuser.broadcast %max axes [1] : tensor<4xf32> -> tensor<4x1xf32>
  %1 = fuser.expand %0 axes [1] to [64] : tensor<4x1xf32> -> tensor<4x64xf32>
  %2 = arith.subf %x, %1 : tensor<4x64xf32>
  %exp = math.exp %2 : tensor<4x64xf32>
  %sum = fuser.reduce add %exp axes [1] : (tensor<4x64xf32>) -> tensor<4xf32>
  return %sum, %exp : tensor<4xf32>, tensor<4x64xf32>
}

// No block holds this row.
// CHECK-LABEL: func @long_row
// CHECK-NOT: fuser.reduce
// CHECK: fuser.max_sum_exp %arg0 axes [1]
// CHECK-NOT: fuser.reduce
// CHECK: return
func.func @long_row(%x: tensor<4x1000000xf32>) -> (tensor<4xf32>, tensor<4x1000000xf32>) {
  %max = fuser.reduce max %x axes [1] : (tensor<4x1000000xf32>) -> tensor<4xf32>
  %0 = fuser.broadcast %max axes [1] : tensor<4xf32> -> tensor<4x1xf32>
  %1 = fuser.expand %0 axes [1] to [1000000] : tensor<4x1xf32> -> tensor<4x1000000xf32>
  %2 = arith.subf %x, %1 : tensor<4x1000000xf32>
  %exp = math.exp %2 : tensor<4x1000000xf32>
  %sum = fuser.reduce add %exp axes [1] : (tensor<4x1000000xf32>) -> tensor<4xf32>
  return %sum, %exp : tensor<4xf32>, tensor<4x1000000xf32>
}

// The shift does not follow from x.
// CHECK-LABEL: func @maximum_of_another_tensor
// CHECK-NOT: fuser.max_sum_exp
// CHECK: return
func.func @maximum_of_another_tensor(%x: tensor<4x64xf32>, %y: tensor<4x64xf32>) -> tensor<4xf32> {
  %max = fuser.reduce max %y axes [1] : (tensor<4x64xf32>) -> tensor<4xf32>
  %0 = fuser.broadcast %max axes [1] : tensor<4xf32> -> tensor<4x1xf32>
  %1 = fuser.expand %0 axes [1] to [64] : tensor<4x1xf32> -> tensor<4x64xf32>
  %2 = arith.subf %x, %1 : tensor<4x64xf32>
  %exp = math.exp %2 : tensor<4x64xf32>
  %sum = fuser.reduce add %exp axes [1] : (tensor<4x64xf32>) -> tensor<4xf32>
  return %sum : tensor<4xf32>
}

// The identity takes part in the maximum.
// CHECK-LABEL: func @floored_maximum
// CHECK-NOT: fuser.max_sum_exp
// CHECK: return
func.func @floored_maximum(%x: tensor<4x64xf32>) -> tensor<4xf32> {
  %max = fuser.reduce max %x axes [1] identity [0.0 : f32] : (tensor<4x64xf32>) -> tensor<4xf32>
  %0 = fuser.broadcast %max axes [1] : tensor<4xf32> -> tensor<4x1xf32>
  %1 = fuser.expand %0 axes [1] to [64] : tensor<4x1xf32> -> tensor<4x64xf32>
  %2 = arith.subf %x, %1 : tensor<4x64xf32>
  %exp = math.exp %2 : tensor<4x64xf32>
  %sum = fuser.reduce add %exp axes [1] : (tensor<4x64xf32>) -> tensor<4xf32>
  return %sum : tensor<4xf32>
}

// Rescaling the empty sum would give NaN.
// CHECK-LABEL: func @empty_row
// CHECK-NOT: fuser.max_sum_exp
// CHECK: return
func.func @empty_row(%x: tensor<4x0xf32>) -> tensor<4xf32> {
  %max = fuser.reduce max %x axes [1] identity [0xFF800000 : f32] : (tensor<4x0xf32>) -> tensor<4xf32>
  %0 = fuser.broadcast %max axes [1] : tensor<4xf32> -> tensor<4x1xf32>
  %1 = fuser.expand %0 axes [1] to [0] : tensor<4x1xf32> -> tensor<4x0xf32>
  %2 = arith.subf %x, %1 : tensor<4x0xf32>
  %exp = math.exp %2 : tensor<4x0xf32>
  %sum = fuser.reduce add %exp axes [1] : (tensor<4x0xf32>) -> tensor<4xf32>
  return %sum : tensor<4xf32>
}
