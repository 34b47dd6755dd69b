// RUN: fuser-opt %s --fuser-set-device=chip=sm_75 --fuser-gpu-to-nvvm --verify-diagnostics

gpu.module @kernels {
  gpu.func @lowered_for_ampere() kernel {
    // expected-error @below {{needs sm_80, but the device is sm_75}}
    nvvm.cp.async.wait.group 0
    gpu.return
  }
}
