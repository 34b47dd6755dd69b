// RUN: fuser-opt %s --fuser-canonicalize-sizes --fuser-segment --fuser-auto-schedule --fuser-lower-to-loops | FileCheck %s

// The guard keeps this kernel from serving a large call.
// CHECK-LABEL: func @small(
// CHECK-SAME: index_bits = 32
// CHECK: fuser.guard %{{.*}} max 21474{{[0-9]+}}
// CHECK: fuser.load {{.*}} : i32]
func.func @small(
    %x: tensor<?x?xf32> {fuser.example = #fuser.example<sizes = [4096, 4096], strides = [4096, 1], alignment = 16>}
) -> tensor<?x?xf32> {
  %y = math.exp %x : tensor<?x?xf32>
  return %y : tensor<?x?xf32>
}

// CHECK-LABEL: func @many_elements(
// CHECK-SAME: index_bits = 64
// CHECK: fuser.load {{.*}} : i64]
func.func @many_elements(
    %x: tensor<?x?xf32> {fuser.example = #fuser.example<sizes = [65536, 65536], strides = [65536, 1], alignment = 16>}
) -> tensor<?x?xf32> {
  %y = math.exp %x : tensor<?x?xf32>
  return %y : tensor<?x?xf32>
}

// CHECK-LABEL: func @span_overflows(
// CHECK-SAME: index_bits = 64
func.func @span_overflows(
    %x: tensor<?x?xf32> {fuser.example = #fuser.example<sizes = [5, 4], strides = [4611686018427387904, 1], alignment = 16>}
) -> tensor<?x?xf32> {
  %y = math.exp %x : tensor<?x?xf32>
  return %y : tensor<?x?xf32>
}

// CHECK-LABEL: func @long_stride(
// CHECK-SAME: index_bits = 64
func.func @long_stride(
    %x: tensor<?x?xf32> {fuser.example = #fuser.example<sizes = [2, 1024], strides = [4294967296, 1], alignment = 16>}
) -> tensor<?x?xf32> {
  %y = math.exp %x : tensor<?x?xf32>
  return %y : tensor<?x?xf32>
}

// CHECK-LABEL: func @generic(
// CHECK-SAME: index_bits = 64
// CHECK-NOT: fuser.guard
func.func @generic(
    %x: tensor<?x?xf32> {fuser.example = #fuser.example<sizes = [4, 4], strides = [4, 1], alignment = 16>}
) -> tensor<?x?xf32> attributes {fuser.generic} {
  %y = math.exp %x : tensor<?x?xf32>
  return %y : tensor<?x?xf32>
}
