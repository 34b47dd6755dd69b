// RUN: fuser-opt %s --fuser-set-device=chip=sm_75 --fuser-gpu-to-nvvm --split-input-file --verify-diagnostics

gpu.module @kernels {
  gpu.func @lowered_for_ampere() kernel {
    // expected-error @below {{needs sm_80, but the device is sm_75}}
    nvvm.cp.async.wait.group 0
    gpu.return
  }
}

// -----

gpu.module @kernels {
  // expected-error @below {{a GPU has no type 'f80'}}
  gpu.func @extended_precision(%x: f80) kernel {
    gpu.return
  }
}
