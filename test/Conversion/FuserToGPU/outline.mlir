// RUN: fuser-opt %s --convert-fuser-to-gpu --split-input-file --verify-diagnostics | FileCheck %s

// CHECK-LABEL: func.func @parameters
// CHECK: %[[X:.*]] = fuser.address %arg0 {{.*}} -> !llvm.ptr<1>
// CHECK: gpu.launch_func @kernels::@my_copy
// CHECK-SAME: args(%{{.*}} : i32, %{{.*}} : i64, %[[X]] : !llvm.ptr<1>, %{{.*}} : !llvm.ptr<1>) {fuser.cooperative}
// CHECK: gpu.func @my_copy
// CHECK-SAME: fuser.min_blocks = 2 {{.*}} fuser.params = ["arg2", "arg3", "T0", "arg1"], known_block_size = array<i32: 128, 1, 1>
// CHECK: llvm.load {{.*}} invariant {alignment = 16 : i64} : !llvm.ptr<1> -> vector<8xf32>
// CHECK: llvm.store {{.*}} {alignment = 16 : i64}
func.func @parameters(%x: memref<?xf32> {fuser.name = "T0"}, %y: memref<?xf32>, %n: index, %m: index) {
  %one = arith.constant 1 : index
  %threads = arith.constant 128 : index
  gpu.launch blocks(%bx, %by, %bz) in (%gx = %n, %gy = %one, %gz = %one)
             threads(%tx, %ty, %tz) in (%sx = %threads, %sy = %one, %sz = %one) {
    %i = arith.index_cast %n : index to i32
    %j = arith.index_cast %m : index to i64
    %v = fuser.load readonly %x[%i : i32] : memref<?xf32> -> vector<8xf32>
    fuser.store %v, %y[%j : i64] : vector<8xf32> -> memref<?xf32>
    gpu.terminator
  } {fuser.name = "my copy", fuser.min_blocks = 2, fuser.cooperative}
  return
}

// -----

// CHECK-LABEL: func.func @buffers
// CHECK: fuser.check {{.*}} "the shared memory for T1, T2 is {0} bytes, but a block can have {1}"
// CHECK: gpu.launch_func {{.*}} dynamic_shared_memory_size
// CHECK: gpu.func @fuser_kernel
// CHECK-SAME: fuser.shared = [#fuser.shared_buffer<name = "T1", offset = 0, element_bytes = 1>, #fuser.shared_buffer<name = "T2", offset = 16, element_bytes = 4>], nvvm.maxntid = array<i32: 256>
// CHECK: gpu.thread_id x
// CHECK: llvm.alloca {{.*}} x i8 {alignment = 16 : i64}
// CHECK: %[[BYTES:.*]] = llvm.load {{.*}} {alignment = 4 : i64} : !llvm.ptr<3> -> vector<4xi8>
// CHECK: arith.cmpi ne, %[[BYTES]]
// CHECK: llvm.mlir.global external @__fuser_shared() {addr_space = 3 : i32, alignment = 16 : i64}
func.func @buffers(%n: index) {
  %one = arith.constant 1 : index
  gpu.launch blocks(%bx, %by, %bz) in (%gx = %one, %gy = %one, %gz = %one)
             threads(%tx, %ty, %tz) in (%sx = %n, %sy = %one, %sz = %one) {
    %row = fuser.alloc shared "T2" [%n] : memref<?xf32>
    %flags = fuser.alloc shared "T1" : memref<12xi1>
    %own = fuser.alloc local "T3" : memref<4xi1>
    %i = arith.index_cast %tx : index to i32
    %v = fuser.load %flags[%i : i32] : memref<12xi1> -> vector<4xi1>
    fuser.store %v, %own[%i : i32] : vector<4xi1> -> memref<4xi1>
    gpu.terminator
  } {fuser.max_threads = 256}
  return
}

// -----

func.func @too_much_shared_memory(%n: index) {
  gpu.launch blocks(%bx, %by, %bz) in (%gx = %n, %gy = %n, %gz = %n)
             threads(%tx, %ty, %tz) in (%sx = %n, %sy = %n, %sz = %n) {
    // expected-error @below {{the shared memory for T1 is 400000 bytes, but a block can have 232448}}
    %tile = fuser.alloc shared "T1" : memref<100000xf32>
    gpu.terminator
  }
  return
}

// -----

func.func @too_many_threads(%n: index) {
  %size = arith.constant 64 : index
  // expected-error @below {{a block would have 4096 threads, but the limit is 1024}}
  gpu.launch blocks(%bx, %by, %bz) in (%gx = %n, %gy = %n, %gz = %n)
             threads(%tx, %ty, %tz) in (%sx = %size, %sy = %size, %sz = %n) {
    gpu.terminator
  }
  return
}

// -----

func.func @foreign_access(%x: memref<?xf32>, %n: index) {
  gpu.launch blocks(%bx, %by, %bz) in (%gx = %n, %gy = %n, %gz = %n)
             threads(%tx, %ty, %tz) in (%sx = %n, %sy = %n, %sz = %n) {
    // expected-error @below {{cannot use a buffer in a kernel}}
    %v = memref.load %x[%tx] : memref<?xf32>
    gpu.terminator
  }
  return
}

// -----

// Too large side by side, but the last is used only after the first.
// CHECK: gpu.func @fuser_turns
// CHECK-SAME: "A", offset = 0,{{.*}}"B", offset = 160000,{{.*}}"C", offset = 0,
// CHECK: llvm.load
// CHECK-NEXT: gpu.barrier
func.func @shared_buffers_take_turns(%n: index, %i: i32, %x: f32) {
  gpu.launch blocks(%bx, %by, %bz) in (%gx = %n, %gy = %n, %gz = %n)
             threads(%tx, %ty, %tz) in (%sx = %n, %sy = %n, %sz = %n) {
    %a = fuser.alloc shared "A" : memref<40000xf32>
    %b = fuser.alloc shared "B" : memref<4xf32>
    %c = fuser.alloc shared "C" : memref<40000xf32>
    fuser.store %x, %b[%i : i32] : f32 -> memref<4xf32>
    %v = fuser.load %a[%i : i32] : memref<40000xf32> -> f32
    fuser.store %v, %c[%i : i32] : f32 -> memref<40000xf32>
    fuser.store %v, %b[%i : i32] : f32 -> memref<4xf32>
    gpu.terminator
  } {fuser.name = "turns"}
  return
}

// -----

// CHECK-LABEL: module @nested {
// CHECK: gpu.launch blocks
// CHECK-NOT: gpu.module
module {
  module @nested {
    func.func @left_alone(%n: index) {
      gpu.launch blocks(%bx, %by, %bz) in (%gx = %n, %gy = %n, %gz = %n)
                 threads(%tx, %ty, %tz) in (%sx = %n, %sy = %n, %sz = %n) {
        gpu.terminator
      }
      return
    }
  }
}
