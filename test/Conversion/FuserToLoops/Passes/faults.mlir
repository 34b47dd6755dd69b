// RUN: fuser-opt %s --fuser-lower-faults | FileCheck %s

// Two copies of one op share a bit.
// CHECK-LABEL: func @flag(
// CHECK: %[[FLAG:.*]] = fuser.fault_flag
// CHECK: %[[BIT:.*]] = fuser.alloc local "fault"
// CHECK-NOT: fuser.alloc
// CHECK-COUNT-3: arith.ori
// CHECK: %[[FAILED:.*]] = fuser.load %[[BIT]]
// CHECK-NEXT: scf.if %[[FAILED]]
// CHECK: fuser.store %{{.*}}, %[[FLAG]]
func.func @flag(%n: index, %one: i1, %two: vector<2xi1>) {
  gpu.launch blocks(%b0, %b1, %b2) in (%g0 = %n, %g1 = %n, %g2 = %n)
             threads(%t0, %t1, %t2) in (%s0 = %n, %s1 = %n, %s2 = %n) {
    fuser.fault %one : i1 loc("gather")
    fuser.fault %two : vector<2xi1> loc("gather")
    gpu.terminator
  }
  return
}

// CHECK-LABEL: func @message(
// CHECK-NOT: fuser.fault_flag
// CHECK: cf.assert %{{.*}}, "not a probability"
// CHECK-NEXT: gpu.terminator
func.func @message(%n: index, %failed: i1) {
  gpu.launch blocks(%b0, %b1, %b2) in (%g0 = %n, %g1 = %n, %g2 = %n)
             threads(%t0, %t1, %t2) in (%s0 = %n, %s1 = %n, %s2 = %n) {
    fuser.fault %failed, "not a probability" : i1
    gpu.terminator
  }
  return
}

// CHECK-LABEL: func @asserts(
// CHECK: cf.assert %{{.*}}, "an index is out of range"
func.func @asserts(%n: index, %failed: i1) attributes {fuser.asserts} {
  gpu.launch blocks(%b0, %b1, %b2) in (%g0 = %n, %g1 = %n, %g2 = %n)
             threads(%t0, %t1, %t2) in (%s0 = %n, %s1 = %n, %s2 = %n) {
    fuser.fault %failed : i1
    gpu.terminator
  }
  return
}
