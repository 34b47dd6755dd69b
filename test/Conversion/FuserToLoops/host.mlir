// RUN: fuser-opt %s --fuser-canonicalize-sizes --fuser-segment --fuser-auto-schedule --fuser-lower-to-loops | FileCheck %s
// RUN: fuser-opt %s --fuser-canonicalize-sizes --fuser-segment --fuser-auto-schedule --fuser-lower-to-loops \
// RUN:   --fuser-lower-reductions --convert-fuser-to-gpu | FileCheck %s --check-prefix=KERNEL

// CHECK-LABEL: func @one_size_class(
// Three inputs and an output, but one size.
// KERNEL: gpu.func @{{.*}}fma(%arg0: i32, %arg1: !llvm.ptr<1>, %arg2: !llvm.ptr<1>, %arg3: !llvm.ptr<1>, %arg4: !llvm.ptr<1>)
func.func @one_size_class(
    %x: tensor<?xf32>, %y: tensor<?xf32>, %z: tensor<?xf32>
) -> tensor<?xf32> {
  %0 = math.fma %x, %y, %z : tensor<?xf32>
  return %0 : tensor<?xf32>
}

// CHECK-LABEL: func @intermediates_are_freed(
// CHECK: %[[SUMS:.*]] = gpu.alloc {{.*}}memref<8x64xf32>
// CHECK: gpu.launch
// CHECK: %[[OUT:.*]] = gpu.alloc {{.*}}memref<8xf32>
// CHECK: gpu.launch
// CHECK: gpu.terminator
// CHECK-NEXT: }
// CHECK-NEXT: gpu.dealloc %[[SUMS]]
// CHECK-NOT: gpu.dealloc
// CHECK: return
func.func @intermediates_are_freed(
    %x: tensor<8x64x32xf32>
) -> tensor<8xf32> {
  %0 = fuser.reduce add %x axes [2] : (tensor<8x64x32xf32>) -> tensor<8x64xf32>
  %1 = fuser.reduce max %0 axes [1] : (tensor<8x64xf32>) -> tensor<8xf32>
  return %1 : tensor<8xf32>
}

// CHECK-LABEL: func @a_view(
// CHECK-NOT: gpu.
// CHECK: memref.reinterpret_cast
// CHECK-NOT: gpu.
// CHECK: return
func.func @a_view(
    %x: tensor<?x?xf32>
) -> tensor<?x?xf32> {
  %0 = fuser.permute %x order [1, 0] : tensor<?x?xf32> -> tensor<?x?xf32>
  return %0 : tensor<?x?xf32>
}

// CHECK-LABEL: func @in_place(
// CHECK-NOT: gpu.alloc
// CHECK-NOT: readonly
// CHECK: fuser.store %{{.*}}, %arg0[
// CHECK: return %arg0
func.func @in_place(
    %x: tensor<?xf32>
) -> (tensor<?xf32> {fuser.alias = 0}) {
  %y = math.exp %x : tensor<?xf32>
  return %y : tensor<?xf32>
}

// CHECK-LABEL: func @empty_result(
// CHECK-NOT: gpu.launch
// CHECK: return
func.func @empty_result(
    %x: tensor<?x?xf32> {fuser.example = #fuser.example<sizes = [0, 8], strides = [8, 1], alignment = 16>}
) -> tensor<?x?xf32> {
  %y = math.exp %x : tensor<?x?xf32>
  return %y : tensor<?x?xf32>
}
