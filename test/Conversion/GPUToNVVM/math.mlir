// RUN: fuser-opt %s --fuser-gpu-to-nvvm --split-input-file --verify-diagnostics | FileCheck %s

gpu.module @floats {
  // CHECK-LABEL: @exp(
  // CHECK: llvm.intr.fma
  // CHECK: "llvm.nvvm.ex2.approx"
  gpu.func @exp(%x: f32) -> f32 {
    %r = math.exp %x : f32
    gpu.return %r : f32
  }

  // CHECK-LABEL: @coarse_exp(
  // CHECK-NOT: llvm.intr.fma
  // CHECK: "llvm.nvvm.ex2.approx.ftz"
  gpu.func @coarse_exp(%x: f32) -> f32 {
    %r = math.exp %x fastmath<afn> : f32
    gpu.return %r : f32
  }

  // The hardware's sine is wrong for large arguments.
  // CHECK-LABEL: @coarse_sin(
  // CHECK: llvm.call @__nv_sinf
  gpu.func @coarse_sin(%x: f32) -> f32 {
    %r = math.sin %x fastmath<afn> : f32
    gpu.return %r : f32
  }

  // CHECK-LABEL: @divide_by_power_of_two(
  // CHECK-NEXT: constant(2.500000e-01
  // CHECK: llvm.fmul
  // CHECK-NEXT: llvm.return
  gpu.func @divide_by_power_of_two(%x: f32) -> f32 {
    %c = arith.constant 4.0 : f32
    %r = arith.divf %x, %c : f32
    gpu.return %r : f32
  }

  // CHECK-LABEL: @exact_remainder(
  // CHECK: llvm.call @__nv_fmodf
  gpu.func @exact_remainder(%x: f32, %y: f32) -> f32 {
    %r = arith.remf %x, %y : f32
    gpu.return %r : f32
  }

  // CHECK-LABEL: @double(
  // CHECK: llvm.call @__nv_exp(
  gpu.func @double(%x: f64) -> f64 {
    %r = math.exp %x : f64
    gpu.return %r : f64
  }

  // CHECK-LABEL: @narrow(
  // CHECK: llvm.fpext
  // CHECK: rsqrt.approx
  // CHECK: llvm.fptrunc
  gpu.func @narrow(%x: bf16) -> bf16 {
    %r = math.rsqrt %x : bf16
    gpu.return %r : bf16
  }

  // CHECK-LABEL: @vector(
  // CHECK-COUNT-2: rsqrt.approx
  gpu.func @vector(%x: vector<2xf32>) -> vector<2xf32> {
    %r = math.rsqrt %x : vector<2xf32>
    gpu.return %r : vector<2xf32>
  }

  // CHECK-LABEL: @sum_of_product(
  // CHECK: llvm.intr.fma(%arg0, %arg1, %arg2)
  gpu.func @sum_of_product(%x: f32, %y: f32, %z: f32) -> f32 {
    %p = arith.mulf %x, %y : f32
    %r = arith.addf %p, %z : f32
    gpu.return %r : f32
  }

  // CHECK-LABEL: @difference_of_product(
  // CHECK-NOT: llvm.intr.fma
  // CHECK: llvm.fsub
  gpu.func @difference_of_product(%x: f32, %y: f32, %z: f32) -> f32 {
    %p = arith.mulf %x, %y : f32
    %r = arith.subf %p, %z : f32
    gpu.return %r : f32
  }
}

// -----

gpu.module @softmax {
  // The other kernel subtracts this maximum from its own copy of the sum.
  // CHECK-LABEL: @row_maximum(
  // CHECK-NOT: llvm.intr.fma
  // CHECK: llvm.intr.maximum
  gpu.func @row_maximum(%x: f32, %y: f32, %z: f32) -> f32 {
    %p = arith.mulf %x, %y : f32
    %s = arith.addf %p, %z : f32
    %r = arith.maximumf %s, %z : f32
    gpu.return %r : f32
  }

  // CHECK-LABEL: @weights(
  gpu.func @weights(%x: f32) -> f32 {
    %r = math.exp %x : f32
    gpu.return %r : f32
  }
}

// -----

gpu.module @integers {
  // CHECK-LABEL: @divide(
  // CHECK: %[[DIVISOR:.*]] = llvm.select
  // CHECK: llvm.sdiv %arg0, %[[DIVISOR]]
  gpu.func @divide(%x: i32, %y: i32) -> i32 {
    %r = arith.divsi %x, %y : i32
    gpu.return %r : i32
  }

  // CHECK-LABEL: @divide_by_constant(
  // CHECK-NOT: llvm.select
  // CHECK: llvm.return
  gpu.func @divide_by_constant(%x: i32) -> i32 {
    %c = arith.constant 7 : i32
    %r = arith.divsi %x, %c : i32
    gpu.return %r : i32
  }

  // CHECK-LABEL: @shift(
  // CHECK: %[[COUNT:.*]] = llvm.intr.umin
  // CHECK: llvm.ashr %arg0, %[[COUNT]]
  gpu.func @shift(%x: i32, %y: i32) -> i32 {
    %r = arith.shrsi %x, %y : i32
    gpu.return %r : i32
  }

  // CHECK-LABEL: @from_float(
  // CHECK: llvm.fptosi.sat
  gpu.func @from_float(%x: f32) -> i64 {
    %r = arith.fptosi %x : f32 to i64
    gpu.return %r : i64
  }
}

// -----

gpu.module @unknown_float {
  gpu.func @widen(%x: f4E2M1FN) -> f32 {
    // expected-error @below {{a kernel cannot compute with 'f4E2M1FN'}}
    %r = arith.extf %x : f4E2M1FN to f32
    gpu.return %r : f32
  }
}
