// RUN: fuser-opt %s --fuser-gpu-to-nvvm | FileCheck %s
// RUN: fuser-opt %s --fuser-set-device=chip=sm_100 --fuser-gpu-to-nvvm | FileCheck %s --check-prefix=SM100
// RUN: fuser-opt %s --fuser-set-device=chip=sm_135 --fuser-gpu-to-nvvm | FileCheck %s --check-prefix=FUTURE

// CHECK: gpu.module @kernels [#nvvm.target<O = 3, chip = "sm_90", features = "+ptx81">]
// SM100: chip = "sm_100", features = "+ptx86"
// FUTURE: chip = "sm_121"
gpu.module @kernels {
  // CHECK-LABEL: llvm.func @bounds
  // CHECK-SAME: nvvm.kernel, nvvm.maxntid = array<i32: 128, 2, 1>, nvvm.minctasm = 4
  // CHECK-SAME: passthrough = {{\[\[}}"fuser-shared", "T3:0:4"]]
  gpu.func @bounds() kernel attributes {known_block_size = array<i32: 128, 2, 1>,
      fuser.min_blocks = 4,
      fuser.shared = [#fuser.shared_buffer<name = "T3", offset = 0, element_bytes = 4>]} {
    gpu.return
  }

  // CHECK-LABEL: llvm.func @control_flow
  // CHECK: nvvm.read.ptx.sreg.tid.x
  // CHECK: llvm.cond_br
  // CHECK: nvvm.shfl.sync bfly
  // CHECK: nvvm.barrier
  // CHECK-NOT: unrealized_conversion_cast
  gpu.func @control_flow(%p: !llvm.ptr, %n: i32) kernel {
    %step = arith.constant 32 : index
    %one = arith.constant 1 : i32
    %lanes = arith.constant 32 : i32
    %end = arith.index_cast %n : i32 to index
    %thread = gpu.thread_id x
    %sum = scf.for %i = %thread to %end step %step iter_args(%x = %n) -> i32 {
      %y, %valid = gpu.shuffle xor %x, %one, %lanes : i32
      scf.yield %y : i32
    }
    gpu.barrier
    llvm.store %sum, %p : i32, !llvm.ptr
    gpu.return
  }
}
