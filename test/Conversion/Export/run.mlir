// The output goes through upstream tools alone, and runs on the simulator.

// DEFINE: %{call} = %python %S/Inputs/call_exported.py \
// DEFINE:   %{build}/lib/libfuser-test-gpu-runtime.so %t.so
// DEFINE: %{crash} = env PYTHONUNBUFFERED=1 not --crash %{call}

// RUN: fuser-opt %s --fuser-to-ptx=format=bitcode | sh %S/Inputs/link.sh %t.so
// RUN: %{call} | FileCheck %s
// RUN: %{crash} mismatch | FileCheck %s --check-prefix=MISMATCH

// RUN: fuser-opt %s --fuser-to-ptx='format=bitcode async' | sh %S/Inputs/link.sh %t.so
// RUN: %{call} async | FileCheck %s
// RUN: %{crash} async mismatch | FileCheck %s --check-prefix=MISMATCH
// RUN: %{crash} async small | FileCheck %s --check-prefix=SMALL

// CHECK:      like the example
// CHECK-NEXT:   launch [[FIRST:.*]],
// CHECK-NEXT: like the variant
// CHECK-NOT:    launch [[FIRST]],
// CHECK:      odd
// CHECK-NEXT:   launch [[GENERIC:.*]],
// CHECK:      misaligned
// CHECK-NEXT:   launch [[GENERIC]],
// CHECK:      no columns
// CHECK:      long cat
// CHECK-NEXT:   launch {{.*}}_x{{[0-9]}}
// CHECK:      done

// MISMATCH: run.mlir:{{[0-9]+}}: {{.*}}extent A
// SMALL: run.mlir:{{[0-9]+}}: the workspace is too small

!matrix = tensor<?x?xf32>
#wide = #fuser.example<sizes = [16, 256], strides = [256, 1], alignment = 16>
#tall = #fuser.example<sizes = [300, 7], strides = [7, 1], alignment = 16>
#long = #fuser.example<sizes = [262144], strides = [1], alignment = 16>

func.func @dot_rows(%x: !matrix {fuser.example = #wide}, %y: !matrix {fuser.example = #wide})
    -> tensor<?xf32> attributes {fuser.variants = [[#tall, #tall]]} {
  %product = arith.mulf %x, %y : !matrix
  %sum = fuser.reduce add %product axes [1] : (!matrix) -> tensor<?xf32>
  return %sum : tensor<?xf32>
}

func.func @total(%x: tensor<?xf32> {fuser.example = #long}) -> tensor<f32> {
  %sum = fuser.reduce add %x axes [0] : (tensor<?xf32>) -> tensor<f32>
  return %sum : tensor<f32>
}

func.func @join(%x: !matrix {fuser.example = #wide}, %y: !matrix {fuser.example = #wide},
                %z: !matrix {fuser.example = #wide}) -> !matrix {
  %negated = arith.negf %x : !matrix
  %joined = fuser.cat %x, %y, %negated, %z, %y, %x, %z, %z axis 1
      : (!matrix, !matrix, !matrix, !matrix, !matrix, !matrix, !matrix, !matrix) -> !matrix
  return %joined : !matrix
}

func.func @look_up(%indices: tensor<?xi64>) -> tensor<?xf32> {
  %table = arith.constant dense<[1.5, 3.0, 4.5]> : tensor<3xf32>
  %y = fuser.gather %table, %indices axis 0 : (tensor<3xf32>, tensor<?xi64>) -> tensor<?xf32>
  return %y : tensor<?xf32>
}

func.func @many_axes(%x: tensor<?x?x?x?x?xf32>) -> tensor<?x?x?x?x?xf32> {
  %y = math.exp %x : tensor<?x?x?x?x?xf32>
  return %y : tensor<?x?x?x?x?xf32>
}

func.func @by_columns(%x: !matrix) -> (!matrix {fuser.stride_order = array<i64: 1, 0>}) {
  %y = arith.negf %x : !matrix
  return %y : !matrix
}
