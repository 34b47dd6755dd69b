// The stock mlir-opt parses the dialect and runs the whole pipeline.
// RUN: mlir-opt %s --load-dialect-plugin=%{build}/lib/FuserPlugin.so \
// RUN:   --load-pass-plugin=%{build}/lib/FuserPlugin.so \
// RUN:   --pass-pipeline='builtin.module(fuser-to-ptx{chip=sm_80})' | FileCheck %s

// CHECK: gpu.launch_func
// CHECK: gpu.binary {{.*}}.target sm_80
func.func @rows(%x: tensor<?x?xf32>) -> tensor<?xf32> {
  %sum = fuser.reduce add %x axes [1] : (tensor<?x?xf32>) -> tensor<?xf32>
  return %sum : tensor<?xf32>
}
