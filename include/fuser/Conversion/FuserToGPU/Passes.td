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
    `fuser.shared` lists them. `fuser.load` and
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

def FuserShareLaunches : Pass<"fuser-share-launches", "::mlir::ModuleOp"> {
  let summary = "Run independent kernels in one launch, with shared code";
  let description = [{
    Three or more `gpu.launch_func`s become one if none writes what another
    uses, and their blocks and clusters have one shape. Each block searches for
    its problem, and runs that problem's code with the coordinates that it would
    have had alone. Kernels that differ only in their sizes share their code.
    Among three launches or more, or where an argument is updated, even two
    become one if each has few blocks, whatever their shapes.

    Launches move to meet each other, as far as the temporaries that are then
    live together stay small. None crosses an op with unknown effects, and a
    cooperative launch stays alone.
  }];
  let dependentDialects = [
    "::mlir::arith::ArithDialect",
    "::mlir::cf::ControlFlowDialect",
  ];
}

#endif // FUSER_CONVERSION_FUSERTOGPU_PASSES_TD
