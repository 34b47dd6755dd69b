// RUN: fuser-opt %s --fuser-normalize --fuser-lower-to-loops | FileCheck %s

// A barrier parts the writes from other threads' reads.
// CHECK-LABEL: func @exchange(
// CHECK: %[[TILE:.*]] = fuser.alloc shared "T1" : memref<256xf32>
// CHECK: fuser.store %{{.*}}, %[[TILE]]
// CHECK: gpu.barrier
// CHECK: fuser.load %[[TILE]]
// CHECK-NOT: gpu.barrier
// CHECK: gpu.terminator
func.func @exchange(%x: tensor<16x16xf32>) -> tensor<16x16xf32> {
  %y = fuser.kernel "k"(%a = %x : tensor<16x16xf32>) -> tensor<16x16xf32> {
    %T1 = fuser.stage "T1" memory(shared) {
      %0 = fuser.copy %a : tensor<16x16xf32> -> tensor<16x16xf32>
    } domain(%i: !fuser.iter, %j: !fuser.iter) {
      fuser.loops %i: block_y, %j: block_x
    }
    %T2 = fuser.stage "T2" {
      %0 = fuser.permute %T1 order [1, 0] : tensor<16x16xf32> -> tensor<16x16xf32>
    } domain(%i: !fuser.iter, %j: !fuser.iter) {
      fuser.loops %i: block_y, %j: block_x
    }
    fuser.yield %T2 : tensor<16x16xf32>
  }
  return %y : tensor<16x16xf32>
}

// The next turn's writes wait for this turn's reads.
// CHECK-LABEL: func @rewritten_in_a_loop(
// CHECK: %[[TILE:.*]] = fuser.alloc shared "T1" : memref<256xf32>
// CHECK: scf.for
// CHECK: gpu.barrier
// CHECK: fuser.store %{{.*}}, %[[TILE]]
// CHECK: gpu.barrier
// CHECK: fuser.load %[[TILE]]
func.func @rewritten_in_a_loop(%x: tensor<4x16x16xf32>) -> tensor<4x16x16xf32> {
  %y = fuser.kernel "k"(%a = %x : tensor<4x16x16xf32>) -> tensor<4x16x16xf32> {
    %T1 = fuser.stage "T1" memory(shared) inline_at(1) {
      %0 = fuser.copy %a : tensor<4x16x16xf32> -> tensor<4x16x16xf32>
    } domain(%s: !fuser.iter, %i: !fuser.iter, %j: !fuser.iter) {
      fuser.loops %s: serial, %i: block_y, %j: block_x
    }
    %T2 = fuser.stage "T2" {
      %0 = fuser.permute %T1 order [0, 2, 1] : tensor<4x16x16xf32> -> tensor<4x16x16xf32>
    } domain(%s: !fuser.iter, %i: !fuser.iter, %j: !fuser.iter) {
      fuser.loops %s: serial, %i: block_y, %j: block_x
    }
    fuser.yield %T2 : tensor<4x16x16xf32>
  }
  return %y : tensor<4x16x16xf32>
}

// Only T5 shows that T4 is as large as T1.
// CHECK-LABEL: func @equal_sizes_share_memory(
// CHECK: fuser.alloc shared "T1/T4"
// CHECK-NOT: fuser.alloc shared
// CHECK: gpu.terminator
func.func @equal_sizes_share_memory(%x: tensor<?xf32>, %n: index) -> tensor<?xf32> {
  %y = fuser.kernel "k"(%a = %x : tensor<?xf32>, %m = %n : index) -> tensor<?xf32> {
    %T1 = fuser.stage "T1" memory(shared) {
      %0 = fuser.copy %a : tensor<?xf32> -> tensor<?xf32>
    } domain(%i: !fuser.iter) {
      fuser.loops %i: serial
    }
    %T2 = fuser.stage "T2" memory(local) {
      %0 = fuser.reduce add %T1 axes [0] : (tensor<?xf32>) -> tensor<f32>
    }
    %B = fuser.stage "B" {
      %0 = fuser.broadcast %T2 axes [0] : tensor<f32> -> tensor<1xf32>
    }
    %T4 = fuser.stage "T4" memory(shared) {
      %0 = fuser.expand %B axes [0] to [%m] : tensor<1xf32> -> tensor<?xf32>
    } domain(%i: !fuser.iter) {
      fuser.loops %i: serial
    }
    %T5 = fuser.stage "T5" {
      %0 = fuser.map %T4, %a : (tensor<?xf32>, tensor<?xf32>) -> tensor<?xf32> {
      ^bb0(%p: f32, %q: f32):
        %r = arith.addf %p, %q : f32
        fuser.yield %r : f32
      }
    }
    fuser.yield %T5 : tensor<?xf32>
  }
  return %y : tensor<?xf32>
}
