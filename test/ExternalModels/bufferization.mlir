// Upstream bufferizes the ops, frees their buffers, and runs them on the host.

// RUN: mlir-opt %s --load-dialect-plugin=%{build}/lib/FuserPlugin.so \
// RUN:     --convert-elementwise-to-linalg --one-shot-bufferize=bufferize-function-boundaries \
// RUN:     --buffer-deallocation-pipeline --convert-bufferization-to-memref \
// RUN:     --convert-linalg-to-loops --expand-strided-metadata --lower-affine \
// RUN:     --convert-scf-to-cf --convert-to-llvm --reconcile-unrealized-casts \
// RUN:   | mlir-runner --entry-point-result=void \
// RUN:       --shared-libs=%{llvm}/lib/libmlir_runner_utils.so,%{llvm}/lib/libmlir_c_runner_utils.so \
// RUN:   | FileCheck %s

func.func private @printMemrefF32(tensor<*xf32> {bufferization.access = "read"})

func.func private @print(%x: tensor<?xf32>) {
  %unranked = tensor.cast %x : tensor<?xf32> to tensor<*xf32>
  call @printMemrefF32(%unranked) : (tensor<*xf32>) -> ()
  return
}

func.func @main() {
  %c0 = arith.constant 0 : index
  %hundred = arith.constant 100.0 : f32
  %matrix = arith.constant dense<[[1.0, 2.0, 3.0], [9.0, 5.0, 7.0]]> : tensor<2x3xf32>
  %slots = arith.constant dense<[2, 0]> : tensor<2xi64>

  // CHECK: [6, 21]
  %rows = fuser.reduce add %matrix axes [1] : (tensor<2x3xf32>) -> tensor<?xf32>
  call @print(%rows) : (tensor<?xf32>) -> ()

  // A write between the two halves of an indexed write reaches neither, and the
  // destination keeps its values.
  // CHECK: [100, 21]
  // CHECK: [21, 7, 6]
  // CHECK: [10, 7, 10]
  %columns = fuser.reduce add %matrix axes [0] : (tensor<2x3xf32>) -> tensor<?xf32>
  %placed = fuser.place %rows at [%slots] axes [0]
      : (tensor<?xf32>, tensor<2xi64>) -> tensor<?xf32>
  %changed = tensor.insert %hundred into %rows[%c0] : tensor<?xf32>
  %put = fuser.put %placed into %columns : tensor<?xf32> into tensor<?xf32>
  call @print(%changed) : (tensor<?xf32>) -> ()
  call @print(%put) : (tensor<?xf32>) -> ()
  call @print(%columns) : (tensor<?xf32>) -> ()

  // CHECK: [6, 7, 21]
  %sorted = fuser.kernel "sort"(%x = %put : tensor<?xf32>) -> (tensor<?xf32>) {
    %values, %indices = fuser.stage "T1" {
      %0:2 = fuser.sort %x axis 0 : (tensor<?xf32>) -> (tensor<?xf32>, tensor<?xi64>)
    }
    fuser.yield %values : tensor<?xf32>
  }
  call @print(%sorted) : (tensor<?xf32>) -> ()
  return
}
