// RUN: fuser-opt %s --convert-linalg-to-fuser | FileCheck %s --implicit-check-not='= linalg.' --implicit-check-not='= tensor.'

// CHECK-LABEL: @indexing_maps
// CHECK-DAG: fuser.permute %arg0 order [1, 0]
// CHECK-DAG: %[[ROW:.*]] = fuser.broadcast %arg1 axes [0]
// CHECK-DAG: fuser.expand %[[ROW]] axes [0] to [%{{.*}}]
// CHECK: fuser.map
// CHECK: arith.addf
func.func @indexing_maps(%x: tensor<8x?xf32>, %bias: tensor<8xf32>, %n: index) -> tensor<?x8xf32> {
  %empty = tensor.empty(%n) : tensor<?x8xf32>
  %y = linalg.generic {
      indexing_maps = [affine_map<(i, j) -> (j, i)>, affine_map<(i, j) -> (j)>, affine_map<(i, j) -> (i, j)>],
      iterator_types = ["parallel", "parallel"]}
      ins(%x, %bias : tensor<8x?xf32>, tensor<8xf32>) outs(%empty : tensor<?x8xf32>) {
  ^bb0(%a: f32, %b: f32, %unused: f32):
    %sum = arith.addf %a, %b : f32
    linalg.yield %sum : f32
  } -> tensor<?x8xf32>
  return %y : tensor<?x8xf32>
}

// A start at the identity needs no combining.
// CHECK-LABEL: @sum
// CHECK-NEXT: %[[SUM:.*]] = fuser.reduce add %arg0 axes [1]
// CHECK-NEXT: return %[[SUM]]
func.func @sum(%x: tensor<4x?xf32>) -> tensor<4xf32> {
  %zero = arith.constant 0.0 : f32
  %empty = tensor.empty() : tensor<4xf32>
  %init = linalg.fill ins(%zero : f32) outs(%empty : tensor<4xf32>) -> tensor<4xf32>
  %y = linalg.reduce { arith.addf } ins(%x : tensor<4x?xf32>) outs(%init : tensor<4xf32>) dimensions = [1]
  return %y : tensor<4xf32>
}

// The built-in maximum would reject an empty axis.
// CHECK-LABEL: @maximum
// CHECK: fuser.reduce max %arg0 axes [0] identity [0xFF800000 : f32]
// CHECK: fuser.map %arg1, 
func.func @maximum(%x: tensor<?xf32>, %init: tensor<f32>) -> tensor<f32> {
  %y = linalg.reduce { arith.maximumf } ins(%x : tensor<?xf32>) outs(%init : tensor<f32>) dimensions = [0]
  return %y : tensor<f32>
}

// The exponential moves above the broadcast, and the transpose vanishes.
// CHECK-LABEL: @named
// CHECK-NEXT: fuser.map %arg0
// CHECK: math.exp
// CHECK: fuser.broadcast %{{.*}} axes [0]
// CHECK-NEXT: fuser.expand
// CHECK-NEXT: return
func.func @named(%x: tensor<4xf32>) -> tensor<2x4xf32> {
  %a = tensor.empty() : tensor<4x2xf32>
  %b = tensor.empty() : tensor<2x4xf32>
  %wide = linalg.broadcast ins(%x : tensor<4xf32>) outs(%a : tensor<4x2xf32>) dimensions = [1]
  %flipped = linalg.transpose ins(%wide : tensor<4x2xf32>) outs(%b : tensor<2x4xf32>) permutation = [1, 0]
  %y = linalg.exp ins(%flipped : tensor<2x4xf32>) outs(%b : tensor<2x4xf32>) -> tensor<2x4xf32>
  return %y : tensor<2x4xf32>
}

// CHECK-LABEL: @softmax
// CHECK: arith.extf
// CHECK: fuser.reduce max
// CHECK: fuser.reduce add
// CHECK: arith.truncf
func.func @softmax(%x: tensor<?x8xf16>) -> tensor<?x8xf16> {
  %y = linalg.softmax dimension(1) ins(%x : tensor<?x8xf16>) outs(%x : tensor<?x8xf16>) -> tensor<?x8xf16>
  return %y : tensor<?x8xf16>
}

// CHECK-LABEL: @unit_axes
// CHECK-NEXT: fuser.broadcast %arg0 axes [0]
// CHECK-NEXT: return
func.func @unit_axes(%x: tensor<?xf32>, %n: index) -> tensor<1x?xf32> {
  %a = tensor.expand_shape %x [[0, 1, 2]] output_shape [1, %n, 1] : tensor<?xf32> into tensor<1x?x1xf32>
  %b = tensor.collapse_shape %a [[0], [1, 2]] : tensor<1x?x1xf32> into tensor<1x?xf32>
  return %b : tensor<1x?xf32>
}

// Only the axis that is cut appears in the slice.
// CHECK-LABEL: @slice
// CHECK: fuser.slice %arg0 axes [1] offsets [2] sizes [1] steps [1]
// CHECK-NEXT: fuser.squeeze %{{.*}} axes [1]
func.func @slice(%x: tensor<?x8xf32>) -> tensor<?xf32> {
  %c0 = arith.constant 0 : index
  %n = tensor.dim %x, %c0 : tensor<?x8xf32>
  %y = tensor.extract_slice %x[0, 2] [%n, 1] [1, 1] : tensor<?x8xf32> to tensor<?xf32>
  return %y : tensor<?xf32>
}

// CHECK-LABEL: @assertion
// CHECK-NEXT: fuser.check %arg0 eq %arg1, "sizes differ: {0} and {1}"
func.func @assertion(%m: index, %n: index) {
  %same = arith.cmpi eq, %m, %n : index
  cf.assert %same, "sizes differ"
  return
}
