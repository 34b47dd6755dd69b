// RUN: fuser-opt %s --fuser-to-ptx="batch-invariant stop-after=schedule" | FileCheck %s

// CHECK-LABEL: func @one_row(
// CHECK-SAME: fuser.batch_invariant
// CHECK: fuser.kernel {{.*}}cluster = [[CLUSTER:[0-9]+]]{{.*}}threads = [[THREADS:[0-9]+]]
func.func @one_row(%x: tensor<1x65536xf32>) -> tensor<1xf32> {
  %y = fuser.reduce add %x axes [1] : (tensor<1x65536xf32>) -> tensor<1xf32>
  return %y : tensor<1xf32>
}

// CHECK-LABEL: func @many_rows(
// CHECK: fuser.kernel {{.*}}cluster = [[CLUSTER]]{{.*}}threads = [[THREADS]]
func.func @many_rows(%x: tensor<4096x65536xf32>) -> tensor<4096xf32> {
  %y = fuser.reduce add %x axes [1] : (tensor<4096x65536xf32>) -> tensor<4096xf32>
  return %y : tensor<4096xf32>
}
