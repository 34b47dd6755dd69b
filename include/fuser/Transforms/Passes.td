// The passes on tensor IR.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_TRANSFORMS_PASSES_TD
#define FUSER_TRANSFORMS_PASSES_TD

include "mlir/Pass/PassBase.td"

class Fuser_TensorPass<string name> : Pass<name, "::mlir::ModuleOp"> {
  let dependentDialects = ["::mlir::fuser::FuserDialect",
                           "::mlir::vector::VectorDialect"];
}

def FuserNormalize : Fuser_TensorPass<"fuser-normalize"> {
  let summary = "Make maps of elementwise ops, and checks of what ops assume";
  let description = [{
    Each elementwise op on tensors becomes a `fuser.map`, and each splat constant
    a `fuser.full`. Sums, products and Welford statistics of 16-bit floats move
    to f32. Whatever an op assumes of run-time sizes becomes a `fuser.check`,
    unless earlier checks imply it; what can never hold is an error.
  }];
}

def FuserCanonicalizeSizes : Fuser_TensorPass<"fuser-canonicalize-sizes"> {
  let summary = "Give each class of equal extents one value";
  let description = [{
    The representative of a class is a constant, else an argument's extent (the
    lowest argument, then the lowest axis), else what defines it. Result types
    are refined to match, and the function's own type is kept. Size arithmetic
    and checks move to the top of the function.

    The pass normalizes first, so each equality that it relies on is checked.
  }];
}

def FuserPrintSizeClasses : Fuser_TensorPass<"fuser-print-size-classes"> {
  let summary = "Print the classes of equal extents, as remarks";
}

def FuserRelaxPrecision : Fuser_TensorPass<"fuser-relax-precision"> {
  let summary = "Allow coarse maths in ops that feed only 16-bit floats";
  let description = [{
    Sets `fastmath<afn>` on each exponential, logarithm, `tanh` and `erf` in a
    `fuser.map` whose result is rounded to 16 bits or fewer on every path, before
    it meets a comparison, a sort or a rounding to an integer. A function with
    the attribute `fuser.precise` is left alone.
  }];
}

def FuserHoistRowMoves : Fuser_TensorPass<"fuser-hoist-row-moves"> {
  let summary = "Move the rows that a normalization reads, not those it gives";
  let description = [{
    A kernel computes a row where it reduces it, so a roll, a slice or a padding
    of whole rows after a reduction needs a second kernel. Before it, such a move
    is only an address, and rows that a slice drops are never reduced. Statistics
    that others read too are moved back, unless the move drops some of them.
  }];
}

def FuserLegalizeTopk : Fuser_TensorPass<"fuser-legalize-topk"> {
  let summary = "Turn top-k into a reduction, a selection, or a sort and a slice";
}

def FuserSplitCat : Fuser_TensorPass<"fuser-split-cat"> {
  let summary = "Make a long concatenation one copy for each of its pieces";
  let description = [{
    A kernel that holds a `fuser.cat` chooses among all of the pieces for every
    element. Where they are many, dear, normalized or of two layouts, each
    becomes a copy that a kernel of its own may compute, and a `fuser.assemble`
    stores those side by side. The ops between the cat and a result of the
    function move into the pieces, if they leave the joined axis alone.
  }];
}

def FuserOnlineSoftmax : Fuser_TensorPass<"fuser-online-softmax"> {
  let summary = "Compute a maximum and the sum of exponentials in one pass";
  let description = [{
    `sum(exp(x - f(max(x))))` becomes `s * exp(m - f(m))`, where `m` and `s` come
    from `fuser.max_sum_exp`. That saves a pass over `x`. It is not done where
    the exponentials are used again and one block can hold a row of them.
  }];
}

def FuserSimplifyReductions : Fuser_TensorPass<"fuser-simplify-reductions"> {
  let summary = "Rewrite reductions of large tensors so that they join others";
  let description = [{
    A reduction of up to eight elements becomes a map of slices, unless it
    follows a sort or its results are spread over the row again. One with a
    built-in combiner starts with the fewer axes of another that reads the same
    data, or that normalizes its terms. A sum of all but one axis moves above
    views, to a shape that another reduction has.
  }];
}

def FuserReduceStrength : Pass<"fuser-reduce-strength", "::mlir::ModuleOp"> {
  let summary = "Replace a kernel's ops by cheaper ones that give the same bits";
  let description = [{
    The lanes of a vector that are divided by one value share its reciprocal,
    and correct each quotient with two fused multiply-adds. The magnitude of a
    16-bit float is taken without widening it. Only the ops inside a
    `gpu.launch` change.
  }];
  let dependentDialects = ["::mlir::arith::ArithDialect",
                           "::mlir::math::MathDialect",
                           "::mlir::scf::SCFDialect",
                           "::mlir::vector::VectorDialect"];
}

#endif // FUSER_TRANSFORMS_PASSES_TD
