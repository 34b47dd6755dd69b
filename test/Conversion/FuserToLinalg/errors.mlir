// RUN: fuser-opt %s --convert-fuser-to-linalg --split-input-file --verify-diagnostics

func.func @stride(%x: tensor<?xf32>) -> index {
  // expected-error @below {{linalg has no strides, but func.return depends on this one}}
  %stride = fuser.stride %x, 0 : tensor<?xf32>
  return %stride : index
}

// -----

func.func @lowered() -> memref<1xi32> {
  // expected-error @below {{has no linalg form}}
  %flag = fuser.fault_flag : memref<1xi32>
  return %flag : memref<1xi32>
}
