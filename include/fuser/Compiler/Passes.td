//===- Passes.td - The two ends of the pipeline ------------*- tablegen -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FUSER_COMPILER_PASSES_TD
#define FUSER_COMPILER_PASSES_TD

include "mlir/Pass/PassBase.td"

def FuserSetDevice : Pass<"fuser-set-device", "::mlir::ModuleOp"> {
  let summary = "Record the chip to compile for";
  let description = [{
    Sets the module's `fuser.device` to a typical card with the given chip. A
    `fuser.device` that has this chip already stays as it is.
  }];
  let options = [
    Option<"chip", "chip", "std::string", /*default=*/"",
           "The chip, such as sm_90; by default, leave the module alone">,
  ];
  let dependentDialects = ["::mlir::fuser::FuserDialect"];
}

def FuserMarkBatchInvariant
    : Pass<"fuser-mark-batch-invariant", "::mlir::ModuleOp"> {
  let summary = "Ask that a row's result have the same bits in any batch";
  let description = [{
    Gives every function the attribute `fuser.batch_invariant`. The order in
    which a reduction or a product takes its terms then follows from their
    number and layout alone.
  }];
  let dependentDialects = ["::mlir::fuser::FuserDialect"];
}

def FuserEmitPTX : Pass<"fuser-emit-ptx", "::mlir::ModuleOp"> {
  let summary = "Compile each gpu.module to a gpu.binary that holds PTX";
  let description = [{
    Translates to LLVM IR, links in the functions of libdevice that are called,
    optimizes, and runs the NVPTX backend. The other formats stop just before
    the backend, so the simulator runs the very module that it would get.
  }];
  let options = [
    Option<"format", "format", "::mlir::fuser::KernelFormat",
           "::mlir::fuser::KernelFormat::PTX", "What the binary holds",
           "::mlir::fuser::getKernelFormatValues()">,
    Option<"lineInfo", "line-info", "bool", /*default=*/"true",
           "Keep source lines, for profilers and the simulator's reports">,
  ];
}

#endif // FUSER_COMPILER_PASSES_TD
