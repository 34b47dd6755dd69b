// RUN: fuser-opt %s --split-input-file --verify-diagnostics

func.func @no_offset(%x: memref<?xf32>) {
  // expected-error @+1 {{cannot divide 1 lanes among 0 offsets}}
  %v = "fuser.read"(%x) <{operandSegmentSizes = array<i32: 1, 0, 0>}> : (memref<?xf32>) -> f32
  return
}

// -----

func.func @uneven_offsets(%x: memref<?xf32>, %i: i32, %v: vector<3xf32>) {
  // expected-error @+1 {{cannot divide 3 lanes among 2 offsets}}
  fuser.write %v, %x[%i, %i : i32, i32] : vector<3xf32> -> memref<?xf32>
  return
}

// -----

func.func @uneven_width(%x: memref<?xf32>, %i: i32) {
  // expected-error @+1 {{cannot divide 4 lanes into pieces of width 8}}
  %v = fuser.read %x[%i : i32] width 8 : memref<?xf32> -> vector<4xf32>
  return
}

// -----

func.func @other_element(%x: memref<?xf32>, %i: i32) {
  // expected-error @+1 {{cannot access 'i32' in 'memref<?xf32>'}}
  %v = fuser.read %x[%i : i32] : memref<?xf32> -> i32
  return
}

// -----

func.func @constant_and_written(%x: memref<?xf32>, %i: i32) {
  // expected-error @+1 {{cannot be both 'readonly' and an 'exchange'}}
  %v = fuser.read readonly exchange %x[%i : i32] : memref<?xf32> -> f32
  return
}
