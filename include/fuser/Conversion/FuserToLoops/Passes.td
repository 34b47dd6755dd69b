// The passes that turn scheduled kernels into loops.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_CONVERSION_FUSERTOLOOPS_PASSES_TD
#define FUSER_CONVERSION_FUSERTOLOOPS_PASSES_TD

include "mlir/Pass/PassBase.td"

def FuserLowerToLoops : Pass<"fuser-lower-to-loops", "::mlir::ModuleOp"> {
  let summary = "Turn each kernel into a launch of loops, loads and stores";
  let description = [{
    Runs `--fuser-build-loops`, `--fuser-reuse-buffers`,
    `--fuser-place-barriers`, `--fuser-copy-async`, `--fuser-lower-faults`,
    `--fuser-lower-quotients`, `--fuser-lower-predicates` and
    `--fuser-lower-vectors`, in that order.
  }];
}

def FuserBuildLoops : Pass<"fuser-build-loops", "::mlir::ModuleOp"> {
  let summary = "Turn each kernel's schedule into loop nests";
  let description = [{
    A function on tensors becomes a host function on memrefs, and each
    `fuser.kernel` a `gpu.launch`. This is the last pass that has symbolic
    indices, so each `fuser.read` and `fuser.write` states what they proved.
    Each thread reduces its own elements, and what remains between threads is a
    `fuser.all_reduce`.

    Control flow is the same for all threads of a block. Only reads and writes
    are predicated.
  }];
  let dependentDialects = [
    "::mlir::arith::ArithDialect", "::mlir::fuser::FuserDialect",
    "::mlir::gpu::GPUDialect", "::mlir::math::MathDialect",
    "::mlir::memref::MemRefDialect", "::mlir::scf::SCFDialect",
    "::mlir::vector::VectorDialect", "::mlir::LLVM::LLVMDialect",
    "::mlir::NVVM::NVVMDialect"
  ];
}

def FuserReuseBuffers : Pass<"fuser-reuse-buffers", "::mlir::ModuleOp"> {
  let summary = "Give a shared buffer the memory of one that is no longer used";
  let description = [{
    Two buffers of one type and size become one if all accesses to the first
    come before those to the second. It runs before `--fuser-place-barriers`,
    which then separates the two uses.
  }];
}

def FuserPlaceBarriers : Pass<"fuser-place-barriers", "::mlir::ModuleOp"> {
  let summary = "Separate the threads' reads and writes of a buffer";
  let description = [{
    A `gpu.barrier` goes between a write and a read of one buffer, in either
    order and across the iterations of a loop, if both are marked `exchange`.
    It goes as late as it can, and never into a branch.
  }];
  let dependentDialects = ["::mlir::gpu::GPUDialect"];
}

def FuserCopyAsync : Pass<"fuser-copy-async", "::mlir::ModuleOp"> {
  let summary = "Copy from the inputs to shared memory without registers";
  let description = [{
    From sm_80 on, a read of 16 bytes that is only written to shared memory
    becomes a `cp.async`, for which the next barrier waits. It runs after
    `--fuser-place-barriers`.
  }];
  let dependentDialects = [
    "::mlir::arith::ArithDialect", "::mlir::LLVM::LLVMDialect",
    "::mlir::NVVM::NVVMDialect"
  ];
}

def FuserLowerFaults : Pass<"fuser-lower-faults", "::mlir::ModuleOp"> {
  let summary = "Report each thread's faults when it ends";
  let description = [{
    Each `fuser.fault` sets a bit of its thread. At the kernel's end, a set bit
    fails an assertion, or raises the `fuser.fault_flag` if it stands for an
    index out of range in a function without `fuser.asserts`.
  }];
  let dependentDialects = [
    "::mlir::arith::ArithDialect", "::mlir::cf::ControlFlowDialect",
    "::mlir::scf::SCFDialect", "::mlir::vector::VectorDialect"
  ];
}

def FuserLowerQuotients : Pass<"fuser-lower-quotients", "::mlir::ModuleOp"> {
  let summary = "Divide indices by multiplying them";
  let description = [{
    Each `fuser.quotient` becomes a multiplication, an addition and a shift, by
    numbers that the host computes once for each divisor.
  }];
  let dependentDialects = [
    "::mlir::arith::ArithDialect", "::mlir::math::MathDialect"
  ];
}

def FuserLowerPredicates : Pass<"fuser-lower-predicates", "::mlir::ModuleOp"> {
  let summary = "Remove the conditions of reads";
  let description = [{
    Where a `fuser.read` may read its buffer's start instead, the condition
    selects the offset. Any other read moves into an `scf.if`.
  }];
  let dependentDialects = [
    "::mlir::arith::ArithDialect", "::mlir::scf::SCFDialect"
  ];
}

def FuserLowerVectors : Pass<"fuser-lower-vectors", "::mlir::ModuleOp"> {
  let summary = "Cut reads and writes into aligned loads and stores";
  let description = [{
    Each `fuser.read` and `fuser.write` becomes one `fuser.load` or
    `fuser.store` for each aligned piece. A read of which only a few lanes are
    used shrinks to them. It runs after `--fuser-lower-predicates`.
  }];
  let dependentDialects = [
    "::mlir::arith::ArithDialect", "::mlir::vector::VectorDialect"
  ];
}

#endif // FUSER_CONVERSION_FUSERTOLOOPS_PASSES_TD
