// RUN: fuser-opt %s --emit-bytecode -o %t.mlirbc
// RUN: fuser-opt %t.mlirbc | FileCheck %s

// The version is the one byte in a section of kind 7. Make it 2.
// RUN: %python -c "import sys; b = open(sys.argv[1], 'rb').read(); sys.stdout.buffer.write(b.replace(b'\7\3\3', b'\7\3\5', 1))" %t.mlirbc > %t.newer
// RUN: not fuser-opt %t.newer 2>&1 | FileCheck %s --check-prefix=NEWER
// NEWER: the bytecode has version 2 of the fuser dialect, but this Fuser reads only up to 1

// CHECK: fuser.reduce add %arg0 axes [1]
func.func @rows(%x: tensor<?x?xf32>) -> tensor<?xf32> {
  %sum = fuser.reduce add %x axes [1] : (tensor<?x?xf32>) -> tensor<?xf32>
  return %sum : tensor<?xf32>
}
