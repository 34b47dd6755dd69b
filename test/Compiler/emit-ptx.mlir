// The binary's text is unescaped, so that the checks read like PTX.
// DEFINE: %{emit} = fuser-opt %s --fuser-gpu-to-nvvm
// DEFINE: %{code} = %python %S/Inputs/binary_contents.py
// RUN: %{emit} --fuser-emit-ptx | %{code} | FileCheck %s --check-prefixes=CHECK,LINES
// RUN: %{emit} --fuser-emit-ptx=line-info=false | %{code} | FileCheck %s --implicit-check-not=.loc
// RUN: %{emit} --fuser-emit-ptx=format=llvm | %{code} | FileCheck %s --check-prefix=LLVM
// RUN: %{emit} --fuser-emit-ptx=format=bitcode | %{code} | llvm-dis | FileCheck %s --check-prefix=LLVM
// RUN: not fuser-opt %s --fuser-emit-ptx 2>&1 | FileCheck %s --check-prefix=EARLY
// RUN: not fuser-opt %s --fuser-to-ptx=chip=hopper 2>&1 | FileCheck %s --check-prefix=CHIP

// EARLY: expected a gpu.module with one #nvvm.target; run --fuser-gpu-to-nvvm first
// CHIP: cannot compile for the chip 'hopper'; expected sm_70 or newer

// CHECK: .target sm_90{{$}}
gpu.module @kernels {
  // Elements of bf16 are unpacked from whole words, and packed in pairs.
  // CHECK-LABEL: .entry packed(
  // CHECK: ld.global.b32
  // CHECK-DAG: shl.b32 {{.*}}, 16;
  // CHECK-DAG: and.b32 {{.*}}, -65536;
  // LINES: .loc {{[0-9]}} 14 0
  // CHECK: cvt.rn.bf16x2.f32
  // CHECK-NOT: cvt
  // CHECK: st.global.b32
  gpu.func @packed(%p: !llvm.ptr) kernel {
    %v = llvm.load %p {alignment = 4} : !llvm.ptr -> vector<2xbf16>
    %x = arith.extf %v : vector<2xbf16> to vector<2xf32>
    %y = math.rsqrt %x : vector<2xf32> loc("T1"("model.py":14:0))
    %w = arith.truncf %y : vector<2xf32> to vector<2xbf16>
    llvm.store %w, %p {alignment = 4} : vector<2xbf16>, !llvm.ptr
    gpu.return
  }

  // CHECK-LABEL: .entry library(
  // CHECK-NOT: call
  // CHECK: max.NaN.f32
  // LLVM-LABEL: ptx_kernel void @library
  // LLVM-NOT: {{__nv_|reflect|alloca}}
  // LLVM: ret void
  gpu.func @library(%p: !llvm.ptr, %x: f32) kernel {
    %one = arith.constant 1 : i32
    %slot = llvm.alloca %one x f32 : (i32) -> !llvm.ptr
    %y = math.log %x : f32
    llvm.store %y, %slot : f32, !llvm.ptr
    %z = llvm.load %slot : !llvm.ptr -> f32
    %m = arith.maximumf %x, %z : f32
    llvm.store %m, %p : f32, !llvm.ptr
    gpu.return
  }
}
// LINES: .file {{[0-9]}} "model.py"
// LLVM: !DIFile(filename: "model.py"
