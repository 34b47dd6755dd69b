// Buffer deallocation refuses a function that has an op of unknown effects.
// RUN: mlir-opt %s --load-dialect-plugin=%{build}/lib/FuserPlugin.so \
// RUN:   --buffer-deallocation-pipeline | FileCheck %s

// CHECK:      fuser.check
// CHECK-NEXT: fuser.guard
// CHECK:      memref.dealloc
func.func @checked(%n: index, %m: index, %x: f32) -> f32 {
  fuser.check %n le %m, "{0} exceeds {1}"
  fuser.guard %n min 1
  %buffer = memref.alloc() : memref<64xf32>
  memref.store %x, %buffer[%m] : memref<64xf32>
  %y = memref.load %buffer[%n] : memref<64xf32>
  return %y : f32
}
