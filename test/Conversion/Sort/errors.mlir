// RUN: fuser-opt %s --fuser-lower-sort --split-input-file --verify-diagnostics

func.func @odd_threads(%in: memref<?xf32>, %out: memref<?xf32>, %n: index, %k: index) {
  %c1 = arith.constant 1 : index
  %c48 = arith.constant 48 : index
  gpu.launch blocks(%bx, %by, %bz) in (%gx = %c1, %gy = %c1, %gz = %c1)
             threads(%tx, %ty, %tz) in (%nx = %c48, %ny = %c1, %nz = %c1) {
    // expected-error @below {{needs a power of two of threads along its axis, but has 48}}
    %valid = fuser.sort_row %n of %n over [block_x] items 4 with network read {
    ^bb0(%position: i32):
      %x = fuser.load %in[%position : i32] : memref<?xf32> -> f32
      fuser.yield %x : f32
    } write {
    ^bb0(%at: i32, %position: i32, %value: f32):
      fuser.store %value, %out[%at : i32] : f32 -> memref<?xf32>
      fuser.yield
    }
    gpu.terminator
  }
  return
}

// -----

func.func @no_bound(%in: memref<?xf32>, %out: memref<?xf32>, %n: index, %k: index) {
  %c1 = arith.constant 1 : index
  %c128 = arith.constant 128 : index
  gpu.launch blocks(%bx, %by, %bz) in (%gx = %c1, %gy = %c1, %gz = %c1)
             threads(%tx, %ty, %tz) in (%nx = %c128, %ny = %c1, %nz = %c1) {
    // expected-error @below {{can select only where k is known to be at most 4096}}
    %valid = fuser.sort_row %k of %n over [block_x] items 8 with select read {
    ^bb0(%position: i32):
      %x = fuser.load %in[%position : i32] : memref<?xf32> -> f32
      fuser.yield %x : f32
    } write {
    ^bb0(%at: i32, %position: i32, %value: f32):
      fuser.store %value, %out[%at : i32] : f32 -> memref<?xf32>
      fuser.yield
    }
    gpu.terminator
  }
  return
}

// -----

func.func @no_room(%in: memref<?xf32>, %out: memref<?xf32>, %n: index, %k: index) {
  %c1 = arith.constant 1 : index
  %c128 = arith.constant 128 : index
  gpu.launch blocks(%bx, %by, %bz) in (%gx = %c1, %gy = %c1, %gz = %c1)
             threads(%tx, %ty, %tz) in (%nx = %c128, %ny = %c1, %nz = %c1) {
    // expected-error @below {{1024 in all, but has 128 with 4 each}}
    %valid = fuser.sort_row %k of %n over [block_x] items 4 bound 200 with select read {
    ^bb0(%position: i32):
      %x = fuser.load %in[%position : i32] : memref<?xf32> -> f32
      fuser.yield %x : f32
    } write {
    ^bb0(%at: i32, %position: i32, %value: f32):
      fuser.store %value, %out[%at : i32] : f32 -> memref<?xf32>
      fuser.yield
    }
    gpu.terminator
  }
  return
}

// -----

func.func @few_threads(%in: memref<?xf32>, %out: memref<?xf32>, %n: index, %k: index) {
  %c1 = arith.constant 1 : index
  %c128 = arith.constant 128 : index
  gpu.launch blocks(%bx, %by, %bz) in (%gx = %c1, %gy = %c1, %gz = %c1)
             threads(%tx, %ty, %tz) in (%nx = %c128, %ny = %c1, %nz = %c1) {
    // expected-error @below {{needs 256 or more threads for a radix sort, but has 128}}
    %valid = fuser.sort_row %n of %n over [block_x] items 4 with radix read {
    ^bb0(%position: i32):
      %x = fuser.load %in[%position : i32] : memref<?xf32> -> f32
      fuser.yield %x : f32
    } write {
    ^bb0(%at: i32, %position: i32, %value: f32):
      fuser.store %value, %out[%at : i32] : f32 -> memref<?xf32>
      fuser.yield
    }
    gpu.terminator
  }
  return
}

// -----

func.func @wrong_axis(%in: memref<?xf32>, %out: memref<?xf32>, %n: index, %k: index) {
  %c1 = arith.constant 1 : index
  %c32 = arith.constant 32 : index
  gpu.launch blocks(%bx, %by, %bz) in (%gx = %c1, %gy = %c1, %gz = %c1)
             threads(%tx, %ty, %tz) in (%nx = %c32, %ny = %c1, %nz = %c1) {
    // expected-error @below {{cannot spread a row over block_y}}
    %valid = fuser.sort_row %n of %n over [block_y] items 4 with network read {
    ^bb0(%position: i32):
      %x = fuser.load %in[%position : i32] : memref<?xf32> -> f32
      fuser.yield %x : f32
    } write {
    ^bb0(%at: i32, %position: i32, %value: f32):
      fuser.store %value, %out[%at : i32] : f32 -> memref<?xf32>
      fuser.yield
    }
    gpu.terminator
  }
  return
}
