// A script in a file of its own leaves a module that compiles and prints.
// RUN: fuser-opt %s --fuser-normalize --fuser-segment=whole \
// RUN:   --transform-preload-library=transform-library-paths=%S/Inputs/rows.mlir \
// RUN:   --transform-interpreter -o %t
// RUN: fuser-opt %t --fuser-to-ptx | FileCheck %s --check-prefix=PTX
// RUN: fuser-opt %t --fuser-print-schedule=tensor=T1 -o /dev/null | FileCheck %s
// RUN: fuser-opt %t --fuser-print-schedule='tensor=T1 graphviz' -o /dev/null \
// RUN:   | FileCheck %s --check-prefix=DOT

// PTX: .entry
// PTX-SAME: ntid 96
// PTX-SAME: shfl.sync
// CHECK: T1_g_float[iblockIdx.x2{i0}, rS4{ceilDiv(i1, 96)}, rthreadIdx.x5{96}]
// DOT: i3 -> i5 [label=split];
func.func @rows(%x: tensor<?x?xf32> {fuser.name = "T0"}) -> tensor<?xf32> {
  %y = fuser.reduce add %x axes [1] : (tensor<?x?xf32>) -> tensor<?xf32> loc("T1")
  return %y : tensor<?xf32>
}
