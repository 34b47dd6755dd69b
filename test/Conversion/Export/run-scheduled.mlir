// A barrier for the whole grid inside a loop, with a tensor in registers and one
// in shared memory that both outlive it.

// RUN: fuser-opt %s --fuser-normalize --fuser-canonicalize-sizes --fuser-segment=whole \
// RUN:   --transform-preload-library=transform-library-paths=%S/Inputs/row-by-row.mlir \
// RUN:   --transform-interpreter --fuser-to-ptx=format=bitcode | sh %S/Inputs/link.sh %t.so
// RUN: %python %S/Inputs/call_scheduled.py %{build}/lib/libfuser-test-gpu-runtime.so %t.so \
// RUN:   | FileCheck %s

// Three rows have a barrier each, and then five.
// CHECK-COUNT-4: launch {{.*}}, 2 blocks
// CHECK-NEXT:    right
// CHECK-COUNT-6: launch {{.*}}, 2 blocks
// CHECK-NEXT:    right

!matrix = tensor<?x256xf32>

func.func @f(%x: !matrix {fuser.name = "x"}, %w: !matrix {fuser.name = "w"}) -> !matrix {
  %product = arith.mulf %x, %w : !matrix
  %sum = fuser.reduce add %product axes [1] : (!matrix) -> tensor<?xf32> loc("sum")
  %column = fuser.broadcast %sum axes [1] : tensor<?xf32> -> tensor<?x1xf32>
  %sums = fuser.expand %column axes [1] to [256] : tensor<?x1xf32> -> !matrix
  %scaled = arith.mulf %x, %sums : !matrix
  %y = arith.addf %scaled, %w : !matrix loc("y")
  return %y : !matrix
}
