// RUN: fuser-opt %s --fuser-lower-quotients --split-input-file --verify-diagnostics | FileCheck %s

// The host divides once, and the kernel never.
// CHECK-LABEL: func @one_divisor(
// CHECK: arith.divui
// CHECK-NOT: arith.divui
// CHECK: gpu.launch
// CHECK-NOT: arith.divui
// CHECK: arith.mului_extended %arg1, %[[M:[0-9]+]]
// CHECK: %[[Q:.*]] = arith.shrui
// CHECK-NEXT: arith.mului_extended %[[Q]], %[[M]]
func.func @one_divisor(%n: index, %x: i32) {
  gpu.launch blocks(%b0, %b1, %b2) in (%g0 = %n, %g1 = %n, %g2 = %n)
             threads(%t0, %t1, %t2) in (%s0 = %n, %s1 = %n, %s2 = %n) {
    %q = fuser.quotient %x by %n
    %r = fuser.quotient %q by %n
    gpu.terminator
  }
  return
}

// -----

func.func @divisor_of_a_thread(%n: index, %x: i32) {
  gpu.launch blocks(%b0, %b1, %b2) in (%g0 = %n, %g1 = %n, %g2 = %n)
             threads(%t0, %t1, %t2) in (%s0 = %n, %s1 = %n, %s2 = %n) {
    // expected-error @+1 {{must be inside a gpu.launch, and its divisor outside}}
    %q = fuser.quotient %x by %t0
    gpu.terminator
  }
  return
}
