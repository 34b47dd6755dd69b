// RUN: fuser-opt %s --fuser-reuse-buffers | FileCheck %s

// CHECK-LABEL: func @one_after_the_other(
// CHECK: %[[BOTH:.*]] = fuser.alloc shared "A/B"
// CHECK-NOT: fuser.alloc
// CHECK-COUNT-4: %[[BOTH]][
func.func @one_after_the_other(%n: index, %i: i32, %x: f32) {
  gpu.launch blocks(%b0, %b1, %b2) in (%g0 = %n, %g1 = %n, %g2 = %n)
             threads(%t0, %t1, %t2) in (%s0 = %n, %s1 = %n, %s2 = %n) {
    %a = fuser.alloc shared "A" : memref<64xf32>
    %b = fuser.alloc shared "B" : memref<64xf32>
    fuser.write exchange %x, %a[%i : i32] : f32 -> memref<64xf32>
    %y = fuser.read exchange %a[%i : i32] : memref<64xf32> -> f32
    fuser.write exchange %y, %b[%i : i32] : f32 -> memref<64xf32>
    %z = fuser.read exchange %b[%i : i32] : memref<64xf32> -> f32
    gpu.terminator
  }
  return
}

// Any iteration may still read what an earlier one wrote.
// CHECK-LABEL: func @in_one_loop(
// CHECK: fuser.alloc shared "A"
// CHECK: fuser.alloc shared "B"
func.func @in_one_loop(%n: index, %i: i32) {
  gpu.launch blocks(%b0, %b1, %b2) in (%g0 = %n, %g1 = %n, %g2 = %n)
             threads(%t0, %t1, %t2) in (%s0 = %n, %s1 = %n, %s2 = %n) {
    %a = fuser.alloc shared "A" : memref<64xf32>
    %b = fuser.alloc shared "B" : memref<64xf32>
    scf.for %turn = %t0 to %n step %s0 {
      %y = fuser.read exchange %a[%i : i32] : memref<64xf32> -> f32
      fuser.write exchange %y, %b[%i : i32] : f32 -> memref<64xf32>
    }
    gpu.terminator
  }
  return
}

// No later pass would put a barrier between these two uses.
// CHECK-LABEL: func @already_lowered(
// CHECK: fuser.alloc shared "A"
// CHECK: fuser.alloc shared "B"
func.func @already_lowered(%n: index, %i: i32) {
  gpu.launch blocks(%b0, %b1, %b2) in (%g0 = %n, %g1 = %n, %g2 = %n)
             threads(%t0, %t1, %t2) in (%s0 = %n, %s1 = %n, %s2 = %n) {
    %a = fuser.alloc shared "A" : memref<64xf32>
    %b = fuser.alloc shared "B" : memref<64xf32>
    %y = fuser.load %a[%i : i32] : memref<64xf32> -> f32
    fuser.store %y, %b[%i : i32] : f32 -> memref<64xf32>
    gpu.terminator
  }
  return
}
