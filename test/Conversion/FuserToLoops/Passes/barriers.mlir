// RUN: fuser-opt %s --fuser-place-barriers | FileCheck %s
// A second run finds nothing to add.
// RUN: fuser-opt %s --fuser-place-barriers --fuser-place-barriers | FileCheck %s

// CHECK-LABEL: func @two_buffers_share_a_barrier(
// CHECK: fuser.write
// CHECK-NEXT: fuser.write
// CHECK-NEXT: gpu.barrier
// CHECK-NEXT: fuser.read
// CHECK-NEXT: fuser.read
func.func @two_buffers_share_a_barrier(
    %n: index, %i: i32, %x: f32, %a: memref<?xf32>, %b: memref<?xf32>) {
  gpu.launch blocks(%b0, %b1, %b2) in (%g0 = %n, %g1 = %n, %g2 = %n)
             threads(%t0, %t1, %t2) in (%s0 = %n, %s1 = %n, %s2 = %n) {
    fuser.write exchange %x, %a[%i : i32] : f32 -> memref<?xf32>
    fuser.write exchange %x, %b[%i : i32] : f32 -> memref<?xf32>
    %y = fuser.read exchange %a[%i : i32] : memref<?xf32> -> f32
    %z = fuser.read exchange %b[%i : i32] : memref<?xf32> -> f32
    gpu.terminator
  }
  return
}

// CHECK-LABEL: func @the_next_iteration_waits(
// CHECK: scf.for
// CHECK-NEXT: gpu.barrier
// CHECK-NEXT: fuser.write
// CHECK-NEXT: gpu.barrier
// CHECK-NEXT: fuser.read
// CHECK-NEXT: }
func.func @the_next_iteration_waits(%n: index, %i: i32, %x: f32, %a: memref<?xf32>) {
  gpu.launch blocks(%b0, %b1, %b2) in (%g0 = %n, %g1 = %n, %g2 = %n)
             threads(%t0, %t1, %t2) in (%s0 = %n, %s1 = %n, %s2 = %n) {
    scf.for %turn = %b0 to %n step %g0 {
      fuser.write exchange %x, %a[%i : i32] : f32 -> memref<?xf32>
      %y = fuser.read exchange %a[%i : i32] : memref<?xf32> -> f32
    }
    gpu.terminator
  }
  return
}

// CHECK-LABEL: func @outside_a_branch(
// CHECK: gpu.barrier
// CHECK-NEXT: scf.if
// CHECK-NEXT: fuser.write
func.func @outside_a_branch(%n: index, %i: i32, %c: i1, %a: memref<?xf32>) {
  gpu.launch blocks(%b0, %b1, %b2) in (%g0 = %n, %g1 = %n, %g2 = %n)
             threads(%t0, %t1, %t2) in (%s0 = %n, %s1 = %n, %s2 = %n) {
    %y = fuser.read exchange %a[%i : i32] : memref<?xf32> -> f32
    scf.if %c {
      fuser.write exchange %y, %a[%i : i32] : f32 -> memref<?xf32>
    }
    gpu.terminator
  }
  return
}

// CHECK-LABEL: func @a_thread_keeps_to_itself(
// CHECK-NOT: gpu.barrier
func.func @a_thread_keeps_to_itself(%n: index, %i: i32, %x: f32, %a: memref<?xf32>) {
  gpu.launch blocks(%b0, %b1, %b2) in (%g0 = %n, %g1 = %n, %g2 = %n)
             threads(%t0, %t1, %t2) in (%s0 = %n, %s1 = %n, %s2 = %n) {
    fuser.write %x, %a[%i : i32] : f32 -> memref<?xf32>
    %y = fuser.read %a[%i : i32] : memref<?xf32> -> f32
    gpu.terminator
  }
  return
}
