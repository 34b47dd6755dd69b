// RUN: fuser-opt %s --split-input-file --verify-diagnostics --fuser-lower-host | FileCheck %s --implicit-check-not=fuser.

// A guard that follows an allocation still comes first.
// CHECK-LABEL: func.func @guarded
// CHECK-SAME:    -> memref<?xf32, strided<[?], offset: ?>>
// CHECK:         scf.if
// CHECK:           gpu.alloc async
// CHECK:         } else {
// CHECK-NEXT:      call @general
func.func @guarded(%n: index) -> memref<?xf32> attributes {fuser.fallback = @general} {
  %y = gpu.alloc (%n) : memref<?xf32>
  fuser.guard %n max 64
  return %y : memref<?xf32>
}
func.func private @general(index) -> memref<?xf32, strided<[2]>>

// -----

// CHECK-LABEL: func.func @checked
// CHECK-SAME:    (%[[N:.*]]: index, %[[D:.*]]: index)
// CHECK:         %[[ZERO:.*]] = arith.cmpi eq, %[[D]], %c0
// CHECK:         %[[SAFE:.*]] = arith.select %[[ZERO]], %c1, %[[D]]
// CHECK:         arith.remsi %{{.*}}, %[[SAFE]]
// CHECK:         cf.assert %{{.*}}, "model.py:3: cannot split A by B"
func.func @checked(%n: index, %d: index) {
  fuser.check %n multiple_of %d, "cannot split {0} by {1}" loc("model.py":3:0)
  return
}

// -----

module attributes {gpu.container_module} {
  // CHECK-LABEL: func.func @scratch
  // CHECK:         %[[TICKETS:.*]], %{{.*}} = gpu.alloc async
  // CHECK:         gpu.memset async [%{{.*}}] %[[TICKETS]], %c0_i32
  // CHECK:         %[[FLAG:.*]], %{{.*}} = gpu.alloc async
  // CHECK:         scf.if
  // CHECK-NEXT:      gpu.launch_func
  // CHECK:         gpu.dealloc async [%{{.*}}] %[[TICKETS]]
  // CHECK:         gpu.memcpy async [%{{.*}}] %{{.*}}, %[[FLAG]]
  // CHECK:         cf.assert %{{.*}}an index was out of range
  func.func @scratch(%n: index) {
    %one = arith.constant 1 : index
    %tickets = fuser.tickets %n : memref<?xi32>
    %flag = fuser.fault_flag : memref<1xi32>
    %t = fuser.address %tickets : memref<?xi32> -> !llvm.ptr
    %f = fuser.address %flag : memref<1xi32> -> !llvm.ptr
    gpu.launch_func @kernels::@k blocks in (%n, %one, %one) threads in (%one, %one, %one)
        args(%t : !llvm.ptr, %f : !llvm.ptr)
    return
  }

  gpu.module @kernels {
    gpu.func @k(%tickets: !llvm.ptr, %flag: !llvm.ptr) kernel {
      gpu.return
    }
  }
}

// -----

func.func @too_early(%x: tensor<?xf32>) {
  // expected-error @below {{is on tensors; run --convert-fuser-to-gpu first}}
  %n = fuser.dim %x, 0 : tensor<?xf32>
  fuser.guard %n max 64
  return
}

// -----

module attributes {gpu.container_module} {
  func.func @cooperative(%n: index) {
    %tickets = fuser.tickets %n : memref<?xi32>
    // expected-error @below {{cannot be cooperative; run --fuser-cut-barriers}}
    gpu.launch_func @kernels::@k blocks in (%n, %n, %n) threads in (%n, %n, %n) {fuser.cooperative}
    return
  }
  gpu.module @kernels {
    gpu.func @k() kernel {
      gpu.return
    }
  }
}

// -----

func.func @foreign() {
  %y = gpu.alloc () : memref<4xf32>
  // expected-error @below {{cannot export the foreign op 'product'}}
  fuser.call_foreign "product" outs(%y : memref<4xf32>)
  return
}
