// RUN: fuser-opt %s --fuser-lower-reductions | FileCheck %s

// Eight lanes take three shuffles and no barrier.
// CHECK-LABEL: func @part_of_a_warp
// CHECK-COUNT-3: gpu.shuffle xor
// CHECK-NOT: {{gpu.shuffle|gpu.barrier}}
// CHECK: gpu.terminator
func.func @part_of_a_warp(%x: f32, %out: memref<?xf32>, %n: index) {
  %c1 = arith.constant 1 : index
  %c8 = arith.constant 8 : index
  %c16 = arith.constant 16 : index
  gpu.launch blocks(%bx, %by, %bz) in (%gx = %c1, %gy = %c1, %gz = %c1)
             threads(%tx, %ty, %tz) in (%nx = %c8, %ny = %c16, %nz = %c1) {
    %i = arith.index_cast %tx : index to i32
    %r, %valid = fuser.all_reduce %x over [block_x] identity [0.0 : f32]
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

// A warp holds four values of y, eight lanes apart.
// CHECK-LABEL: func @y_inside_a_warp
// CHECK: gpu.shuffle xor %{{.*}}, %c8_i32
// CHECK: gpu.shuffle xor %{{.*}}, %c16_i32
// CHECK-NOT: {{gpu.shuffle|gpu.barrier}}
// CHECK: gpu.terminator
func.func @y_inside_a_warp(%x: f32, %out: memref<?xf32>, %n: index) {
  %c1 = arith.constant 1 : index
  %c4 = arith.constant 4 : index
  %c8 = arith.constant 8 : index
  gpu.launch blocks(%bx, %by, %bz) in (%gx = %c1, %gy = %c1, %gz = %c1)
             threads(%tx, %ty, %tz) in (%nx = %c8, %ny = %c4, %nz = %c1) {
    %i = arith.index_cast %tx : index to i32
    %r, %valid = fuser.all_reduce %x over [block_y] identity [0.0 : f32]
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

// A combiner that is not symmetric ends with a broadcast; an f64 is two words.
// CHECK-LABEL: func @asymmetric
// CHECK-COUNT-2: gpu.shuffle xor
// CHECK-COUNT-2: gpu.shuffle idx
func.func @asymmetric(%x: f64, %out: memref<?xf64>, %n: index) {
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %c16 = arith.constant 16 : index
  gpu.launch blocks(%bx, %by, %bz) in (%gx = %c1, %gy = %c1, %gz = %c1)
             threads(%tx, %ty, %tz) in (%nx = %c2, %ny = %c16, %nz = %c1) {
    %i = arith.index_cast %tx : index to i32
    %r, %valid = fuser.all_reduce %x over [block_x] identity [0.0 : f64]
        : (f64) -> (f64, i1) {
    ^bb0(%a: f64, %b: f64):
      %p = arith.cmpf oge, %a, %b : f64
      %c = arith.select %p, %a, %b : f64
      fuser.yield %c : f64
    }
    fuser.store %r, %out[%i : i32] : f64 -> memref<?xf64>
    gpu.terminator
  }
  return
}

// In a loop a block has one barrier, and two buffers of eight words.
// CHECK-LABEL: func @block_in_a_loop
// CHECK: fuser.alloc shared "partials" : memref<16xi32>
// CHECK: scf.for
// CHECK-COUNT-5: gpu.shuffle xor
// CHECK: gpu.barrier
// CHECK-NOT: gpu.barrier
// CHECK-COUNT-3: gpu.shuffle xor
// CHECK-NOT: gpu.barrier
// CHECK: gpu.terminator
func.func @block_in_a_loop(%x: f32, %out: memref<?xf32>, %n: index) {
  %c1 = arith.constant 1 : index
  %c256 = arith.constant 256 : index
  gpu.launch blocks(%bx, %by, %bz) in (%gx = %c1, %gy = %c1, %gz = %c1)
             threads(%tx, %ty, %tz) in (%nx = %c256, %ny = %c1, %nz = %c1) {
    scf.for %turn = %c1 to %n step %c1 {
      %i = arith.index_cast %tx : index to i32
      %r, %valid = fuser.all_reduce %x over [block_x] identity [0.0 : f32]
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

// A run-time number of whole warps keeps the shuffles.
// CHECK-LABEL: func @whole_warps
// CHECK-COUNT-5: gpu.shuffle xor
// CHECK: gpu.barrier
// CHECK-NOT: gpu.barrier
// CHECK: gpu.terminator
func.func @whole_warps(%x: f32, %out: memref<?xf32>, %n: index) {
  %c1 = arith.constant 1 : index
  %warp = arith.constant 32 : index
  %threads = arith.muli %n, %warp : index
  gpu.launch blocks(%bx, %by, %bz) in (%gx = %c1, %gy = %c1, %gz = %c1)
             threads(%tx, %ty, %tz) in (%nx = %threads, %ny = %c1, %nz = %c1) {
    %i = arith.index_cast %tx : index to i32
    %r, %valid = fuser.all_reduce %x over [block_x] identity [0.0 : f32]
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

// Any other run-time size goes up a tree.
// CHECK-LABEL: func @any_size
// CHECK-NOT: gpu.shuffle
// CHECK: scf.while
// CHECK: gpu.barrier
func.func @any_size(%x: f32, %out: memref<?xf32>, %n: index) {
  %c1 = arith.constant 1 : index
  gpu.launch blocks(%bx, %by, %bz) in (%gx = %c1, %gy = %c1, %gz = %c1)
             threads(%tx, %ty, %tz) in (%nx = %n, %ny = %c1, %nz = %c1) {
    %i = arith.index_cast %tx : index to i32
    %r, %valid = fuser.all_reduce %x over [block_x] identity [0.0 : f32]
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

// So does a wide state, through 16 KiB where it would take 64.
// CHECK-LABEL: func @wide
// CHECK: fuser.alloc shared "partials" : memref<4096xi32>
// CHECK: scf.while
func.func @wide(%x: vector<32xf32>, %out: memref<?xf32>, %n: index) {
  %c1 = arith.constant 1 : index
  %c16 = arith.constant 16 : index
  %c32 = arith.constant 32 : index
  gpu.launch blocks(%bx, %by, %bz) in (%gx = %c1, %gy = %c1, %gz = %c1)
             threads(%tx, %ty, %tz) in (%nx = %c32, %ny = %c16, %nz = %c1) {
    %i = arith.index_cast %tx : index to i32
    %r, %valid = fuser.all_reduce %x over [block_y] identity [0.0 : f32]
        : (vector<32xf32>) -> (vector<32xf32>, i1) {
    ^bb0(%a: vector<32xf32>, %b: vector<32xf32>):
      %c = arith.addf %a, %b : vector<32xf32>
      fuser.yield %c : vector<32xf32>
    }
    fuser.store %r, %out[%i : i32] : vector<32xf32> -> memref<?xf32>
    gpu.terminator
  }
  return
}

// Warps write to their peers, once those have started.
// CHECK-LABEL: func @cluster
// CHECK: nvvm.mbarrier.init
// CHECK-NEXT: nvvm.fence.mbarrier.init
// CHECK: nvvm.cluster.arrive.relaxed
// CHECK: nvvm.cluster.wait
// CHECK: nvvm.mbarrier.arrive.expect_tx
// CHECK: nvvm.mapa
// CHECK: llvm.inline_asm {{.*}}st.async
// CHECK-NOT: {{gpu.barrier|nvvm.cluster}}
// CHECK: nvvm.mbarrier.try_wait
// CHECK-NOT: {{gpu.barrier|nvvm.cluster}}
// CHECK: gpu.terminator
func.func @cluster(%x: f32, %out: memref<?xf32>, %n: index) {
  %c1 = arith.constant 1 : index
  %c4 = arith.constant 4 : index
  %c128 = arith.constant 128 : index
  gpu.launch clusters(%cx, %cy, %cz) in (%sx = %c4, %sy = %c1, %sz = %c1)
             blocks(%bx, %by, %bz) in (%gx = %c4, %gy = %c1, %gz = %c1)
             threads(%tx, %ty, %tz) in (%nx = %c128, %ny = %c1, %nz = %c1) {
    %i = arith.index_cast %tx : index to i32
    %r, %valid = fuser.all_reduce %x over [block_x, cluster] identity [0.0 : f32]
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

// The ticket is taken between fences, and is reset.
// CHECK-LABEL: func @last_block
// CHECK: %[[SLOTS:.*]] = gpu.alloc
// CHECK: fuser.tickets
// CHECK: fuser.store %{{.*}}, %[[SLOTS]]
// CHECK: gpu.barrier
// CHECK: llvm.fence syncscope("device") acq_rel
// CHECK: llvm.atomicrmw add
// CHECK: llvm.fence syncscope("device") acq_rel
// CHECK: llvm.store %c0_i32{{.*}} atomic
// CHECK: gpu.barrier
// CHECK: fuser.load %[[SLOTS]]
// CHECK-NOT: fuser.cooperative
// CHECK: gpu.dealloc %[[SLOTS]]
func.func @last_block(%x: f32, %out: memref<?xf32>, %n: index) {
  %c1 = arith.constant 1 : index
  %c32 = arith.constant 32 : index
  gpu.launch blocks(%bx, %by, %bz) in (%gx = %n, %gy = %c1, %gz = %c1)
             threads(%tx, %ty, %tz) in (%nx = %c32, %ny = %c1, %nz = %c1) {
    %i = arith.index_cast %tx : index to i32
    %r, %valid = fuser.all_reduce %x over [block_x, grid_x] identity [0.0 : f32] last_block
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

// Each round has tickets of its own.
// CHECK-LABEL: func @rounds
// CHECK-SAME: %[[ROUNDS:[^:]*]]: index
// CHECK: gpu.alloc
// CHECK: %[[COUNT:.*]] = arith.muli %[[ROUNDS]], %c2
// CHECK: fuser.tickets %[[COUNT]]
func.func @rounds(%x: f32, %out: memref<?xf32>, %n: index) {
  %c1 = arith.constant 1 : index
  %c8 = arith.constant 8 : index
  %c32 = arith.constant 32 : index
  gpu.launch blocks(%bx, %by, %bz) in (%gx = %c8, %gy = %c1, %gz = %c1)
             threads(%tx, %ty, %tz) in (%nx = %c32, %ny = %c1, %nz = %c1) {
    scf.for %turn = %c1 to %n step %c1 {
      %round = arith.index_cast %turn : index to i32
      %i = arith.index_cast %tx : index to i32
      %r, %valid = fuser.all_reduce %x over [grid_x] identity [0.0 : f32] last_block
          round %round : i32 of %n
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

// A result for every block needs a cooperative launch.
// CHECK-LABEL: func @broadcast
// CHECK: scf.while
// CHECK: llvm.load {{.*}} atomic
// CHECK: fuser.cooperative
func.func @broadcast(%x: f32, %out: memref<?xf32>, %n: index) {
  %c1 = arith.constant 1 : index
  %c32 = arith.constant 32 : index
  gpu.launch blocks(%bx, %by, %bz) in (%gx = %c1, %gy = %n, %gz = %c1)
             threads(%tx, %ty, %tz) in (%nx = %c32, %ny = %c1, %nz = %c1) {
    %i = arith.index_cast %tx : index to i32
    %r, %valid = fuser.all_reduce %x over [block_x, grid_y] identity [0.0 : f32]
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
