// RUN: fuser-opt %s --fuser-canonicalize-sizes --fuser-segment | FileCheck %s

// CHECK-LABEL: func @a_normalization_is_one_kernel
// CHECK: fuser.kernel "sum"
// CHECK-NOT: fuser.kernel
// CHECK: return
func.func @a_normalization_is_one_kernel(%x: tensor<8x64xf32>) -> tensor<8x64xf32> {
  %0 = fuser.reduce add %x axes [1] : (tensor<8x64xf32>) -> tensor<8xf32>
  %1 = fuser.broadcast %0 axes [1] : tensor<8xf32> -> tensor<8x1xf32>
  %2 = fuser.expand %1 axes [1] to [64] : tensor<8x1xf32> -> tensor<8x64xf32>
  %3 = arith.divf %x, %2 : tensor<8x64xf32>
  return %3 : tensor<8x64xf32>
}

// CHECK-LABEL: func @a_cut_has_a_reason
// CHECK: %[[SUMS:.*]] = fuser.kernel "sum"
// CHECK: fuser.kernel "max"(%{{.*}} = %[[SUMS]] :
// CHECK-SAME: why = "not joined with kernel 0: a reduce reduces other axes than a reduce"
func.func @a_cut_has_a_reason(%x: tensor<8x64x32xf32>) -> tensor<8xf32> {
  %0 = fuser.reduce add %x axes [2] : (tensor<8x64x32xf32>) -> tensor<8x64xf32>
  %1 = fuser.reduce max %0 axes [1] : (tensor<8x64xf32>) -> tensor<8xf32>
  return %1 : tensor<8xf32>
}

// CHECK-LABEL: func @siblings_share_their_input
// CHECK: %[[BOTH:.*]]:2 = fuser.kernel
// CHECK: return %[[BOTH]]#0, %[[BOTH]]#1
func.func @siblings_share_their_input(%x: tensor<8x64xf32>) -> (tensor<8xf32>, tensor<8xf32>) {
  %0 = fuser.reduce add %x axes [1] : (tensor<8x64xf32>) -> tensor<8xf32>
  %1 = fuser.reduce max %x axes [1] : (tensor<8x64xf32>) -> tensor<8xf32>
  return %0, %1 : tensor<8xf32>, tensor<8xf32>
}

// Reading x again moves less than storing and loading its exponential.
// CHECK-LABEL: func @a_cheap_producer_is_recomputed
// CHECK: fuser.kernel {{.*}} = %arg0 : tensor<8x64x32xf32>) -> tensor<8x32xf32>
// CHECK: math.exp
// CHECK: fuser.kernel {{.*}} = %arg0 : tensor<8x64x32xf32>) -> tensor<32xf32>
// CHECK: math.exp
func.func @a_cheap_producer_is_recomputed(%x: tensor<8x64x32xf32>) -> (tensor<8x32xf32>, tensor<32xf32>) {
  %e = math.exp %x : tensor<8x64x32xf32>
  %0 = fuser.reduce add %e axes [1] : (tensor<8x64x32xf32>) -> tensor<8x32xf32>
  %1 = fuser.reduce max %e axes [0, 1] : (tensor<8x64x32xf32>) -> tensor<32xf32>
  return %0, %1 : tensor<8x32xf32>, tensor<32xf32>
}

// Reading three inputs again moves more.
// CHECK-LABEL: func @a_dear_producer_is_stored
// CHECK: %[[FIRST:.*]]:2 = fuser.kernel
// CHECK: math.fma
// CHECK: fuser.kernel "max"(%{{[^ ]*}} = %[[FIRST]]#{{.}} : tensor<8x64x32xf32>)
// CHECK-NOT: math.fma
// CHECK: return
func.func @a_dear_producer_is_stored(%x: tensor<8x64x32xf32>, %y: tensor<8x64x32xf32>, %z: tensor<8x64x32xf32>)
    -> (tensor<8x32xf32>, tensor<32xf32>) {
  %e = math.fma %x, %y, %z : tensor<8x64x32xf32>
  %0 = fuser.reduce add %e axes [1] : (tensor<8x64x32xf32>) -> tensor<8x32xf32>
  %1 = fuser.reduce max %e axes [0, 1] : (tensor<8x64x32xf32>) -> tensor<32xf32>
  return %0, %1 : tensor<8x32xf32>, tensor<32xf32>
}

// CHECK-LABEL: func @a_view_launches_nothing
// CHECK-NOT: fuser.kernel
// CHECK: return
func.func @a_view_launches_nothing(%x: tensor<?x8xf32>) -> (tensor<4x?xf32>, tensor<?x8xf32>) {
  %0 = fuser.slice %x axes [1] offsets [1] sizes [4] steps [2] : tensor<?x8xf32> -> tensor<?x4xf32>
  %1 = fuser.permute %0 order [1, 0] : tensor<?x4xf32> -> tensor<4x?xf32>
  return %1, %x : tensor<4x?xf32>, tensor<?x8xf32>
}

// CHECK-LABEL: func @no_strides_describe_it
// CHECK: fuser.kernel
func.func @no_strides_describe_it(%x: tensor<3x8xf32>) -> tensor<24xf32> {
  %0 = fuser.permute %x order [1, 0] : tensor<3x8xf32> -> tensor<8x3xf32>
  %1 = fuser.reshape %0 to [24] : tensor<8x3xf32> -> tensor<24xf32>
  return %1 : tensor<24xf32>
}

// CHECK-LABEL: func @a_negative_stride_is_not_returned
// CHECK: fuser.kernel
func.func @a_negative_stride_is_not_returned(%x: tensor<8xf32>) -> tensor<8xf32> {
  %0 = fuser.slice %x axes [0] offsets [7] sizes [8] steps [-1] : tensor<8xf32> -> tensor<8xf32>
  return %0 : tensor<8xf32>
}

// CHECK-LABEL: func @an_update_in_place
// CHECK: fuser.kernel "exp"
// CHECK-NOT: fuser.kernel
// CHECK: return
func.func @an_update_in_place(%x: tensor<8x8xf32>) -> (tensor<8x8xf32> {fuser.alias = 0}) {
  %0 = math.exp %x : tensor<8x8xf32>
  return %0 : tensor<8x8xf32>
}

// CHECK-LABEL: func @an_update_that_other_threads_read
// CHECK: fuser.kernel "exp"
// CHECK: fuser.kernel "copy"{{.*}}why = "it overwrites an input
func.func @an_update_that_other_threads_read(%x: tensor<8x8xf32>) -> (tensor<8x8xf32> {fuser.alias = 0}) {
  %t = fuser.permute %x order [1, 0] : tensor<8x8xf32> -> tensor<8x8xf32>
  %0 = math.exp %t : tensor<8x8xf32>
  return %0 : tensor<8x8xf32>
}

func.func private @make() -> tensor<4xf32>
func.func private @use(tensor<8xf32>, tensor<4xf32>)

// CHECK-LABEL: func @a_foreign_op_before_the_use_cuts_nothing
// CHECK: %[[Y:.*]] = fuser.kernel "sum_exp"
// CHECK-NOT: fuser.kernel
// CHECK: call @use(%[[Y]],
func.func @a_foreign_op_before_the_use_cuts_nothing(%x: tensor<8x64xf32>) {
  %0 = fuser.reduce add %x axes [1] : (tensor<8x64xf32>) -> tensor<8xf32>
  %1 = math.exp %0 : tensor<8xf32>
  %2 = call @make() : () -> tensor<4xf32>
  call @use(%1, %2) : (tensor<8xf32>, tensor<4xf32>) -> ()
  return
}

// CHECK-LABEL: func @a_split_extent_crosses_the_cut
// CHECK: %[[N:.*]] = fuser.dim %arg0, 0
// CHECK: %[[PART:.*]] = arith.divsi %[[N]], %c32
// CHECK: fuser.kernel "sum"
// CHECK: fuser.kernel {{.*}} = %[[PART]] : index
func.func @a_split_extent_crosses_the_cut(%x: tensor<?xf32>) -> tensor<?xf32> {
  %0 = fuser.reshape %x to [32, -1] : tensor<?xf32> -> tensor<32x?xf32>
  %1 = fuser.reduce add %0 axes [1] : (tensor<32x?xf32>) -> tensor<32xf32>
  %n = fuser.dim %0, 1 : tensor<32x?xf32>
  %2 = fuser.broadcast %1 axes [0] : tensor<32xf32> -> tensor<1x32xf32>
  %3 = fuser.expand %2 axes [0] to [%n] : tensor<1x32xf32> -> tensor<?x32xf32>
  %4 = fuser.reshape %3 to [32, -1] : tensor<?x32xf32> -> tensor<32x?xf32>
  %5 = fuser.reduce max %4 axes [0] : (tensor<32x?xf32>) -> tensor<?xf32>
  return %5 : tensor<?xf32>
}
