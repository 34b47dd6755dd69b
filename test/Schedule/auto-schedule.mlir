// RUN: fuser-opt %s --fuser-segment --fuser-auto-schedule -o %t.once
// RUN: FileCheck %s < %t.once
// RUN: fuser-opt %t.once --fuser-segment --fuser-auto-schedule | diff %t.once -

// Each schedule also passes the checks of the lowering.
// RUN: fuser-opt %t.once --fuser-lower-to-loops -o /dev/null

// CHECK-LABEL: func @pointwise(
// CHECK: fuser.guard_layout %arg0, <order = [0, 1], strides = [-1, -1], alignment = 16>
// CHECK: fuser.guard {{.*}}multiple_of 4
// CHECK: scheduler = "pointwise"
// CHECK: fuser.loops {{.*}}grid_x{{.*}}block_x{{.*}}vectorize
func.func @pointwise(
    %x: tensor<?x?xf32> {fuser.example = #fuser.example<sizes = [512, 1024], strides = [1024, 1], alignment = 16>}
) -> tensor<?x?xf32> {
  %y = math.exp %x : tensor<?x?xf32>
  return %y : tensor<?x?xf32>
}

// CHECK-LABEL: func @transpose(
// CHECK: fuser.guard_layout %arg0, <order = [1, 0]
// CHECK: scheduler = "transpose"
// CHECK: memory(shared){{.*}}swizzle
func.func @transpose(
    %x: tensor<?x?xf32> {fuser.example = #fuser.example<sizes = [512, 1024], strides = [1, 512], alignment = 16>}
) -> tensor<?x?xf32> {
  %y = math.exp %x : tensor<?x?xf32>
  return %y : tensor<?x?xf32>
}

// CHECK-LABEL: func @row_sums(
// CHECK: scheduler = "inner_reduction"
func.func @row_sums(
    %x: tensor<?x?xf32> {fuser.example = #fuser.example<sizes = [512, 1024], strides = [1024, 1], alignment = 16>}
) -> tensor<?xf32> {
  %s = fuser.reduce add %x axes [1] : (tensor<?x?xf32>) -> tensor<?xf32>
  return %s : tensor<?xf32>
}

// CHECK-LABEL: func @column_sums(
// CHECK: scheduler = "outer_reduction"
func.func @column_sums(
    %x: tensor<?x?xf32> {fuser.example = #fuser.example<sizes = [512, 1024], strides = [1024, 1], alignment = 16>}
) -> tensor<?xf32> {
  %s = fuser.reduce add %x axes [0] : (tensor<?x?xf32>) -> tensor<?xf32>
  return %s : tensor<?xf32>
}

// The strides decide, not the axis's number.
// CHECK-LABEL: func @row_sums_of_a_transposed_input(
// CHECK: scheduler = "outer_reduction"
func.func @row_sums_of_a_transposed_input(
    %x: tensor<?x?xf32> {fuser.example = #fuser.example<sizes = [512, 1024], strides = [1, 512], alignment = 16>}
) -> tensor<?xf32> {
  %s = fuser.reduce add %x axes [1] : (tensor<?x?xf32>) -> tensor<?xf32>
  return %s : tensor<?xf32>
}

// CHECK-LABEL: func @row_norm(
// CHECK: scheduler = "inner_persistent"
func.func @row_norm(
    %x: tensor<?x?xf32> {fuser.example = #fuser.example<sizes = [512, 1024], strides = [1024, 1], alignment = 16>}
) -> tensor<?x?xf32> {
  %n = fuser.dim %x, 1 : tensor<?x?xf32>
  %s = fuser.reduce add %x axes [1] : (tensor<?x?xf32>) -> tensor<?xf32>
  %0 = fuser.broadcast %s axes [1] : tensor<?xf32> -> tensor<?x1xf32>
  %1 = fuser.expand %0 axes [1] to [%n] : tensor<?x1xf32> -> tensor<?x?xf32>
  %y = arith.divf %x, %1 : tensor<?x?xf32>
  return %y : tensor<?x?xf32>
}

// CHECK-LABEL: func @column_norm(
// CHECK: scheduler = "outer_persistent"
func.func @column_norm(
    %x: tensor<?x?xf32> {fuser.example = #fuser.example<sizes = [512, 1024], strides = [1024, 1], alignment = 16>}
) -> tensor<?x?xf32> {
  %n = fuser.dim %x, 0 : tensor<?x?xf32>
  %s = fuser.reduce add %x axes [0] : (tensor<?x?xf32>) -> tensor<?xf32>
  %0 = fuser.broadcast %s axes [0] : tensor<?xf32> -> tensor<1x?xf32>
  %1 = fuser.expand %0 axes [0] to [%n] : tensor<1x?xf32> -> tensor<?x?xf32>
  %y = arith.divf %x, %1 : tensor<?x?xf32>
  return %y : tensor<?x?xf32>
}

// CHECK-LABEL: func @rows_and_columns(
// CHECK: scheduler = "inner_outer"
func.func @rows_and_columns(
    %x: tensor<?x?xf32> {fuser.example = #fuser.example<sizes = [512, 1024], strides = [1024, 1], alignment = 16>}
) -> (tensor<?x?xf32>, tensor<?xf32>) {
  %n = fuser.dim %x, 1 : tensor<?x?xf32>
  %s = fuser.reduce add %x axes [1] : (tensor<?x?xf32>) -> tensor<?xf32>
  %0 = fuser.broadcast %s axes [1] : tensor<?xf32> -> tensor<?x1xf32>
  %1 = fuser.expand %0 axes [1] to [%n] : tensor<?x1xf32> -> tensor<?x?xf32>
  %y = arith.divf %x, %1 : tensor<?x?xf32>
  %c = fuser.reduce add %y axes [0] : (tensor<?x?xf32>) -> tensor<?xf32>
  return %y, %c : tensor<?x?xf32>, tensor<?xf32>
}

// CHECK-LABEL: func @fewer_rows_than_one_block_takes(
// CHECK: scheduler = "inner_outer"
func.func @fewer_rows_than_one_block_takes(
    %x: tensor<2x8xf32>
) -> tensor<8xf32> {
  %s = fuser.reduce add %x axes [1] : (tensor<2x8xf32>) -> tensor<2xf32>
  %0 = fuser.broadcast %s axes [1] : tensor<2xf32> -> tensor<2x1xf32>
  %1 = fuser.expand %0 axes [1] to [8] : tensor<2x1xf32> -> tensor<2x8xf32>
  %y = arith.divf %x, %1 : tensor<2x8xf32>
  %c = fuser.reduce add %y axes [0] : (tensor<2x8xf32>) -> tensor<8xf32>
  return %c : tensor<8xf32>
}

// Once one column is all there is, it is contiguous.
// CHECK-LABEL: func @a_guard_pins_the_only_row(
// CHECK: fuser.guard %{{.*}} max 1{{$}}
// CHECK: scheduler = "inner_persistent"
func.func @a_guard_pins_the_only_row(
    %x: tensor<?x?xf32> {fuser.example = #fuser.example<sizes = [1024, 1], strides = [1, 1], alignment = 16>}
) -> tensor<?x?xf32> {
  %n = fuser.dim %x, 0 : tensor<?x?xf32>
  %s = fuser.reduce add %x axes [0] : (tensor<?x?xf32>) -> tensor<?xf32>
  %0 = fuser.broadcast %s axes [0] : tensor<?xf32> -> tensor<1x?xf32>
  %1 = fuser.expand %0 axes [0] to [%n] : tensor<1x?xf32> -> tensor<?x?xf32>
  %y = arith.divf %x, %1 : tensor<?x?xf32>
  return %y : tensor<?x?xf32>
}

// CHECK-LABEL: func @generic(
// CHECK-NOT: fuser.guard
// CHECK: scheduler = "inner_persistent"
func.func @generic(
    %x: tensor<?x?xf32> {fuser.example = #fuser.example<sizes = [512, 1024], strides = [1024, 1], alignment = 16>}
) -> tensor<?x?xf32> attributes {fuser.generic} {
  %n = fuser.dim %x, 1 : tensor<?x?xf32>
  %s = fuser.reduce add %x axes [1] : (tensor<?x?xf32>) -> tensor<?xf32>
  %0 = fuser.broadcast %s axes [1] : tensor<?xf32> -> tensor<?x1xf32>
  %1 = fuser.expand %0 axes [1] to [%n] : tensor<?x1xf32> -> tensor<?x?xf32>
  %y = arith.divf %x, %1 : tensor<?x?xf32>
  return %y : tensor<?x?xf32>
}

// CHECK-LABEL: func @override(
// CHECK: heuristics = #fuser.heuristics<{{.*}}threads = 96
// CHECK: fuser.split %{{.*}} by 96
func.func @override(
    %x: tensor<?x?xf32> {fuser.example = #fuser.example<sizes = [512, 1024], strides = [1024, 1], alignment = 16>}
) -> tensor<?x?xf32> attributes {fuser.heuristics = #fuser.heuristics<threads = 96>} {
  %y = math.exp %x : tensor<?x?xf32>
  return %y : tensor<?x?xf32>
}

// No tuned scheduler takes outputs of two sizes, so the kernel is cut.
// CHECK-LABEL: func @cut(
// CHECK-COUNT-2: scheduler = "pointwise", why = "no schedule could be proved
func.func @cut(%x: tensor<4xf32>, %y: tensor<6xf32>) -> (tensor<4xf32>, tensor<6xf32>) {
  %0:2 = fuser.kernel "k"(%a = %x : tensor<4xf32>, %b = %y : tensor<6xf32>) -> (tensor<4xf32>, tensor<6xf32>) {
    %t = fuser.stage "T1" { %0 = fuser.copy %a : tensor<4xf32> -> tensor<4xf32> }
    %u = fuser.stage "T2" { %0 = fuser.copy %b : tensor<6xf32> -> tensor<6xf32> }
    fuser.yield %t, %u : tensor<4xf32>, tensor<6xf32>
  }
  return %0#0, %0#1 : tensor<4xf32>, tensor<6xf32>
}

// The joined axis has one element, so each row stays in its block.
// CHECK-LABEL: func @cat_of_scanned_rows(
// CHECK: scheduler = "sort"
// CHECK-NOT: fuser.kernel
func.func @cat_of_scanned_rows(%x: tensor<1x?x?x4xf32>) -> tensor<4x?x?x2xf32> attributes {fuser.generic} {
  %0 = fuser.scan add %x axis 2 : tensor<1x?x?x4xf32> -> tensor<1x?x?x4xf32>
  %1 = fuser.permute %0 order [3, 1, 2, 0] : tensor<1x?x?x4xf32> -> tensor<4x?x?x1xf32>
  %2 = fuser.cat %1, %1 axis 3 : (tensor<4x?x?x1xf32>, tensor<4x?x?x1xf32>) -> tensor<4x?x?x2xf32>
  return %2 : tensor<4x?x?x2xf32>
}
