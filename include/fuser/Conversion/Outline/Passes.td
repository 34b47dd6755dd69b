// The passes that take fusions out of a function that holds other ops too.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_CONVERSION_OUTLINE_PASSES_TD
#define FUSER_CONVERSION_OUTLINE_PASSES_TD

include "mlir/Pass/PassBase.td"

def FuserClaimOps : Pass<"fuser-claim-ops", "::mlir::ModuleOp"> {
  let summary = "Makes foreign ops of those that the caller will compute";
  let description = [{
    Each op with one of these names, and each call of a function with one,
    becomes a `fuser.foreign`. Its attributes become the options. It has
    `effects` unless it is known to have none, and takes any strides.

    A dynamic extent of a result must follow from the op's destination or from
    `ReifyRankedShapedTypeOpInterface`. A scalar result is computed as a tensor
    of rank 0, and read back.
  }];
  let options = [
    ListOption<"ops", "ops", "std::string", "The names of ops or of functions">];
  let dependentDialects = ["::mlir::fuser::FuserDialect",
                           "::mlir::tensor::TensorDialect"];
}

def FuserOutline : Pass<"fuser-outline", "::mlir::ModuleOp"> {
  let summary = "Moves the ops that Fuser compiles into functions of their own";
  let description = [{
    In a function that holds control flow, or ops on tensors that Fuser does not
    compile, those stay where they are. What lies between and inside them moves
    to private functions, and leaves a `func.call` on tensors. An op moves as
    late as it can. Views, constants and arithmetic on scalars are copied into
    each function that needs them. The segmenter later cuts each into kernels.

    What remains is a host function. Its empty `fuser.report` tells the other
    passes to leave it alone.

    With `runtime`, the ops that stay get their constants from a call too, and
    each `return` follows a call that gives all the results. That call takes the
    function's own arguments first.
  }];
  let options = [
    Option<"runtime", "runtime", "bool", "false",
           "Make the form that Fuser's own runtime interprets">];
  let dependentDialects = ["::mlir::fuser::FuserDialect"];
}

def FuserBufferizeCalls : Pass<"fuser-bufferize-calls", "::mlir::ModuleOp"> {
  let summary = "Lets a host function give its fusions all their memory";
  let description = [{
    Each function that `--fuser-outline` has made gets an argument for each
    tensor result, which it overwrites. Its call becomes a `fuser.call_foreign`
    between `bufferization.to_buffer` and `to_tensor`, with an `alloc_tensor` for
    each result. So the host's own bufferization allocates and frees all
    tensors. Sizes and checks are rewritten in upstream dialects.
  }];
  let dependentDialects = [
    "::mlir::bufferization::BufferizationDialect",
    "::mlir::cf::ControlFlowDialect", "::mlir::fuser::FuserDialect",
    "::mlir::memref::MemRefDialect", "::mlir::tensor::TensorDialect"];
}

def FuserLowerForeignCalls
    : Pass<"fuser-lower-foreign-calls", "::mlir::ModuleOp"> {
  let summary = "Makes a func.call of each fuser.call_foreign";
  let description = [{
    The callee takes the inputs and then the outputs, and returns nothing. If the
    module has no function of that name, one is declared for the host to link,
    with memrefs of any sizes and strides and with a C interface. A fusion that
    `--fuser-bufferize-calls` has prepared loses its results, which only repeat
    its outputs. A host function loses its `fuser.report`, so that
    `--fuser-lower-host` does not take it for a launch plan.
  }];
  let dependentDialects = ["::mlir::memref::MemRefDialect"];
}

def FuserInNestedModules : Pass<"fuser-in-nested-modules", "::mlir::ModuleOp"> {
  let summary = "Runs a pipeline on each module inside this one, at any depth";
  let options = [
    Option<"pipeline", "pipeline", "std::string", "",
           "The passes to run, in the syntax of --pass-pipeline">];
}

#endif // FUSER_CONVERSION_OUTLINE_PASSES_TD
