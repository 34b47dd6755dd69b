// RUN: fuser-opt %s --resolve-ranked-shaped-type-result-dims --cse | FileCheck %s
// RUN: mlir-opt %s --load-dialect-plugin=%{build}/lib/FuserPlugin.so \
// RUN:   --pass-pipeline='builtin.module(func.func(affine-simplify-min-max))' \
// RUN:   | FileCheck %s --check-prefix=BOUNDS

// CHECK-DAG: #[[PADDED:.*]] = affine_map<()[s0, s1] -> (s0 + s1 + 1)>
// CHECK-DAG: #[[LEFT:.*]] = affine_map<()[s0, s1] -> ((s0 * s1) floordiv 32)>

// CHECK-LABEL: func @a_reduction_drops_its_axes
// CHECK:         %[[N:.*]] = tensor.dim %arg0, %c1
// CHECK-NEXT:    return %[[N]]
func.func @a_reduction_drops_its_axes(%x: tensor<?x?xf32>) -> index {
  %c0 = arith.constant 0 : index
  %average, %m2, %count = fuser.welford %x axes [0]
      : (tensor<?x?xf32>) -> (tensor<?xf32>, tensor<?xf32>, tensor<?xi64>)
  %n = tensor.dim %count, %c0 : tensor<?xi64>
  return %n : index
}

// CHECK-LABEL: func @sizes_come_from_operands
// CHECK-NOT:     fuser.
// CHECK:         %[[A:.*]] = affine.apply #[[PADDED]]
// CHECK:         %[[B:.*]] = affine.apply #[[LEFT]]
// CHECK:         return %[[A]], %[[B]], %arg1
func.func @sizes_come_from_operands(%x: tensor<?x?xf32>, %k: index, %zero: f32)
    -> (index, index, index) {
  %c1 = arith.constant 1 : index
  %padded = fuser.pad %x axes [1] low [1] high [%k] with %zero
      : tensor<?x?xf32> -> tensor<?x?xf32>
  %a = tensor.dim %padded, %c1 : tensor<?x?xf32>
  %reshaped = fuser.reshape %x to [32, -1] : tensor<?x?xf32> -> tensor<32x?xf32>
  %b = tensor.dim %reshaped, %c1 : tensor<32x?xf32>
  %values, %indices = fuser.topk %x, %k axis 1
      : (tensor<?x?xf32>) -> (tensor<?x?xf32>, tensor<?x?xi64>)
  %c = tensor.dim %indices, %c1 : tensor<?x?xi64>
  return %a, %b, %c : index, index, index
}

// CHECK-LABEL: func @a_foreign_op_states_its_sizes
// CHECK-NEXT:    return %arg1
func.func @a_foreign_op_states_its_sizes(%x: tensor<4xf32>, %n: index) -> index {
  %c1 = arith.constant 1 : index
  %y = fuser.foreign "any"(%x) sizes [%n] : (tensor<4xf32>) -> tensor<4x?xf32>
  %width = tensor.dim %y, %c1 : tensor<4x?xf32>
  return %width : index
}

// BOUNDS-LABEL: func @a_cat_is_no_shorter_than_its_piece
// BOUNDS:         %[[N:.*]] = fuser.dim %arg0
// BOUNDS-NOT:     affine.min
// BOUNDS:         return %[[N]]
func.func @a_cat_is_no_shorter_than_its_piece(%x: tensor<?xf32>, %y: tensor<3xf32>) -> index {
  %joined = fuser.cat %x, %y axis 0 : (tensor<?xf32>, tensor<3xf32>) -> tensor<?xf32>
  %n = fuser.dim %x, 0 : tensor<?xf32>
  %m = fuser.dim %joined, 0 : tensor<?xf32>
  %least = affine.min affine_map<()[n, m] -> (n, m)>()[%n, %m]
  return %least : index
}
