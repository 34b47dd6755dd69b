// RUN: fuser-opt %s --fuser-legalize-topk | FileCheck %s
// RUN: fuser-opt %s --fuser-legalize-topk --fuser-legalize-topk | FileCheck %s

// One sort serves both results.
// CHECK-LABEL: func @unbounded
// CHECK-SAME: %[[K:[^:]*]]: index
// CHECK-NEXT: %[[V:.*]], %[[I:.*]] = fuser.sort %{{.*}} axis 1 descending
// CHECK-NEXT: fuser.slice %[[V]] axes [1] offsets [0] sizes [%[[K]]]
// CHECK-NEXT: fuser.slice %[[I]] axes [1] offsets [0] sizes [%[[K]]]
// CHECK-NEXT: return
func.func @unbounded(%x: tensor<?x?xf32>, %k: index) -> (tensor<?x?xf32>, tensor<?x?xi64>) {
  %v, %i = fuser.topk %x, %k axis -1 : (tensor<?x?xf32>) -> (tensor<?x?xf32>, tensor<?x?xi64>)
  return %v, %i : tensor<?x?xf32>, tensor<?x?xi64>
}

// CHECK-LABEL: func @unused_values
// CHECK-NEXT: fuser.sort %{{.*}} axis 0 unsigned
// CHECK-NEXT: fuser.slice
// CHECK-NEXT: return
func.func @unused_values(%x: tensor<?xi8>, %k: index) -> tensor<?xi32> {
  %v, %i = fuser.topk %x, %k axis 0 smallest unsigned : (tensor<?xi8>) -> (tensor<?xi8>, tensor<?xi32>)
  return %i : tensor<?xi32>
}

// An example bounds k, under a guard.
// CHECK-LABEL: func @example
// CHECK: fuser.guard %{{.*}} min 33 max 64
// CHECK: fuser.topk {{.*}} bound 64
func.func @example(%x: tensor<?xf32>, %k: index {fuser.example = 50 : index}) -> tensor<?xf32> {
  %v, %i = fuser.topk %x, %k axis 0 : (tensor<?xf32>) -> (tensor<?xf32>, tensor<?xi64>)
  return %v : tensor<?xf32>
}

// CHECK-LABEL: func @constant
// CHECK-NOT: fuser.guard
// CHECK: fuser.topk {{.*}} bound 50
func.func @constant(%x: tensor<?xf32>) -> tensor<50xf32> {
  %k = arith.constant 50 : index
  %v, %i = fuser.topk %x, %k axis 0 : (tensor<?xf32>) -> (tensor<50xf32>, tensor<50xi64>)
  return %v : tensor<50xf32>
}

// CHECK-LABEL: func @most
// CHECK: fuser.sort
// CHECK: fuser.slice {{.*}} sizes [50]
func.func @most(%x: tensor<60xf32>) -> tensor<50xf32> {
  %k = arith.constant 50 : index
  %v, %i = fuser.topk %x, %k axis 0 : (tensor<60xf32>) -> (tensor<50xf32>, tensor<50xi64>)
  return %v : tensor<50xf32>
}

// CHECK-LABEL: func @all
// CHECK: %[[V:.*]], %{{.*}} = fuser.sort
// CHECK-NEXT: return %[[V]]
func.func @all(%x: tensor<?xf32>) -> tensor<?xf32> {
  %k = fuser.dim %x, 0 : tensor<?xf32>
  %v, %i = fuser.topk %x, %k axis 0 : (tensor<?xf32>) -> (tensor<?xf32>, tensor<?xi64>)
  return %v : tensor<?xf32>
}

// A NaN is the identity of a search for the smallest.
// CHECK-LABEL: func @one
// CHECK: fuser.reduce {{.*}} axes [1] identity [0x7FC00000 : f32, 9223372036854775807]
// CHECK-NOT: fuser.topk
func.func @one(%x: tensor<4x?xf32>) -> tensor<4x1xi64> {
  %k = arith.constant 1 : index
  %v, %i = fuser.topk %x, %k axis 1 smallest : (tensor<4x?xf32>) -> (tensor<4x1xf32>, tensor<4x1xi64>)
  return %i : tensor<4x1xi64>
}

// CHECK-LABEL: func @none
// CHECK: %[[EMPTY:.*]] = fuser.full %{{.*}} [4, 0]
// CHECK: return %[[EMPTY]]
func.func @none(%x: tensor<4x?xf32>) -> tensor<4x0xf32> {
  %k = arith.constant 0 : index
  %v, %i = fuser.topk %x, %k axis 1 : (tensor<4x?xf32>) -> (tensor<4x0xf32>, tensor<4x0xi64>)
  return %v : tensor<4x0xf32>
}

// CHECK-LABEL: func @leading_slice
// CHECK-NOT: fuser.sort
// CHECK: %[[V:.*]], %[[I:.*]] = fuser.topk {{.*}} smallest bound 5
// CHECK: %[[P:.*]] = fuser.gather %{{.*}}, %[[I]] axis 0
// CHECK: return %[[V]], %[[P]]
func.func @leading_slice(%x: tensor<900xf32>, %p: tensor<900xi8>) -> (tensor<5xf32>, tensor<5xi8>) {
  %v, %i, %q = fuser.sort %x, %p axis 0
      : (tensor<900xf32>, tensor<900xi8>) -> (tensor<900xf32>, tensor<900xi64>, tensor<900xi8>)
  %a = fuser.slice %v axes [0] offsets [0] sizes [5] steps [1] : tensor<900xf32> -> tensor<5xf32>
  %b = fuser.slice %q axes [0] offsets [0] sizes [5] steps [1] : tensor<900xi8> -> tensor<5xi8>
  return %a, %b : tensor<5xf32>, tensor<5xi8>
}

// CHECK-LABEL: func @later_slice
// CHECK: fuser.sort
func.func @later_slice(%x: tensor<900xf32>) -> tensor<5xf32> {
  %v, %i = fuser.sort %x axis 0 : (tensor<900xf32>) -> (tensor<900xf32>, tensor<900xi64>)
  %a = fuser.slice %v axes [0] offsets [1] sizes [5] steps [1] : tensor<900xf32> -> tensor<5xf32>
  return %a : tensor<5xf32>
}
