// RUN: fuser-opt %s --fuser-copy-async | FileCheck %s
// RUN: fuser-opt %s --fuser-set-device=chip=sm_75 --fuser-copy-async | FileCheck %s --check-prefix=OLD

// OLD-NOT: nvvm

// An idle thread copies no bytes.
// CHECK-LABEL: func @copy(
// CHECK-DAG: %[[ALL:.*]] = arith.constant 16 : i32
// CHECK: %[[BYTES:.*]] = arith.select %arg2, %[[ALL]],
// CHECK: nvvm.cp.async.shared.global {{.*}}, %[[BYTES]]
// CHECK: nvvm.cp.async.wait.group 0
// CHECK-NEXT: gpu.barrier
func.func @copy(%n: index, %i: i32, %c: i1, %x: memref<?xf32>) {
  gpu.launch blocks(%b0, %b1, %b2) in (%g0 = %n, %g1 = %n, %g2 = %n)
             threads(%t0, %t1, %t2) in (%s0 = %n, %s1 = %n, %s2 = %n) {
    %a = fuser.alloc shared "A" : memref<64xf32>
    %v = fuser.read readonly %x[%i : i32] if %c or_start : memref<?xf32> -> vector<4xf32>
    fuser.write exchange %v, %a[%i : i32] : vector<4xf32> -> memref<64xf32>
    gpu.barrier
    gpu.terminator
  }
  return
}

// CHECK-LABEL: func @misaligned_short_or_used_again(
// CHECK-NOT: nvvm
func.func @misaligned_short_or_used_again(%n: index, %i: i32, %x: memref<?xf32>) {
  gpu.launch blocks(%b0, %b1, %b2) in (%g0 = %n, %g1 = %n, %g2 = %n)
             threads(%t0, %t1, %t2) in (%s0 = %n, %s1 = %n, %s2 = %n) {
    %a = fuser.alloc shared "A" : memref<64xf32>
    %u = fuser.read readonly %x[%i : i32] width 2 : memref<?xf32> -> vector<4xf32>
    fuser.write exchange %u, %a[%i : i32] : vector<4xf32> -> memref<64xf32>
    %v = fuser.read readonly %x[%i : i32] : memref<?xf32> -> vector<2xf32>
    fuser.write exchange %v, %a[%i : i32] : vector<2xf32> -> memref<64xf32>
    %w = fuser.read readonly %x[%i : i32] : memref<?xf32> -> vector<4xf32>
    fuser.write exchange %w, %a[%i : i32] : vector<4xf32> -> memref<64xf32>
    %square = arith.mulf %w, %w : vector<4xf32>
    gpu.barrier
    gpu.terminator
  }
  return
}
