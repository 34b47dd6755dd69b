// One script uses upstream's ops and ours, in either program.
// RUN: fuser-opt %s --fuser-normalize --fuser-segment=whole --transform-interpreter | FileCheck %s
// RUN: mlir-opt %s --load-dialect-plugin=%{build}/lib/FuserPlugin.so \
// RUN:   --load-pass-plugin=%{build}/lib/FuserPlugin.so \
// RUN:   --pass-pipeline='builtin.module(fuser-normalize,fuser-segment{whole},transform-interpreter)' \
// RUN:   | FileCheck %s

module attributes {transform.with_named_sequence} {
  // CHECK-LABEL: func @rows
  // CHECK: fuser.split %{{.*}} by 96
  func.func @rows(%x: tensor<?x?xf32>) -> tensor<?xf32> {
    %y = fuser.reduce add %x axes [1] : (tensor<?x?xf32>) -> tensor<?xf32> loc("T1")
    return %y : tensor<?xf32>
  }

  // CHECK-LABEL: func @product
  // CHECK: scf.for
  // CHECK: linalg.matmul {{.*}} memref<4x8xf32
  func.func @product(%a: memref<8x8xf32>, %c: memref<8x8xf32>) {
    linalg.matmul ins(%a, %a : memref<8x8xf32>, memref<8x8xf32>) outs(%c : memref<8x8xf32>)
    return
  }

  transform.named_sequence @__transform_main(%root: !transform.any_op {transform.readonly}) {
    %rows = transform.structured.match ops{["func.func"]} attributes{sym_name = "rows"} in %root
        : (!transform.any_op) -> !transform.any_op
    %y = transform.fuser.tensor "T1" in %rows
    transform.fuser.split %y axis 1 by 96

    %product = transform.structured.match ops{["linalg.matmul"]} in %root
        : (!transform.any_op) -> !transform.any_op
    %tile, %loop = transform.structured.tile_using_for %product tile_sizes [4]
        : (!transform.any_op) -> (!transform.any_op, !transform.any_op)
    transform.yield
  }
}
