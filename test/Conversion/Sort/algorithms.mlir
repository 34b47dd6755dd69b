// RUN: fuser-opt %s --fuser-lower-sort | FileCheck %s

// A network inside a warp has no block barrier.
// CHECK-LABEL: func @network
// CHECK-NOT: gpu.barrier
// CHECK: arith.cmpi ult, %{{.*}} : i64
// CHECK: gpu.shuffle xor
// CHECK-NOT: gpu.barrier
// CHECK: nvvm.bar.warp.sync
// CHECK-NOT: gpu.barrier
// CHECK: gpu.terminator
func.func @network(%in: memref<?xf32>, %out: memref<?xf32>, %n: index, %k: index) {
  %c1 = arith.constant 1 : index
  %c8 = arith.constant 8 : index
  %c16 = arith.constant 16 : index
  gpu.launch blocks(%bx, %by, %bz) in (%gx = %c1, %gy = %c1, %gz = %c1)
             threads(%tx, %ty, %tz) in (%nx = %c16, %ny = %c8, %nz = %c1) {
    %valid = fuser.sort_row %n of %n over [block_x] items 16 with network read {
    ^bb0(%position: i32):
      %x = fuser.load %in[%position : i32] : memref<?xf32> -> vector<4xf32>
      fuser.yield %x : vector<4xf32>
    } write {
    ^bb0(%at: i32, %position: i32, %value: f32):
      fuser.store %value, %out[%at : i32] : f32 -> memref<?xf32>
      fuser.yield
    }
    gpu.terminator
  }
  return
}

// A 16-bit key and its position fit one register.
// CHECK-LABEL: func @narrow_words
// CHECK-NOT: i64
// CHECK: gpu.terminator
func.func @narrow_words(%in: memref<?xbf16>, %out: memref<?xbf16>, %n: index, %k: index) {
  %c1 = arith.constant 1 : index
  %c64 = arith.constant 64 : index
  gpu.launch blocks(%bx, %by, %bz) in (%gx = %c1, %gy = %c1, %gz = %c1)
             threads(%tx, %ty, %tz) in (%nx = %c64, %ny = %c1, %nz = %c1) {
    %valid = fuser.sort_row %n of %n over [block_x] items 4 with network read {
    ^bb0(%position: i32):
      %x = fuser.load %in[%position : i32] : memref<?xbf16> -> bf16
      fuser.yield %x : bf16
    } write {
    ^bb0(%at: i32, %position: i32, %value: bf16):
      fuser.store %value, %out[%at : i32] : bf16 -> memref<?xbf16>
      fuser.yield
    }
    gpu.terminator
  }
  return
}

// A bound on k drops all other words: each row keeps 8, and one of padding.
// CHECK-LABEL: func @pruned
// CHECK: fuser.alloc shared "ranked" : memref<144xi32>
func.func @pruned(%in: memref<?xbf16>, %out: memref<?xbf16>, %n: index, %k: index) {
  %c1 = arith.constant 1 : index
  %c8 = arith.constant 8 : index
  %c16 = arith.constant 16 : index
  gpu.launch blocks(%bx, %by, %bz) in (%gx = %c1, %gy = %c1, %gz = %c1)
             threads(%tx, %ty, %tz) in (%nx = %c8, %ny = %c16, %nz = %c1) {
    %valid = fuser.sort_row %k of %n over [block_x] items 16 bound 8 with network read {
    ^bb0(%position: i32):
      %x = fuser.load %in[%position : i32] : memref<?xbf16> -> vector<4xbf16>
      fuser.yield %x : vector<4xbf16>
    } write {
    ^bb0(%at: i32, %position: i32, %value: bf16):
      fuser.store %value, %out[%at : i32] : bf16 -> memref<?xbf16>
      fuser.yield
    }
    gpu.terminator
  }
  return
}

// The row is scanned with float maxima, and one block needs no ticket.
// CHECK-LABEL: func @select
// CHECK-NOT: fuser.tickets
// CHECK: arith.maximumf
// CHECK: llvm.atomicrmw add {{.*}} syncscope("block")
func.func @select(%in: memref<?xf32>, %out: memref<?xf32>, %n: index, %k: index) {
  %c1 = arith.constant 1 : index
  %c256 = arith.constant 256 : index
  gpu.launch blocks(%bx, %by, %bz) in (%gx = %c1, %gy = %c1, %gz = %c1)
             threads(%tx, %ty, %tz) in (%nx = %c256, %ny = %c1, %nz = %c1) {
    %valid = fuser.sort_row %k of %n over [block_x] items 8 bound 64 descending with select read {
    ^bb0(%position: i32):
      %x = fuser.load %in[%position : i32] : memref<?xf32> -> vector<4xf32>
      fuser.yield %x : vector<4xf32>
    } write {
    ^bb0(%at: i32, %position: i32, %value: f32):
      fuser.store %value, %out[%at : i32] : f32 -> memref<?xf32>
      fuser.yield
    }
    gpu.terminator
  }
  return
}

// The last block finishes a selection, so none has to wait.
// CHECK-LABEL: func @select_over_grid
// CHECK: fuser.tickets
// CHECK: llvm.atomicrmw add {{.*}} syncscope("device")
// CHECK-NOT: fuser.cooperative
// CHECK: return
func.func @select_over_grid(%in: memref<?xf32>, %out: memref<?xf32>, %n: index, %k: index) {
  %c1 = arith.constant 1 : index
  %c256 = arith.constant 256 : index
  gpu.launch blocks(%bx, %by, %bz) in (%gx = %n, %gy = %c1, %gz = %c1)
             threads(%tx, %ty, %tz) in (%nx = %c256, %ny = %c1, %nz = %c1) {
    %valid = fuser.sort_row %k of %n over [block_x, grid_x] items 8 bound 64 with select read {
    ^bb0(%position: i32):
      %x = fuser.load %in[%position : i32] : memref<?xf32> -> vector<4xf32>
      fuser.yield %x : vector<4xf32>
    } write {
    ^bb0(%at: i32, %position: i32, %value: f32):
      fuser.store %value, %out[%at : i32] : f32 -> memref<?xf32>
      fuser.yield
    }
    gpu.terminator
  }
  return
}

// One block sorts a row of any length.
// CHECK-LABEL: func @radix
// CHECK-COUNT-8: llvm.inline_asm {{.*}} vote.sync.ballot
// CHECK-NOT: fuser.cooperative
// CHECK: return
func.func @radix(%in: memref<?xf32>, %out: memref<?xf32>, %n: index, %k: index) {
  %c1 = arith.constant 1 : index
  %c512 = arith.constant 512 : index
  gpu.launch blocks(%bx, %by, %bz) in (%gx = %c1, %gy = %c1, %gz = %c1)
             threads(%tx, %ty, %tz) in (%nx = %c512, %ny = %c1, %nz = %c1) {
    %valid = fuser.sort_row %n of %n over [block_x] items 8 with radix read {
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

// Several blocks meet between its passes.
// CHECK-LABEL: func @radix_over_grid
// CHECK: fuser.cooperative
func.func @radix_over_grid(%in: memref<?xf32>, %out: memref<?xf32>, %n: index, %k: index) {
  %c1 = arith.constant 1 : index
  %c512 = arith.constant 512 : index
  gpu.launch blocks(%bx, %by, %bz) in (%gx = %k, %gy = %c1, %gz = %c1)
             threads(%tx, %ty, %tz) in (%nx = %c512, %ny = %c1, %nz = %c1) {
    %valid = fuser.sort_row %n of %n over [block_x, grid_x] items 8 with radix read {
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

// A scan accumulates in f32, and has one barrier for each tile.
// CHECK-LABEL: func @scan
// CHECK: scf.for
// CHECK: arith.addf {{.*}} : f32
// CHECK-COUNT-5: gpu.shuffle up
// CHECK: gpu.barrier
// CHECK-NOT: gpu.barrier
// CHECK: gpu.terminator
func.func @scan(%in: memref<?xf16>, %out: memref<?xf16>, %n: index, %k: index) {
  %c1 = arith.constant 1 : index
  %c128 = arith.constant 128 : index
  gpu.launch blocks(%bx, %by, %bz) in (%gx = %c1, %gy = %c1, %gz = %c1)
             threads(%tx, %ty, %tz) in (%nx = %c128, %ny = %c1, %nz = %c1) {
    fuser.scan_row add %n over [block_x] items 4 read {
    ^bb0(%position: i32):
      %x = fuser.load %in[%position : i32] : memref<?xf16> -> f16
      fuser.yield %x : f16
    } write {
    ^bb0(%at: i32, %sum: f16):
      fuser.store %sum, %out[%at : i32] : f16 -> memref<?xf16>
      fuser.yield
    }
    gpu.terminator
  }
  return
}

// A scatter's only atomic is an integer maximum.
// CHECK-LABEL: func @scatter
// CHECK: gpu.barrier
// CHECK: llvm.atomicrmw umax
// CHECK: gpu.barrier
func.func @scatter(%in: memref<?xi32>, %out: memref<?xi32>, %n: index, %k: index) {
  %c1 = arith.constant 1 : index
  %c128 = arith.constant 128 : index
  gpu.launch blocks(%bx, %by, %bz) in (%gx = %c1, %gy = %c1, %gz = %c1)
             threads(%tx, %ty, %tz) in (%nx = %c128, %ny = %c1, %nz = %c1) {
    fuser.scatter_row %k into %n over [block_x] items 1 read {
    ^bb0(%position: i32):
      %x = fuser.load %in[%position : i32] : memref<?xi32> -> i32
      fuser.yield %x : i32
    } write {
    ^bb0(%at: i32, %last: i32):
      fuser.store %last, %out[%at : i32] : i32 -> memref<?xi32>
      fuser.yield
    }
    gpu.terminator
  }
  return
}
