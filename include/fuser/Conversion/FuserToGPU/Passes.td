//===- Passes.td - Launches to kernels and a launch plan ---*- tablegen -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FUSER_CONVERSION_FUSERTOGPU_PASSES_TD
#define FUSER_CONVERSION_FUSERTOGPU_PASSES_TD

include "mlir/Pass/PassBase.td"

def ConvertFuserToGPU : Pass<"convert-fuser-to-gpu", "::mlir::ModuleOp"> {
  let summary = "Outline each gpu.launch, and lower its buffers to pointers";
  let description = [{
    Moves the body of each `gpu.launch` to a `gpu.func` in one `gpu.module`, and
    leaves a `gpu.launch_func`. A kernel's parameters are bare pointers and the
    scalars that it uses, in the order of their first use; `fuser.params` names
    them.

    A local `fuser.alloc` becomes an `llvm.alloca`. The shared ones become parts
    of the launch's dynamic shared memory, which must fit the device;
    `fuser.shared` lists them as `name:offset:element size`. `fuser.load` and
    `fuser.store` become LLVM's, with explicit alignment.

    These attributes of a launch are read:

    | attribute | meaning |
    | --- | --- |
    | `fuser.name` | the kernel's name |
    | `fuser.cooperative` | all blocks must be resident together |
    | `fuser.min_blocks` | so many blocks must fit one multiprocessor |
    | `fuser.max_threads` | bounds a block size that is not constant (1024) |
  }];
  let dependentDialects = [
    "::mlir::LLVM::LLVMDialect",
    "::mlir::NVVM::NVVMDialect",
    "::mlir::arith::ArithDialect",
    "::mlir::fuser::FuserDialect",
    "::mlir::gpu::GPUDialect",
  ];
}

#endif // FUSER_CONVERSION_FUSERTOGPU_PASSES_TD
