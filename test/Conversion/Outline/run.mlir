// Upstream alone bufferizes and lowers the host function, and it runs on the simulator.

// RUN: fuser-opt %s --fuser-to-ptx=format=bitcode \
// RUN:   | mlir-opt --one-shot-bufferize="bufferize-function-boundaries allow-return-allocs-from-loops" \
// RUN:       --transform-preload-library=transform-library-paths=%S/Inputs/deallocate.mlir \
// RUN:       --transform-interpreter --bufferization-lower-deallocations \
// RUN:       --convert-linalg-to-loops --convert-bufferization-to-memref \
// RUN:       --llvm-request-c-wrappers --convert-scf-to-cf --expand-strided-metadata \
// RUN:       --lower-affine --gpu-to-llvm --reconcile-unrealized-casts \
// RUN:   | mlir-translate --mlir-to-llvmir > %t.ll
// RUN: clang %t.ll %S/Inputs/host.c -shared -fPIC -Wno-override-module -o %t.so
// RUN: %python %S/Inputs/call_host.py %{build}/lib/libfuser-test-gpu-runtime.so %t.so

!rows = tensor<?x4xf32>

func.func @layers(%x: !rows, %w: tensor<4x4xf32>, %count: index) -> !rows {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %zero = arith.constant 0.0 : f32
  %start = math.sin %x : !rows
  %y = scf.for %i = %c0 to %count step %c1 iter_args(%h = %start) -> !rows {
    %e = math.exp %h : !rows
    %n = tensor.dim %e, %c0 : !rows
    %empty = tensor.empty(%n) : !rows
    %init = linalg.fill ins(%zero : f32) outs(%empty : !rows) -> !rows
    %p = linalg.matmul ins(%e, %w : !rows, tensor<4x4xf32>) outs(%init : !rows) -> !rows
    %t = math.tanh %p : !rows
    %next = arith.addf %t, %start : !rows
    scf.yield %next : !rows
  }
  return %y : !rows
}

// This one needs no bufferization, and calls a function that host.c defines.
func.func @reversed(%x: tensor<?xf32>) -> tensor<?xf32> {
  %n = fuser.dim %x, 0 : tensor<?xf32>
  %e = math.exp %x : tensor<?xf32>
  %r = fuser.foreign "reverse"(%e) sizes [%n] : (tensor<?xf32>) -> tensor<?xf32>
  %y = arith.addf %r, %x : tensor<?xf32>
  return %y : tensor<?xf32>
}
