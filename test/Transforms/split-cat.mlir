// RUN: fuser-opt %s --fuser-split-cat | FileCheck %s

!piece = tensor<4x32xf32>

// CHECK-LABEL: func @stored
// CHECK-NOT:     fuser.stride_order
// CHECK-COUNT-8: fuser.copy {{.*}}fuser.piece
// CHECK:         fuser.assemble {{.*}} axis 1 order [1, 0]
func.func @stored(%x: !piece, %y: !piece)
    -> (tensor<4x256xf32> {fuser.stride_order = array<i64: 1, 0>}) {
  %0 = fuser.cat %x, %y, %x, %y, %x, %y, %x, %y axis 1
      : (!piece, !piece, !piece, !piece, !piece, !piece, !piece, !piece) -> tensor<4x256xf32>
  return %0 : tensor<4x256xf32>
}

// CHECK-LABEL: func @read_by_a_kernel
// CHECK:         fuser.cat
func.func @read_by_a_kernel(%x: !piece, %y: !piece) -> tensor<4x256xf32> {
  %0 = fuser.cat %x, %y, %x, %y, %x, %y, %x, %y axis 1
      : (!piece, !piece, !piece, !piece, !piece, !piece, !piece, !piece) -> tensor<4x256xf32>
  %1 = math.exp %0 : tensor<4x256xf32>
  return %1 : tensor<4x256xf32>
}

!column = tensor<4x1xf32>

// CHECK-LABEL: func @short_runs
// CHECK:         fuser.cat
func.func @short_runs(%x: !column, %y: !column) -> tensor<4x8xf32> {
  %0 = fuser.cat %x, %y, %x, %y, %x, %y, %x, %y axis 1
      : (!column, !column, !column, !column, !column, !column, !column, !column)
      -> tensor<4x8xf32>
  return %0 : tensor<4x8xf32>
}
