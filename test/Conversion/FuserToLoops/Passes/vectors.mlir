// RUN: fuser-opt %s --fuser-lower-vectors --split-input-file --verify-diagnostics | FileCheck %s

// CHECK-LABEL: func @aligned(
// CHECK-NEXT: %[[V:.*]] = fuser.load readonly %arg0[%arg2 : i32] {{.*}} -> vector<4xf32>
// CHECK-NEXT: fuser.store %[[V]], %arg1[%arg2 : i32]
func.func @aligned(%x: memref<?xf32>, %y: memref<?xf32>, %i: i32) {
  %v = fuser.read readonly %x[%i : i32] : memref<?xf32> -> vector<4xf32>
  fuser.write %v, %y[%i : i32] : vector<4xf32> -> memref<?xf32>
  return
}

// CHECK-LABEL: func @halves(
// CHECK: fuser.load %arg0[%arg1 : i32] {{.*}} -> vector<2xf32>
// CHECK: %[[TWO:.*]] = arith.constant 2
// CHECK: %[[NEXT:.*]] = arith.addi %arg1, %[[TWO]]
// CHECK: fuser.load %arg0[%[[NEXT]] : i32] {{.*}} -> vector<2xf32>
// CHECK: vector.from_elements {{.*}} : vector<4xf32>
func.func @halves(%x: memref<?xf32>, %i: i32) -> vector<4xf32> {
  %v = fuser.read %x[%i : i32] width 2 : memref<?xf32> -> vector<4xf32>
  return %v : vector<4xf32>
}

// CHECK-LABEL: func @an_offset_for_each_lane(
// CHECK: %[[FIRST:.*]] = vector.extract %arg3[0]
// CHECK: fuser.store %[[FIRST]], %arg0[%arg1 : i32]
// CHECK: %[[SECOND:.*]] = vector.extract %arg3[1]
// CHECK: fuser.store %[[SECOND]], %arg0[%arg2 : i32]
func.func @an_offset_for_each_lane(%y: memref<?xf32>, %i: i32, %j: i32, %v: vector<2xf32>) {
  fuser.write %v, %y[%i, %j : i32, i32] : vector<2xf32> -> memref<?xf32>
  return
}

// CHECK-LABEL: func @only_the_last_lane(
// CHECK: %[[THREE:.*]] = arith.constant 3
// CHECK: %[[AT:.*]] = arith.addi %arg1, %[[THREE]]
// CHECK: %[[LAST:.*]] = fuser.load readonly %arg0[%[[AT]] : i32] {{.*}} -> f32
// CHECK: return %[[LAST]]
func.func @only_the_last_lane(%x: memref<?xf32>, %i: i32) -> f32 {
  %v = fuser.read readonly %x[%i : i32] : memref<?xf32> -> vector<4xf32>
  %last = vector.extract %v[3] : f32 from vector<4xf32>
  return %last : f32
}

// These two lanes are neighbours, but no aligned pair holds both.
// CHECK-LABEL: func @the_middle_lanes(
// CHECK: fuser.load {{.*}} -> vector<4xf32>
func.func @the_middle_lanes(%x: memref<?xf32>, %i: i32) -> (f32, f32) {
  %v = fuser.read readonly %x[%i : i32] : memref<?xf32> -> vector<4xf32>
  %a = vector.extract %v[1] : f32 from vector<4xf32>
  %b = vector.extract %v[2] : f32 from vector<4xf32>
  return %a, %b : f32, f32
}

// -----

func.func @still_predicated(%x: memref<?xf32>, %i: i32, %c: i1) -> f32 {
  // expected-error @+1 {{failed to legalize operation 'fuser.read'}}
  %v = fuser.read %x[%i : i32] if %c : memref<?xf32> -> f32
  return %v : f32
}
