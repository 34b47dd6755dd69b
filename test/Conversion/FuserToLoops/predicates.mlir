// RUN: fuser-opt %s --fuser-normalize --fuser-lower-to-loops | FileCheck %s

// The split leaves no thread over.
// CHECK-LABEL: func @exact(
// CHECK-NOT: arith.cmpi
// CHECK-NOT: scf.if
// CHECK: gpu.terminator
func.func @exact(%x: tensor<256xf32>) -> tensor<256xf32> {
  fuser.guard_layout %x, <order = [0], strides = [-1], alignment = 16> : tensor<256xf32>
  %y = fuser.kernel "k"(%a = %x : tensor<256xf32>) -> tensor<256xf32> {
    %T1 = fuser.stage "T1" {
      %0 = fuser.copy %a : tensor<256xf32> -> tensor<256xf32>
    } domain(%i: !fuser.iter) {
      %o, %t = fuser.split %i by 128
      fuser.loops %o: grid_x, %t: block_x
    }
    fuser.yield %T1 : tensor<256xf32>
  }
  return %y : tensor<256xf32>
}

// The load and the store share one comparison.
// CHECK-LABEL: func @ragged(
// CHECK: %[[END:.*]] = arith.constant 200
// CHECK: %[[IN:.*]] = arith.cmpi ult, %{{.*}}, %[[END]]
// CHECK-NOT: arith.cmpi
// CHECK: scf.if %[[IN]] {
// CHECK-NOT: }
// CHECK: fuser.store
func.func @ragged(%x: tensor<200xf32>) -> tensor<200xf32> {
  fuser.guard_layout %x, <order = [0], strides = [-1], alignment = 16> : tensor<200xf32>
  %y = fuser.kernel "k"(%a = %x : tensor<200xf32>) -> tensor<200xf32> {
    %T1 = fuser.stage "T1" {
      %0 = fuser.copy %a : tensor<200xf32> -> tensor<200xf32>
    } domain(%i: !fuser.iter) {
      %o, %t = fuser.split %i by 128
      fuser.loops %o: grid_x, %t: block_x
    }
    fuser.yield %T1 : tensor<200xf32>
  }
  return %y : tensor<200xf32>
}

// Every thread stores, but not every thread loads.
// CHECK-LABEL: func @padding(
// CHECK: %[[IN:.*]] = arith.cmpi ult
// CHECK: arith.select %[[IN]], %{{.*}}, %arg1
// CHECK-NOT: scf.if
// CHECK: fuser.store
func.func @padding(%x: tensor<200xf32>, %fill: f32) -> tensor<256xf32> {
  fuser.guard_layout %x, <order = [0], strides = [-1], alignment = 16> : tensor<200xf32>
  %y = fuser.kernel "k"(%a = %x : tensor<200xf32>, %v = %fill : f32) -> tensor<256xf32> {
    %T1 = fuser.stage "T1" {
      %0 = fuser.pad %a axes [0] low [50] high [6] with %v : tensor<200xf32> -> tensor<256xf32>
    } domain(%i: !fuser.iter) {
      %o, %t = fuser.split %i by 128
      fuser.loops %o: grid_x, %t: block_x
    }
    fuser.yield %T1 : tensor<256xf32>
  }
  return %y : tensor<256xf32>
}
