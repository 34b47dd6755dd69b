// RUN: fuser-opt %s --canonicalize --cse | FileCheck %s

// CHECK-LABEL: func @static_dim
// CHECK-DAG: %[[FOUR:.*]] = arith.constant 4 : index
// CHECK-DAG: %[[N:.*]] = fuser.dim %arg0, 1
// CHECK: return %[[FOUR]], %[[N]]
func.func @static_dim(%x: tensor<4x?xf32>) -> (index, index) {
  %0 = fuser.dim %x, 0 : tensor<4x?xf32>
  %1 = fuser.dim %x, 1 : tensor<4x?xf32>
  return %0, %1 : index, index
}

// CHECK-LABEL: func @views_that_change_nothing
// CHECK-NEXT: return %arg0
func.func @views_that_change_nothing(%x: tensor<1x4xf32>) -> tensor<1x4xf32> {
  %0 = fuser.retype %x : tensor<1x4xf32> -> tensor<1x4xf32>
  %1 = fuser.broadcast %0 axes [] : tensor<1x4xf32> -> tensor<1x4xf32>
  %2 = fuser.expand %1 axes [0] to [1] : tensor<1x4xf32> -> tensor<1x4xf32>
  %3 = fuser.squeeze %2 axes [] : tensor<1x4xf32> -> tensor<1x4xf32>
  %4 = fuser.permute %3 order [0, 1] : tensor<1x4xf32> -> tensor<1x4xf32>
  %5 = fuser.reshape %4 to [1, 4] : tensor<1x4xf32> -> tensor<1x4xf32>
  return %5 : tensor<1x4xf32>
}

// CHECK-LABEL: func @equal_types_are_not_enough
// CHECK-NEXT: fuser.permute
// CHECK-NEXT: fuser.reshape
// CHECK-NEXT: fuser.copy
func.func @equal_types_are_not_enough(%x: tensor<?x?xf32>, %n: index) -> tensor<?x?xf32> {
  %0 = fuser.permute %x order [1, 0] : tensor<?x?xf32> -> tensor<?x?xf32>
  %1 = fuser.reshape %0 to [%n, %n] : tensor<?x?xf32> -> tensor<?x?xf32>
  %2 = fuser.copy %1 : tensor<?x?xf32> -> tensor<?x?xf32>
  return %2 : tensor<?x?xf32>
}

// CHECK-LABEL: func @only_true_checks_go
// CHECK-NOT: "true"
// CHECK: "false"
// CHECK-NEXT: "false for 0"
// CHECK-NEXT: return
func.func @only_true_checks_go(%n: index) {
  %two = arith.constant 2 : index
  %six = arith.constant 6 : index
  fuser.check %n eq %n, "true"
  fuser.check %two le %six, "true"
  fuser.check %six multiple_of %two, "true"
  fuser.check %six le %two, "false"
  fuser.check %n multiple_of %n, "false for 0"
  return
}

// Each stage has a schedule, so none is folded or merged with its twin.
// CHECK-LABEL: func @stages_stay
// CHECK-COUNT-2: fuser.permute
func.func @stages_stay(%x: tensor<4xf32>) -> (tensor<4xf32>, tensor<4xf32>) {
  %y:2 = fuser.kernel "k"(%a = %x : tensor<4xf32>) -> (tensor<4xf32>, tensor<4xf32>) {
    %t = fuser.stage "T1" { %0 = fuser.permute %a order [0] : tensor<4xf32> -> tensor<4xf32> }
    %u = fuser.stage "T1" { %0 = fuser.permute %a order [0] : tensor<4xf32> -> tensor<4xf32> }
    fuser.yield %t, %u : tensor<4xf32>, tensor<4xf32>
  }
  return %y#0, %y#1 : tensor<4xf32>, tensor<4xf32>
}
