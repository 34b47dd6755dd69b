// RUN: fuser-opt %s --fuser-lower-reductions --split-input-file --verify-diagnostics

func.func @no_round(%x: f32, %out: memref<?xf32>, %n: index) {
  %c1 = arith.constant 1 : index
  %c8 = arith.constant 8 : index
  %c32 = arith.constant 32 : index
  gpu.launch blocks(%bx, %by, %bz) in (%gx = %c8, %gy = %c1, %gz = %c1)
             threads(%tx, %ty, %tz) in (%nx = %c32, %ny = %c1, %nz = %c1) {
    scf.for %turn = %c1 to %n step %c1 {
      %i = arith.index_cast %tx : index to i32
      // expected-error @below {{is inside a loop, so it needs a `round`}}
      %r, %valid = fuser.all_reduce %x over [grid_x] identity [0.0 : f32] last_block
          : (f32) -> (f32, i1) {
      ^bb0(%a: f32, %b: f32):
        %c = arith.addf %a, %b : f32
        fuser.yield %c : f32
      }
      fuser.store %r, %out[%i : i32] : f32 -> memref<?xf32>
    }
    gpu.terminator
  }
  return
}

// -----

func.func @run_time_cluster(%x: f32, %out: memref<?xf32>, %n: index) {
  %c1 = arith.constant 1 : index
  %c8 = arith.constant 8 : index
  %c32 = arith.constant 32 : index
  gpu.launch clusters(%cx, %cy, %cz) in (%sx = %n, %sy = %c1, %sz = %c1)
             blocks(%bx, %by, %bz) in (%gx = %c8, %gy = %c1, %gz = %c1)
             threads(%tx, %ty, %tz) in (%nx = %c32, %ny = %c1, %nz = %c1) {
    %i = arith.index_cast %tx : index to i32
    // expected-error @below {{needs a constant, positive cluster size}}
    %r, %valid = fuser.all_reduce %x over [cluster] identity [0.0 : f32]
        : (f32) -> (f32, i1) {
    ^bb0(%a: f32, %b: f32):
      %c = arith.addf %a, %b : f32
      fuser.yield %c : f32
    }
    fuser.store %r, %out[%i : i32] : f32 -> memref<?xf32>
    gpu.terminator
  }
  return
}
