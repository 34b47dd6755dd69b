// Upstream's runtime passes this level to the driver's compiler. At its default
// of 0, kernels run several times slower.
// RUN: fuser-opt %s --fuser-to-ptx \
// RUN:   | mlir-opt --convert-scf-to-cf --expand-strided-metadata --lower-affine \
// RUN:       --gpu-to-llvm --reconcile-unrealized-casts \
// RUN:   | mlir-translate --mlir-to-llvmir | FileCheck %s

// CHECK: call ptr @mgpuModuleLoadJIT(ptr @{{.*}}, i32 4)
func.func @f(%x: tensor<8xf32>) -> tensor<8xf32> {
  %y = math.exp %x : tensor<8xf32>
  return %y : tensor<8xf32>
}
