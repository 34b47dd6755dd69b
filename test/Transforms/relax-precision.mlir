// RUN: fuser-opt %s --fuser-normalize --fuser-relax-precision | FileCheck %s
// RUN: fuser-opt %s --fuser-segment --fuser-relax-precision | FileCheck %s
// RUN: fuser-opt %s --fuser-to-ptx="precise stop-after=schedule" \
// RUN:   | FileCheck %s --check-prefix=PRECISE

// PRECISE-NOT: afn

// Each op is judged by what it feeds, whatever else the function returns.
// CHECK-LABEL: @each_op_alone(
// CHECK-DAG: math.exp %{{.*}} fastmath<afn> : f32
// CHECK-DAG: math.tanh %{{[^ ]*}} : f32
func.func @each_op_alone(%x: tensor<8xf32>) -> (tensor<8xbf16>, tensor<8xf32>) {
  %e = math.exp %x : tensor<8xf32>
  %narrow = arith.truncf %e : tensor<8xf32> to tensor<8xbf16>
  %wide = math.tanh %x : tensor<8xf32>
  return %narrow, %wide : tensor<8xbf16>, tensor<8xf32>
}

// CHECK-LABEL: @through_a_sum(
// CHECK: math.exp %{{.*}} fastmath<afn>
func.func @through_a_sum(%x: tensor<8xf32>) -> tensor<f16> {
  %e = math.exp %x : tensor<8xf32>
  %sum = fuser.reduce add %e axes [0] : (tensor<8xf32>) -> tensor<f32>
  %narrow = arith.truncf %sum : tensor<f32> to tensor<f16>
  return %narrow : tensor<f16>
}

// CHECK-LABEL: @also_returned_wide(
// CHECK-NOT: afn
func.func @also_returned_wide(%x: tensor<8xf32>) -> (tensor<8xbf16>, tensor<8xf32>) {
  %e = math.exp %x : tensor<8xf32>
  %narrow = arith.truncf %e : tensor<8xf32> to tensor<8xbf16>
  return %narrow, %e : tensor<8xbf16>, tensor<8xf32>
}

// CHECK-LABEL: @before_a_step(
// CHECK-NOT: afn
func.func @before_a_step(%x: tensor<8xf32>) -> tensor<8xbf16> {
  %l = math.log2 %x : tensor<8xf32>
  %f = math.floor %l : tensor<8xf32>
  %narrow = arith.truncf %f : tensor<8xf32> to tensor<8xbf16>
  return %narrow : tensor<8xbf16>
}

// CHECK-LABEL: @exact_ops(
// CHECK-NOT: afn
func.func @exact_ops(%x: tensor<8xf32>) -> tensor<8xbf16> {
  %r = math.sqrt %x : tensor<8xf32>
  %q = arith.divf %x, %r : tensor<8xf32>
  %narrow = arith.truncf %q : tensor<8xf32> to tensor<8xbf16>
  return %narrow : tensor<8xbf16>
}

// CHECK-LABEL: @asks_for_precision(
// CHECK-NOT: afn
func.func @asks_for_precision(%x: tensor<8xf32>) -> tensor<8xbf16>
    attributes {fuser.precise} {
  %e = math.exp %x : tensor<8xf32>
  %narrow = arith.truncf %e : tensor<8xf32> to tensor<8xbf16>
  return %narrow : tensor<8xbf16>
}

// CHECK-LABEL: @statistics(
// CHECK: fuser.welford {{.*}}fuser.coarse
// CHECK-NOT: fuser.coarse
func.func @statistics(%x: tensor<8xf32>, %y: tensor<8xf32>) -> (tensor<bf16>, tensor<f32>) {
  %a:3 = fuser.welford %x axes [0] : (tensor<8xf32>) -> (tensor<f32>, tensor<f32>, tensor<i64>)
  %narrow = arith.truncf %a#0 : tensor<f32> to tensor<bf16>
  %b:3 = fuser.welford %y axes [0] : (tensor<8xf32>) -> (tensor<f32>, tensor<f32>, tensor<i64>)
  return %narrow, %b#1 : tensor<bf16>, tensor<f32>
}
