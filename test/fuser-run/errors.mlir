// DEFINE: %{run} = not fuser-run %s --device sim
// DEFINE: %{add} = %{run} --function add

// RUN: %{run} 2>&1 | FileCheck %s --check-prefix=SEVERAL
// SEVERAL: errors.mlir: error: the module defines several functions (@add, @count, @vector); name the one to run
// RUN: %{run} --function sub 2>&1 | FileCheck %s --check-prefix=UNKNOWN
// UNKNOWN: has no function @sub, only @add, @count, @vector
// RUN: not fuser-run %t.absent 2>&1 | FileCheck %s --check-prefix=ABSENT
// ABSENT: fuser-run: error: {{.*}}.absent: cannot read the file: No such file
// RUN: echo 'func.func @f() { fuser.nope }' | not fuser-run - 2>&1 | FileCheck %s --check-prefix=SYNTAX
// SYNTAX: <stdin>:1:18: error: custom op 'fuser.nope' is unknown

// RUN: %{add} --input 2x3xf32 2>&1 | FileCheck %s --check-prefix=FEW
// RUN: %{add} --input 2x3xf32 --input 2x3xf32 --input 1 2>&1 | FileCheck %s --check-prefix=MANY
// RUN: %{add} --input 2x3xf32 --input 2x3xf64 2>&1 | FileCheck %s --check-prefix=DTYPE
// RUN: %{add} --input 6xf32 --input 2x3xf32 2>&1 | FileCheck %s --check-prefix=RANK
// RUN: %{add} --input 2x3xf32 --input 2x4xf32 2>&1 | FileCheck %s --check-prefix=SIZES
// RUN: %{add} --input 2x3 2>&1 | FileCheck %s --check-prefix=UNTYPED
// RUN: %{add} --input 99999999999x99999999999xf32 2>&1 | FileCheck %s --check-prefix=HUGE
// RUN: %{add} --input x.npy 2>&1 | FileCheck %s --check-prefix=NOFILE
// FEW: errors.mlir:[[@LINE+8]]: the fusion takes 2 inputs, but was given 1
// MANY: --input 1: the function takes only 2 inputs
// DTYPE: errors.mlir:[[@LINE+6]]: input 1 (bias) has dtype float64, but the fusion declares float32
// RANK: input 0 has rank 1 (shape [6]), but the fusion declares rank 2 (shape [?, ?])
// SIZES: errors.mlir:[[@LINE+5]]: {{.*[34].*[34]}}
// UNTYPED: --input 2x3: a shape must end in a type
// HUGE: too large for any memory
// NOFILE: --input x.npy: there is no such file
func.func @add(%x: tensor<?x?xf32>, %y: tensor<?x?xf32> {fuser.name = "bias"}) -> tensor<?x?xf32> {
  %z = arith.addf %x, %y : tensor<?x?xf32>
  return %z : tensor<?x?xf32>
}

// RUN: %{run} --function count --input 128 2>&1 | FileCheck %s --check-prefix=RANGE
// RUN: %{run} --function count --input 1.5 2>&1 | FileCheck %s --check-prefix=RANGE
// RANGE: it is not a value of the declared type int8
// RUN: %{run} --function count --input 1 --output %t.absent/y.npz 2>&1 | FileCheck %s --check-prefix=FOLDER
// FOLDER: there is no folder
// RUN: %{run} --function count --input 1 --chip sm_1 2>&1 | FileCheck %s --check-prefix=CHIP
// CHIP: sm_1
func.func @count(%n: i8) -> i8 {
  return %n : i8
}

// RUN: %{run} --function vector 2>&1 | FileCheck %s --check-prefix=TYPE
// TYPE: errors.mlir:[[@LINE+1]]:{{[0-9]+}}: error: argument 0 has the type 'vector<4xf32>'
func.func @vector(%v: vector<4xf32>) {
  return
}
