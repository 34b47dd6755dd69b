// The lowering can stop after any step, and go on from the text or the bytecode.
// RUN: fuser-opt %s --fuser-to-ptx=stop-after=schedule -o %t.scheduled
// RUN: fuser-opt %t.scheduled --fuser-lower-to-loops -o %t.whole
// RUN: fuser-opt %t.scheduled --fuser-build-loops | tee %t.built \
// RUN:   | fuser-opt --fuser-reuse-buffers --emit-bytecode \
// RUN:   | fuser-opt --fuser-place-barriers | fuser-opt --fuser-copy-async \
// RUN:   | fuser-opt --fuser-lower-faults | fuser-opt --fuser-lower-quotients \
// RUN:   | fuser-opt --fuser-lower-predicates | fuser-opt --fuser-lower-vectors \
// RUN:   | diff - %t.whole
// RUN: FileCheck %s --input-file=%t.built
// RUN: not grep -E 'fuser\.(read|write|quotient|fault) ' %t.whole
// It leaves alone what is lowered already.
// RUN: fuser-opt %t.whole --fuser-lower-to-loops | diff - %t.whole

// CHECK-LABEL: func @transpose(
// CHECK-DAG: fuser.quotient
// CHECK-DAG: fuser.read readonly {{.*}} or_start
// CHECK-DAG: fuser.write exchange
// CHECK-DAG: fuser.read exchange
// CHECK-NOT: gpu.barrier
func.func @transpose(%x: tensor<?x?xf32>) -> tensor<?x?xf32> {
  %t = fuser.permute %x order [1, 0] : tensor<?x?xf32> -> tensor<?x?xf32>
  %y = math.exp %t : tensor<?x?xf32>
  return %y : tensor<?x?xf32>
}

// CHECK-LABEL: func @gather(
// CHECK: fuser.fault
func.func @gather(%x: tensor<?xf32>, %i: tensor<?xi64>) -> tensor<?xf32> {
  %y = fuser.gather %x, %i axis 0 : (tensor<?xf32>, tensor<?xi64>) -> tensor<?xf32>
  return %y : tensor<?xf32>
}
