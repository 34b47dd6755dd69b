// RUN: fuser-opt %s --split-input-file --verify-diagnostics --fuser-add-fallback --fuser-add-fallback | FileCheck %s

#short = #fuser.example<sizes = [8], strides = [1], alignment = 16>
#long = #fuser.example<sizes = [4096], strides = [1], alignment = 16>

// CHECK: func.func @f({{.*}}sizes = [8]{{.*}} attributes {fuser.fallback = @f_variant}
// CHECK: func.func private @f_variant({{.*}}sizes = [4096]{{.*}} attributes {fuser.fallback = @f_fallback}
// CHECK: func.func private @f_fallback(%{{.*}}: tensor<?xf32>, %{{.*}}: f32) -> tensor<?xf32> attributes {fuser.generic}
// CHECK-NOT: func.func private
func.func @f(%x: tensor<?xf32> {fuser.example = #short}, %s: f32) -> tensor<?xf32>
    attributes {fuser.variants = [[#long, unit]]} {
  %y = math.exp %x : tensor<?xf32>
  return %y : tensor<?xf32>
}

// CHECK: func.func @no_tensors(%{{.*}}: f32) -> f32 {
func.func @no_tensors(%x: f32) -> f32 {
  return %x : f32
}

// -----

// expected-error @below {{must be a list of lists, each with 1 examples}}
func.func @f(%x: tensor<?xf32>) -> tensor<?xf32> attributes {fuser.variants = [[]]} {
  %y = math.exp %x : tensor<?xf32>
  return %y : tensor<?xf32>
}
