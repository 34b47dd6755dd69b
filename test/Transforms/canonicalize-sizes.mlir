// RUN: fuser-opt %s --fuser-canonicalize-sizes -o %t.once
// RUN: FileCheck %s < %t.once
// RUN: fuser-opt %t.once --fuser-canonicalize-sizes | diff %t.once -

// CHECK-LABEL: func @lowest_argument_then_lowest_axis
// CHECK: %[[N:.*]] = fuser.dim %arg0, 0
// CHECK: fuser.check
// CHECK: fuser.iota [%[[N]], %[[N]]]
func.func @lowest_argument_then_lowest_axis(%x: tensor<?x?xf32>, %y: tensor<?x?xf32>) -> tensor<?x?xi32> {
  %t = fuser.permute %x order [1, 0] : tensor<?x?xf32> -> tensor<?x?xf32>
  %0 = arith.addf %y, %t : tensor<?x?xf32>
  %1 = arith.addf %0, %x : tensor<?x?xf32>
  %m = fuser.dim %y, 1 : tensor<?x?xf32>
  %n = fuser.dim %1, 0 : tensor<?x?xf32>
  %2 = fuser.iota [%m, %n] axis 0 : tensor<?x?xi32>
  return %2 : tensor<?x?xi32>
}

// CHECK-LABEL: func @a_constant_of_a_reshape_survives
// CHECK: fuser.check
// CHECK: fuser.reshape %arg0 to [100, 2, 128] : tensor<?x?xf32> -> tensor<100x2x128xf32>
// CHECK: fuser.reduce add {{.*}} -> tensor<100x128xf32>
func.func @a_constant_of_a_reshape_survives(%x: tensor<?x?xf32>) -> tensor<?x?xf32> {
  %0 = fuser.reshape %x to [100, 2, 128] : tensor<?x?xf32> -> tensor<?x?x?xf32>
  %1 = fuser.reduce add %0 axes [1] : (tensor<?x?x?xf32>) -> tensor<?x?xf32>
  return %1 : tensor<?x?xf32>
}

// CHECK-LABEL: func @reshape_beside_an_axis_of_one
// CHECK: fuser.reshape {{.*}} -> tensor<1x2x2x64x16xf32>
// CHECK: fuser.reduce add {{.*}} -> tensor<2x64x16xf32>
func.func @reshape_beside_an_axis_of_one(%x: tensor<1x?x?x?xf32>) -> tensor<?x?x?xf32> {
  %0 = fuser.reshape %x to [1, 2, 2, 64, 16] : tensor<1x?x?x?xf32> -> tensor<?x?x?x?x?xf32>
  %1 = fuser.reduce add %0 axes [0, 2] : (tensor<?x?x?x?x?xf32>) -> tensor<?x?x?xf32>
  return %1 : tensor<?x?x?xf32>
}

// CHECK-LABEL: func @a_split_keeps_its_definition
// CHECK: %[[N:.*]] = fuser.dim %arg0, 0
// CHECK: fuser.check %[[N]] multiple_of %[[C:.*]],
// CHECK: %[[PART:.*]] = arith.divsi %[[N]], %[[C]]
// CHECK: fuser.iota [%[[PART]]]
func.func @a_split_keeps_its_definition(%x: tensor<?xf32>) -> tensor<?xi32> {
  %0 = fuser.reshape %x to [32, -1] : tensor<?xf32> -> tensor<32x?xf32>
  %1 = fuser.reduce add %0 axes [0] : (tensor<32x?xf32>) -> tensor<?xf32>
  %n = fuser.dim %1, 0 : tensor<?xf32>
  %2 = fuser.iota [%n] axis 0 : tensor<?xi32>
  return %2 : tensor<?xi32>
}

// The constants come last, and still reach the first op. All four extents are
// checked, and the function keeps its type.
// CHECK-LABEL: func @a_static_operand_fixes_every_extent
// CHECK-SAME: -> tensor<?x?xf32>
// CHECK-COUNT-4: fuser.check
// CHECK: fuser.map %arg0, %arg1 : {{.*}} -> tensor<5x7xf32>
// CHECK: fuser.map {{.*}} -> tensor<5x7xf32>
// CHECK: fuser.retype {{.*}} : tensor<5x7xf32> -> tensor<?x?xf32>
func.func @a_static_operand_fixes_every_extent(%x: tensor<?x?xf32>, %y: tensor<?x?xf32>, %z: tensor<5x7xf32>) -> tensor<?x?xf32> {
  %0 = arith.addf %x, %y : tensor<?x?xf32>
  %1 = fuser.retype %z : tensor<5x7xf32> -> tensor<?x?xf32>
  %2 = arith.addf %0, %1 : tensor<?x?xf32>
  return %2 : tensor<?x?xf32>
}

// CHECK-LABEL: func @an_expanded_axis_joins_no_class
// CHECK-NOT: fuser.check
// CHECK: fuser.expand {{.*}} : tensor<3x1xf32> -> tensor<3x8xf32>
// CHECK: fuser.reduce add {{.*}} -> tensor<3xf32>
func.func @an_expanded_axis_joins_no_class(%x: tensor<3x1xf32>) -> tensor<?xf32> {
  %eight = arith.constant 8 : index
  %0 = fuser.expand %x axes [1] to [%eight] : tensor<3x1xf32> -> tensor<?x?xf32>
  %1 = fuser.reduce add %0 axes [1] : (tensor<?x?xf32>) -> tensor<?xf32>
  return %1 : tensor<?xf32>
}

// CHECK-LABEL: func @zero_is_a_constant
// CHECK: fuser.reduce add %arg0 axes [1] {{.*}} -> tensor<3x0x5xf32>
// CHECK: fuser.reduce add %arg0 axes [2] {{.*}} -> tensor<3x4x5xf32>
func.func @zero_is_a_constant(%x: tensor<3x4x0x5xf32>) -> (tensor<?x?x?xf32>, tensor<?x?x?xf32>) {
  %0 = fuser.reduce add %x axes [1] : (tensor<3x4x0x5xf32>) -> tensor<?x?x?xf32>
  %1 = fuser.reduce add %x axes [2] : (tensor<3x4x0x5xf32>) -> tensor<?x?x?xf32>
  return %0, %1 : tensor<?x?x?xf32>, tensor<?x?x?xf32>
}

// Once x and y agree, so do their paddings and their concatenations.
// CHECK-LABEL: func @equal_transforms_need_no_check
// CHECK: fuser.check
// CHECK-NOT: fuser.check
// CHECK: return
func.func @equal_transforms_need_no_check(%x: tensor<?xf32>, %y: tensor<?xf32>, %v: f32) -> (tensor<?xf32>, tensor<?xf32>) {
  %sum = arith.addf %x, %y : tensor<?xf32>
  %0 = fuser.pad %x axes [0] low [1] high [2] with %v : tensor<?xf32> -> tensor<?xf32>
  %1 = fuser.pad %y axes [0] low [3] high [0] with %v : tensor<?xf32> -> tensor<?xf32>
  %2 = fuser.cat %0, %y axis 0 : (tensor<?xf32>, tensor<?xf32>) -> tensor<?xf32>
  %3 = fuser.cat %x, %1 axis 0 : (tensor<?xf32>, tensor<?xf32>) -> tensor<?xf32>
  %4 = arith.addf %2, %3 : tensor<?xf32>
  return %sum, %4 : tensor<?xf32>, tensor<?xf32>
}

// CHECK-LABEL: func @a_round_trip_gives_the_extent_back
// CHECK: %[[N:.*]] = fuser.dim %arg0, 0
// CHECK: fuser.iota [%[[N]]]
func.func @a_round_trip_gives_the_extent_back(%x: tensor<?xf32>) -> tensor<?xi32> {
  %0 = fuser.reshape %x to [-1, 4] : tensor<?xf32> -> tensor<?x4xf32>
  %1 = fuser.reshape %0 to [-1] : tensor<?x4xf32> -> tensor<?xf32>
  %n = fuser.dim %1, 0 : tensor<?xf32>
  %2 = fuser.iota [%n] axis 0 : tensor<?xi32>
  return %2 : tensor<?xi32>
}

// No symbol stands alone here, so the check is all that records the equality.
// CHECK-LABEL: func @equal_products
// CHECK-COUNT-2: fuser.check
// CHECK-NOT: fuser.check
// CHECK: return
func.func @equal_products(%x: tensor<?xf32>, %y: tensor<?xf32>, %z: tensor<?xf32>) -> (tensor<?xf32>, tensor<?xf32>) {
  %0 = fuser.cat %x, %x axis 0 : (tensor<?xf32>, tensor<?xf32>) -> tensor<?xf32>
  %1 = fuser.cat %y, %y, %y axis 0 : (tensor<?xf32>, tensor<?xf32>, tensor<?xf32>) -> tensor<?xf32>
  %2 = arith.addf %0, %1 : tensor<?xf32>
  %3 = fuser.permute %z order [0] : tensor<?xf32> -> tensor<?xf32>
  %4 = arith.addf %3, %x : tensor<?xf32>
  return %2, %4 : tensor<?xf32>, tensor<?xf32>
}

// The slice's size is simpler once the later check is known. The second RUN
// line shows that this leaves nothing to check anew.
// CHECK-LABEL: func @a_later_fact_changes_a_size
// CHECK: fuser.slice
func.func @a_later_fact_changes_a_size(%x: tensor<?xf32>, %y: tensor<?xf32>) -> (tensor<?xf32>, tensor<?xf32>) {
  %zero = arith.constant 0 : index
  %one = arith.constant 1 : index
  %two = arith.constant 2 : index
  %n = fuser.dim %x, 0 : tensor<?xf32>
  %last = arith.subi %n, %one : index
  %start = arith.minsi %one, %last : index
  %stop = arith.minsi %zero, %last : index
  %span = arith.subi %start, %stop : index
  %clamped = arith.maxsi %span, %zero : index
  %size = arith.ceildivsi %clamped, %two : index
  %0 = fuser.slice %x axes [0] offsets [%start] sizes [%size] steps [-2] : tensor<?xf32> -> tensor<?xf32>
  %1 = fuser.reshape %y to [%n, -1] : tensor<?xf32> -> tensor<?x?xf32>
  return %0, %y : tensor<?xf32>, tensor<?xf32>
}
