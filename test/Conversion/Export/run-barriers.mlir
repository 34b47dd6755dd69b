// Kernels that the runtime launches cooperatively run as plain launches, and
// few, long rows get many blocks whatever the examples are.

// DEFINE: %{call} = %python %S/Inputs/call_barriers.py \
// DEFINE:   %{build}/lib/libfuser-test-gpu-runtime.so %t.so
// RUN: fuser-opt %s --verify-diagnostics --fuser-to-ptx='format=bitcode async' \
// RUN:   | sh %S/Inputs/link.sh %t.so
// RUN: %{call} async | FileCheck %s --implicit-check-not=', 1 blocks'

// CHECK:      center
// CHECK-NEXT:   launch [[KERNEL:.*]],
// CHECK-NEXT:   launch [[KERNEL]],
// CHECK-NEXT: center, unlike the example
// CHECK:      done

!matrix = tensor<?x?xf32>
!integers = tensor<?x?xi64>
#tall = #fuser.example<sizes = [1024, 64], strides = [64, 1], alignment = 16>
#wide = #fuser.example<sizes = [8, 65536], strides = [65536, 1], alignment = 16>
#row = #fuser.example<sizes = [1, 20000], strides = [20000, 1], alignment = 16>

func.func @center(%x: !matrix {fuser.example = #tall}) -> !matrix {
  %rows = fuser.dim %x, 0 : !matrix
  %sum = fuser.reduce add %x axes [0] : (!matrix) -> tensor<?xf32>
  %row = fuser.broadcast %sum axes [0] : tensor<?xf32> -> tensor<1x?xf32>
  %all = fuser.expand %row axes [0] to [%rows] : tensor<1x?xf32> -> !matrix
  %y = arith.subf %x, %all : !matrix
  return %y : !matrix
}

func.func @softmax(%x: !matrix {fuser.example = #wide}) -> !matrix {
  %columns = fuser.dim %x, 1 : !matrix
  %max = fuser.reduce max %x axes [1] : (!matrix) -> tensor<?xf32>
  %0 = fuser.broadcast %max axes [1] : tensor<?xf32> -> tensor<?x1xf32>
  %maxima = fuser.expand %0 axes [1] to [%columns] : tensor<?x1xf32> -> !matrix
  %shifted = arith.subf %x, %maxima : !matrix
  %exp = math.exp %shifted : !matrix
  %sum = fuser.reduce add %exp axes [1] : (!matrix) -> tensor<?xf32>
  %1 = fuser.broadcast %sum axes [1] : tensor<?xf32> -> tensor<?x1xf32>
  %sums = fuser.expand %1 axes [1] to [%columns] : tensor<?x1xf32> -> !matrix
  %y = arith.divf %exp, %sums : !matrix
  return %y : !matrix
}

func.func @scan(%x: !integers {fuser.example = #row}) -> !integers {
  %y = fuser.scan add %x axis 1 : !integers -> !integers
  return %y : !integers
}

func.func @sort(%x: !integers {fuser.example = #row}) -> (!integers, !integers) {
  %values, %indices = fuser.sort %x axis 1 : (!integers) -> (!integers, !integers)
  return %values, %indices : !integers, !integers
}

func.func @top(%x: !matrix) -> !matrix {
  %k = arith.constant 5 : index
  %values, %indices = fuser.topk %x, %k axis 1 : (!matrix) -> (!matrix, !integers)
  return %values : !matrix
}

func.func @scatter(%x: !matrix, %places: !integers, %updates: !matrix) -> !matrix {
  %y = fuser.scatter %x, %places, %updates axis 1 : (!matrix, !integers, !matrix) -> !matrix
  return %y : !matrix
}
