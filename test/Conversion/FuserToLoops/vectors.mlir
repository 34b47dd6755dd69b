// RUN: fuser-opt %s --fuser-canonicalize-sizes --fuser-segment --fuser-auto-schedule --fuser-lower-to-loops | FileCheck %s

// CHECK-LABEL: func @sixteen_bytes_of_f32(
// CHECK: fuser.load readonly {{.*}} -> vector<4xf32>
// CHECK: fuser.store {{.*}} : vector<4xf32>
// CHECK-NOT: fuser.store {{.*}} : f32
func.func @sixteen_bytes_of_f32(
    %x: tensor<?xf32> {fuser.example = #fuser.example<sizes = [4096], strides = [1], alignment = 16>}
) -> tensor<?xf32> {
  %y = math.exp %x : tensor<?xf32>
  return %y : tensor<?xf32>
}

// CHECK-LABEL: func @sixteen_bytes_of_bf16(
// CHECK: fuser.load readonly {{.*}} -> vector<8xbf16>
// CHECK: fuser.store {{.*}} : vector<8xbf16>
func.func @sixteen_bytes_of_bf16(
    %x: tensor<?xbf16> {fuser.example = #fuser.example<sizes = [4096], strides = [1], alignment = 16>}
) -> tensor<?xbf16> {
  %y = math.exp %x : tensor<?xbf16>
  return %y : tensor<?xbf16>
}

// A load is as wide as the address is aligned.
// CHECK-LABEL: func @half_aligned(
// CHECK-NOT: fuser.load {{.*}} -> vector<4xf32>
// CHECK: fuser.load readonly {{.*}} -> vector<2xf32>
func.func @half_aligned(
    %x: tensor<?xf32> {fuser.example = #fuser.example<sizes = [4096], strides = [1], alignment = 8>}
) -> tensor<?xf32> {
  %y = math.exp %x : tensor<?xf32>
  return %y : tensor<?xf32>
}

// The output is still dense.
// CHECK-LABEL: func @strided(
// CHECK-NOT: fuser.load {{.*}} -> vector
// CHECK: fuser.store {{.*}} : vector<4xf32>
func.func @strided(
    %x: tensor<?xf32> {fuser.example = #fuser.example<sizes = [4096], strides = [3], alignment = 16>}
) -> tensor<?xf32> {
  %y = math.exp %x : tensor<?xf32>
  return %y : tensor<?xf32>
}

// Only the last vector goes element by element.
// CHECK-LABEL: func @odd_length(
// CHECK: fuser.store {{.*}} : vector<4xf32>
// CHECK: fuser.store {{.*}} : f32
func.func @odd_length(
    %x: tensor<?xf32> {fuser.example = #fuser.example<sizes = [4099], strides = [1], alignment = 16>}
) -> tensor<?xf32> {
  %y = math.exp %x : tensor<?xf32>
  return %y : tensor<?xf32>
}
