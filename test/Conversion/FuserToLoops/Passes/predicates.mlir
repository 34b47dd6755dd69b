// RUN: fuser-opt %s --fuser-lower-predicates | FileCheck %s

// CHECK-LABEL: func @select(
// CHECK: %[[ZERO:.*]] = arith.constant 0
// CHECK: %[[AT:.*]] = arith.select %arg2, %arg1, %[[ZERO]]
// CHECK: fuser.read readonly %arg0[%[[AT]] : i32] width 2 :
func.func @select(%x: memref<?xf32>, %i: i32, %c: i1) -> vector<4xf32> {
  %v = fuser.read readonly %x[%i : i32] width 2 if %c or_start : memref<?xf32> -> vector<4xf32>
  return %v : vector<4xf32>
}

// CHECK-LABEL: func @branch(
// CHECK: scf.if %arg2
// CHECK-NEXT: fuser.read exchange %arg0[%arg1 : i64] :
// CHECK: else
// CHECK-NEXT: arith.constant 0.0
func.func @branch(%x: memref<?xf32>, %i: i64, %c: i1) -> f32 {
  %v = fuser.read exchange %x[%i : i64] if %c : memref<?xf32> -> f32
  return %v : f32
}
