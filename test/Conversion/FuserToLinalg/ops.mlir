// RUN: fuser-opt %s --convert-fuser-to-linalg --mlir-print-local-scope | FileCheck %s
// RUN: fuser-opt %s --convert-fuser-to-linalg | mlir-opt > /dev/null

// CHECK-LABEL: @permute
// CHECK-SAME: (%arg0: tensor<2x?xf32>) ->
// CHECK: indexing_maps = [affine_map<(d0, d1) -> (d1, d0)>, affine_map<(d0, d1) -> (d0, d1)>]
func.func @permute(%x: tensor<2x?xf32> {fuser.name = "x"}) -> tensor<?x2xf32> {
  %y = fuser.permute %x order [1, 0] : tensor<2x?xf32> -> tensor<?x2xf32>
  return %y : tensor<?x2xf32>
}

// A leading slice reads at the loop's index, but has another extent.
// CHECK-LABEL: @slice
// CHECK: cf.assert %{{.*}}, "the slice of axis 0 {{.*}} needs 3 elements, but there are ?"
// CHECK: tensor.extract %arg0
func.func @slice(%x: tensor<?xf32>) -> tensor<3xf32> {
  %y = fuser.slice %x axes [0] offsets [0] sizes [3] steps [1] : tensor<?xf32> -> tensor<3xf32>
  return %y : tensor<3xf32>
}

// CHECK-LABEL: @welford
// CHECK-COUNT-3: linalg.fill
// CHECK: iterator_types = ["parallel", "reduction"]
func.func @welford(%x: tensor<4x?xf32>) -> (tensor<4xf32>, tensor<4xf32>, tensor<4xi64>) {
  %state:3 = fuser.welford %x axes [1] : (tensor<4x?xf32>) -> (tensor<4xf32>, tensor<4xf32>, tensor<4xi64>)
  return %state#0, %state#1, %state#2 : tensor<4xf32>, tensor<4xf32>, tensor<4xi64>
}

// Checks stay; guards, and whatever concerns strides, go.
// CHECK-LABEL: @sizes
// CHECK-NEXT: arith.constant 0
// CHECK-NEXT: %[[N:.*]] = tensor.dim
// CHECK-NEXT: arith.cmpi sle, %arg1, %[[N]]
// CHECK-NEXT: cf.assert
// CHECK-NEXT: return
func.func @sizes(%x: tensor<?xf32>, %k: index) {
  %n = fuser.dim %x, 0 : tensor<?xf32>
  fuser.check %k le %n, "too many"
  fuser.guard %n max 128
  %stride = fuser.stride %x, 0 : tensor<?xf32>
  fuser.check %stride eq %k, "not dense"
  return
}

// CHECK-LABEL: @print
// CHECK: vector.print str "x["
func.func @print(%x: tensor<2xf32>) -> tensor<2xf32> {
  %y = fuser.print "x" %x : tensor<2xf32>
  return %y : tensor<2xf32>
}
