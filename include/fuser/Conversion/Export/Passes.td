// The passes that make output which needs nothing of Fuser.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_CONVERSION_EXPORT_PASSES_TD
#define FUSER_CONVERSION_EXPORT_PASSES_TD

include "mlir/Pass/PassBase.td"

def FuserAddFallback : Pass<"fuser-add-fallback", "::mlir::ModuleOp"> {
  let summary = "Gives each function a copy that serves any input";
  let description = [{
    A function is compiled for inputs like its examples, under guards. This pass
    adds a private copy that is marked `fuser.generic`, and so gets no guards,
    and names it in the function's `fuser.fallback`.

    Each entry of a function's `fuser.variants` is a list with another example
    for each argument, or `unit` for none. It gets a guarded copy of its own.
    The copies form a chain in that order, with the generic one last.

    A function that already has kernels keeps its schedule, and gets no copy.

    The device's clusters are limited to 8 blocks, which need no opt-in.
  }];
  let dependentDialects = ["::mlir::fuser::FuserDialect"];
}

def FuserSpreadRows : Pass<"fuser-spread-rows", "::mlir::ModuleOp"> {
  let summary = "Adds a fallback that spreads few, long rows over the chip";
  let description = [{
    A scheduled generic fallback gives each row of a reduction, a scan or a sort
    to one block. This pass puts a copy before it in the chain, for calls with
    fewer blocks than the device has multiprocessors. The copy shares each row
    among a number of blocks that the host computes from the call's sizes. A
    kernel whose rows cannot be shared gets a warning.
  }];
  let dependentDialects = ["::mlir::arith::ArithDialect"];
}

def FuserCutBarriers : Pass<"fuser-cut-barriers", "::mlir::ModuleOp"> {
  let summary = "Ends a launch at each barrier for the whole grid";
  let description = [{
    A cooperative `gpu.launch` becomes a loop of plain ones. Each runs from one
    barrier to the next. The values, local buffers and shared buffers that cross
    a barrier wait in a workspace, so the results keep their bits.
  }];
  let dependentDialects = [
    "::mlir::arith::ArithDialect", "::mlir::fuser::FuserDialect",
    "::mlir::LLVM::LLVMDialect", "::mlir::NVVM::NVVMDialect",
    "::mlir::scf::SCFDialect", "::mlir::ub::UBDialect",
    "::mlir::vector::VectorDialect"];
}

def FuserLowerHost : Pass<"fuser-lower-host", "::mlir::ModuleOp"> {
  let summary = "Rewrites launch plans in upstream dialects alone";
  let description = [{
    | in the plan | becomes |
    | --- | --- |
    | guards | one `scf.if`, which else calls the `fuser.fallback` |
    | a check, or guards without a fallback | `cf.assert` |
    | tickets | a `gpu.alloc` that is zeroed |
    | the fault flag | the same, read back and asserted before returning |
    | `fuser.address` | the memref's pointer plus its offset |
    | a constant | device memory that a global constructor fills |
    | a launch | the launch, under a test that its grid is not empty |

    All `fuser` attributes are removed.

    With `async`, a function `@f` allocates nothing and waits for nothing. It
    takes buffers for its results, its workspace and its tickets, and a stream.
    A new function `@f_sizes` gives the bytes that each of those buffers needs.
  }];
  let options = [
    Option<"async", "async", "bool", "false",
           "Take the caller's memory and stream, and do not wait">];
  let dependentDialects = [
    "::mlir::arith::ArithDialect", "::mlir::cf::ControlFlowDialect",
    "::mlir::gpu::GPUDialect", "::mlir::LLVM::LLVMDialect",
    "::mlir::math::MathDialect", "::mlir::memref::MemRefDialect",
    "::mlir::scf::SCFDialect"];
}

#endif // FUSER_CONVERSION_EXPORT_PASSES_TD
