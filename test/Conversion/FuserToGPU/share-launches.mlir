// RUN: fuser-opt %s --split-input-file --fuser-to-ptx=stop-after=gpu | FileCheck %s

// The grids lie end to end, and three sizes share the code of one.
// CHECK-LABEL: func @one_structure
// CHECK:         %[[BLOCKS:.*]] = arith.constant 9 : index
// CHECK:         gpu.launch_func @kernels::@[[KERNEL:.*_x3]] blocks in (%[[BLOCKS]],
// CHECK-NOT:     gpu.launch_func
// CHECK:       gpu.func @[[KERNEL]]
// CHECK:         cf.cond_br
// CHECK:         math.exp
// CHECK-NOT:     math.exp
func.func @one_structure(%x: tensor<1000xf32>, %y: tensor<1200xf32>, %z: tensor<2000xf32>)
    -> (tensor<1000xf32>, tensor<1200xf32>, tensor<2000xf32>) {
  %0 = math.exp %x : tensor<1000xf32>
  %1 = math.exp %y : tensor<1200xf32>
  %2 = math.exp %z : tensor<2000xf32>
  return %0, %1, %2 : tensor<1000xf32>, tensor<1200xf32>, tensor<2000xf32>
}

// -----

// The pieces do not wait for each other, and their reader waits for them all.
// CHECK-LABEL: func @pieces
// CHECK:         %[[WHOLE:.*]] = gpu.alloc () : memref<12xf32>
// CHECK:         gpu.launch_func @kernels::@{{.*}}_x3
// CHECK:         gpu.launch_func @kernels::@fuser_sum
// CHECK-NEXT:    gpu.dealloc %[[WHOLE]]
func.func @pieces(%x: tensor<3xf32>, %y: tensor<4xf32>, %z: tensor<5xf32>) -> tensor<f32> {
  %0 = math.exp %x : tensor<3xf32>
  %1 = math.sin %y : tensor<4xf32>
  %2 = math.cos %z : tensor<5xf32>
  %3 = fuser.assemble %0, %1, %2 axis 0 order [0]
      : (tensor<3xf32>, tensor<4xf32>, tensor<5xf32>) -> tensor<12xf32>
  %4 = fuser.reduce add %3 axes [0] : (tensor<12xf32>) -> tensor<f32>
  return %4 : tensor<f32>
}
