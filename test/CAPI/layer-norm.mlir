// RUN: fuser-test-capi %s | FileCheck %s

// CHECK: refused: <source>:2:{{[0-9]+}}: error:
// CHECK: refused: {{.*}}input 0 has dtype float64, but the fusion declares float32
// CHECK: 1 output of 12300 bytes
// CHECK: refused: the memory for output 0 must be aligned to 16 bytes
// CHECK: result [3, 1025] matches
// CHECK: .entry
// CHECK: before fuser-normalize
// CHECK: before fuser-segment
// CHECK-NEXT: refused: an instrument failed before Segment
// CHECK: refused: {{.*}}input 0 is updated in place, but shares memory with input 1
// CHECK: refused: the file is damaged: its header announces
// CHECK: refused: there is no program 1; the file holds 1
// CHECK: result [3, 1025] matches
// CHECK: refused: {{.*}}only saved kernels may run, and they hold this fusion only for other sizes
// CHECK: refused: sum: axis 2 is out of range
// CHECK-NEXT: refused: sum: {{.*}}axis
// CHECK-NEXT: refused: add: {{.*}}missing
// CHECK-NEXT: refused: deinterleave: Fuser has no op
// CHECK: result [3, 1025] matches
// CHECK: refused: <source>:2: the foreign op 'count' failed: the caller gave no function
// CHECK: refused: <source>:2: the foreign op 'count' failed: the count is negative
// CHECK: count {"base":10}
// CHECK: root 3
func.func @layer_norm(%x: tensor<?x?xf32>) -> tensor<?x?xf32> {
  %n = fuser.dim %x, 1 : tensor<?x?xf32>
  %mean, %m2, %count = fuser.welford %x axes [1]
    : (tensor<?x?xf32>) -> (tensor<?xf32>, tensor<?xf32>, tensor<?xi64>)
  %scale = fuser.map %m2, %count : (tensor<?xf32>, tensor<?xi64>) -> tensor<?xf32> {
  ^bb0(%squares: f32, %values: i64):
    %eps = arith.constant 1.0e-5 : f32
    %divisor = arith.sitofp %values : i64 to f32
    %variance = arith.divf %squares, %divisor : f32
    %shifted = arith.addf %variance, %eps : f32
    %inverse = math.rsqrt %shifted : f32
    fuser.yield %inverse : f32
  }
  %mean1 = fuser.broadcast %mean axes [1] : tensor<?xf32> -> tensor<?x1xf32>
  %means = fuser.expand %mean1 axes [1] to [%n] : tensor<?x1xf32> -> tensor<?x?xf32>
  %scale1 = fuser.broadcast %scale axes [1] : tensor<?xf32> -> tensor<?x1xf32>
  %scales = fuser.expand %scale1 axes [1] to [%n] : tensor<?x1xf32> -> tensor<?x?xf32>
  %centered = arith.subf %x, %means : tensor<?x?xf32>
  %y = arith.mulf %centered, %scales : tensor<?x?xf32>
  return %y : tensor<?x?xf32>
}
