// RUN: fuser-opt %s --fuser-normalize --fuser-print-size-classes --verify-diagnostics

// The broadcast axis is in no class.
// expected-remark @+3 {{arg0.size(0): %arg0[0] %2[0] %5[0] %6[0]}}
// expected-remark @+2 {{arg0.size(1): %arg0[1] %arg1[0] %1[1] %2[1] %5[1]}}
// expected-remark @+1 {{2 * arg0.size(1): %6[1]}}
func.func @bias(%x: tensor<?x?xf32>, %b: tensor<?xf32>) -> tensor<?x?xf32> {
  %m = fuser.dim %x, 0 : tensor<?x?xf32>
  %0 = fuser.broadcast %b axes [0] : tensor<?xf32> -> tensor<1x?xf32>
  %1 = fuser.expand %0 axes [0] to [%m] : tensor<1x?xf32> -> tensor<?x?xf32>
  %2 = arith.addf %x, %1 : tensor<?x?xf32>
  %3 = fuser.cat %2, %1 axis 1 : (tensor<?x?xf32>, tensor<?x?xf32>) -> tensor<?x?xf32>
  return %3 : tensor<?x?xf32>
}
