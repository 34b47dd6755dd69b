// RUN: fuser-opt %s --inline --split-input-file | FileCheck %s

// CHECK-LABEL: func @ops_with_and_without_bodies
// CHECK-NEXT: fuser.map
// CHECK: fuser.reduce add
// CHECK-NOT: call
func.func @ops_with_and_without_bodies(%x: tensor<?xf32>) -> tensor<f32> {
  %y = call @norm(%x) : (tensor<?xf32>) -> tensor<f32>
  return %y : tensor<f32>
}

func.func private @norm(%x: tensor<?xf32>) -> tensor<f32> {
  %squares = fuser.map %x : (tensor<?xf32>) -> tensor<?xf32> {
  ^bb0(%a: f32):
    %square = arith.mulf %a, %a : f32
    fuser.yield %square : f32
  }
  %sum = fuser.reduce add %squares axes [0] : (tensor<?xf32>) -> tensor<f32>
  return %sum : tensor<f32>
}

// -----

// CHECK-LABEL: func @only_an_argument_has_strides
// CHECK-NEXT: fuser.stride %arg0
// CHECK-NEXT: math.exp
// CHECK-NEXT: call @stride
func.func @only_an_argument_has_strides(%x: tensor<?xf32>) -> (index, index) {
  %a = call @stride(%x) : (tensor<?xf32>) -> index
  %y = math.exp %x : tensor<?xf32>
  %b = call @stride(%y) : (tensor<?xf32>) -> index
  return %a, %b : index, index
}

func.func private @stride(%x: tensor<?xf32>) -> index {
  %stride = fuser.stride %x, 0 : tensor<?xf32>
  return %stride : index
}

// -----

// CHECK-LABEL: func @guards_stay_in_their_function
// CHECK-NEXT: call @guarded
func.func @guards_stay_in_their_function(%n: index) {
  call @guarded(%n) : (index) -> ()
  return
}

func.func private @guarded(%n: index) {
  fuser.guard %n max 4096
  return
}
