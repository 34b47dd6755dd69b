#!/bin/sh
# Turns exported MLIR on standard input into the library $1, with upstream's tools.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
mlir-opt --llvm-request-c-wrappers --convert-scf-to-cf --expand-strided-metadata \
    --lower-affine --gpu-to-llvm --reconcile-unrealized-casts |
  mlir-translate --mlir-to-llvmir |
  clang -x ir - -shared -fPIC -Wno-override-module -o "$1"
