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

  // CHECK-LABEL: @exact_quotient(
  // CHECK-NEXT: llvm.fdiv %arg0, %arg1 : f32
  gpu.func @exact_quotient(%x: f32, %y: f32) -> f32 {
    %r = arith.divf %x, %y : f32
    gpu.return %r : f32
  }

  // CHECK-LABEL: @close_quotient(
  // CHECK: rcp.approx
  // CHECK-NOT: llvm.fdiv
  gpu.func @close_quotient(%x: f32, %y: f32) -> f32 {
    %r = arith.divf %x, %y fastmath<arcp> : f32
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
  // CHECK-NEXT: llvm.fmul %arg0, %arg1 : f32
  // CHECK-NEXT: llvm.fadd
  gpu.func @sum_of_product(%x: f32, %y: f32, %z: f32) -> f32 {
    %p = arith.mulf %x, %y : f32
    %r = arith.addf %p, %z : f32
    gpu.return %r : f32
  }

  // CHECK-LABEL: @contracted(
  // CHECK: llvm.intr.fma(%arg0, %arg1, %arg2)
  gpu.func @contracted(%x: f32, %y: f32, %z: f32) -> f32 {
    %p = arith.mulf %x, %y fastmath<contract> : f32
    %r = arith.addf %p, %z : f32
    gpu.return %r : f32
  }
}

// -----

gpu.module @pairs {
  // CHECK-LABEL: @rounded_sum(
  // CHECK-NEXT: llvm.fadd %arg0, %arg1 : vector<2xbf16>
  // CHECK-NEXT: llvm.return
  gpu.func @rounded_sum(%x: vector<2xbf16>, %y: vector<2xbf16>) -> vector<2xbf16> {
    %a = arith.extf %x : vector<2xbf16> to vector<2xf32>
    %b = arith.extf %y : vector<2xbf16> to vector<2xf32>
    %s = arith.addf %a, %b : vector<2xf32>
    %r = arith.truncf %s : vector<2xf32> to vector<2xbf16>
    gpu.return %r : vector<2xbf16>
  }

  // No bf16 is 0.1, so the product must be that of two f32.
  // CHECK-LABEL: @wide_factor(
  // CHECK-COUNT-2: llvm.fmul {{.*}} : f32
  // CHECK: llvm.fptrunc {{.*}} : vector<2xf32> to vector<2xbf16>
  gpu.func @wide_factor(%x: vector<2xbf16>) -> vector<2xbf16> {
    %a = arith.extf %x : vector<2xbf16> to vector<2xf32>
    %c = arith.constant dense<0.1> : vector<2xf32>
    %p = arith.mulf %a, %c : vector<2xf32>
    %r = arith.truncf %p : vector<2xf32> to vector<2xbf16>
    gpu.return %r : vector<2xbf16>
  }

  // The instruction saturates, so the clamp costs nothing.
  // CHECK-LABEL: @saturated(
  // CHECK-NOT: llvm.intr.m
  // CHECK: llvm.nvvm.ff.to.e4m3x2.rn
  // CHECK-NOT: llvm.fcmp
  // CHECK: llvm.return
  gpu.func @saturated(%x: vector<2xf32>) -> vector<2xf8E4M3FN> {
    %low = arith.constant dense<-448.0> : vector<2xf32>
    %high = arith.constant dense<448.0> : vector<2xf32>
    %a = arith.maximumf %x, %low : vector<2xf32>
    %b = arith.minimumf %a, %high : vector<2xf32>
    %r = arith.truncf %b : vector<2xf32> to vector<2xf8E4M3FN>
    gpu.return %r : vector<2xf8E4M3FN>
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
