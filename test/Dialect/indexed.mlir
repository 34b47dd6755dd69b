// RUN: fuser-opt %s --emit-bytecode | fuser-opt | FileCheck %s
// RUN: fuser-opt %s --fuser-segment | fuser-opt | FileCheck %s --check-prefix=KERNELS
// RUN: fuser-opt %s --convert-fuser-to-linalg | mlir-opt | FileCheck %s --check-prefix=LINALG
// RUN: fuser-opt %s --fuser-to-ptx | FileCheck %s --check-prefix=PTX

// CHECK-LABEL: func @write
// CHECK: %[[ROWS:.*]] = fuser.place %{{.*}} at [%arg1] axes [0] if %arg3
// CHECK: fuser.put %[[ROWS]] into %arg0 : tensor<4x8xf32> into tensor<?x8xf32>

// The producer of the updates shares their kernel, and the cache is not copied.
// KERNELS-LABEL: func @write
// KERNELS: %[[ROWS:.*]] = fuser.kernel "exp_place"
// KERNELS-NOT: fuser.kernel
// KERNELS: fuser.put %[[ROWS]] into %arg0

// LINALG-LABEL: func @write
// LINALG: cf.assert
// LINALG: tensor.insert
func.func @write(%cache: tensor<?x8xf32>, %slots: tensor<4x8xi64>,
                 %k: tensor<4x8xf32>, %mask: tensor<4x8xi1>)
    -> (tensor<?x8xf32> {fuser.alias = 0 : i64}) {
  %e = math.exp %k : tensor<4x8xf32>
  %rows = fuser.place %e at [%slots] axes [0] if %mask
      : (tensor<4x8xf32>, tensor<4x8xi64>, tensor<4x8xi1>) -> tensor<4x8xf32>
  %new = fuser.put %rows into %cache : tensor<4x8xf32> into tensor<?x8xf32>
  return %new : tensor<?x8xf32>
}

// CHECK-LABEL: func @count
// CHECK: fuser.put %{{.*}} into %arg0 with add

// LINALG-LABEL: func @count
// LINALG: arith.addi

// PTX: {{(red|atom)[.a-z]*}}.add
func.func @count(%bins: tensor<16xi32>, %at: tensor<?xi64>, %ones: tensor<?xi32>)
    -> tensor<16xi32> {
  %placed = fuser.place %ones at [%at] axes [0]
      : (tensor<?xi32>, tensor<?xi64>) -> tensor<?xi32>
  %new = fuser.put %placed into %bins with add : tensor<?xi32> into tensor<16xi32>
  return %new : tensor<16xi32>
}

// CHECK-LABEL: func @ranges
// CHECK: fuser.reduce_range max %arg0 from %arg1 to %arg2 axis 0
// CHECK: fuser.assert %{{.*}} if %arg3, "it must hold"

// LINALG-LABEL: func @ranges
// LINALG: scf.for
// LINALG: cf.assert %{{.*}}, "it must hold"
func.func @ranges(%x: tensor<?xf32>, %begin: tensor<8xi32>, %end: tensor<8xi32>,
                  %ok: tensor<8xi1>) -> tensor<8xf32> {
  %tops = fuser.reduce_range max %x from %begin to %end axis 0
      : (tensor<?xf32>, tensor<8xi32>, tensor<8xi32>) -> tensor<8xf32>
  %checked = fuser.assert %tops if %ok, "it must hold"
      : (tensor<8xf32>, tensor<8xi1>) -> tensor<8xf32>
  return %checked : tensor<8xf32>
}
