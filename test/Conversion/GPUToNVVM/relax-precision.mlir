// RUN: fuser-opt %s --fuser-relax-precision | FileCheck %s --implicit-check-not=afn

// CHECK-LABEL: @narrow
// CHECK: math.exp {{.*}} fastmath<afn>
// CHECK: arith.divf {{.*}} fastmath<afn>
func.func @narrow(%y: memref<1xbf16>, %x: f32, %v: bf16, %i: i32, %n: index) {
  gpu.launch blocks(%bx, %by, %bz) in (%gx = %n, %gy = %n, %gz = %n)
             threads(%tx, %ty, %tz) in (%sx = %n, %sy = %n, %sz = %n) {
    %e = math.exp %x : f32
    %q = arith.divf %e, %x : f32
    fuser.store %v, %y[%i : i32] : bf16 -> memref<1xbf16>
    gpu.terminator
  }
  return
}

// CHECK-LABEL: @wide
func.func @wide(%y: memref<1xf32>, %x: f32, %v: f32, %i: i32, %n: index) {
  gpu.launch blocks(%bx, %by, %bz) in (%gx = %n, %gy = %n, %gz = %n)
             threads(%tx, %ty, %tz) in (%sx = %n, %sy = %n, %sz = %n) {
    %e = math.exp %x : f32
    %q = arith.divf %e, %x : f32
    fuser.store %v, %y[%i : i32] : f32 -> memref<1xf32>
    gpu.terminator
  }
  return
}

// CHECK-LABEL: @rounds
func.func @rounds(%y: memref<1xbf16>, %x: f32, %v: bf16, %i: i32, %n: index) {
  gpu.launch blocks(%bx, %by, %bz) in (%gx = %n, %gy = %n, %gz = %n)
             threads(%tx, %ty, %tz) in (%sx = %n, %sy = %n, %sz = %n) {
    %e = math.exp %x : f32
    %q = arith.divf %e, %x : f32
    %f = math.floor %q : f32
    fuser.store %v, %y[%i : i32] : bf16 -> memref<1xbf16>
    gpu.terminator
  }
  return
}

// CHECK-LABEL: @compares
// CHECK: math.exp {{.*}} fastmath<afn>
func.func @compares(%y: memref<1xbf16>, %x: f32, %v: bf16, %i: i32, %n: index) {
  gpu.launch blocks(%bx, %by, %bz) in (%gx = %n, %gy = %n, %gz = %n)
             threads(%tx, %ty, %tz) in (%sx = %n, %sy = %n, %sz = %n) {
    %e = math.exp %x : f32
    %q = arith.divf %e, %x : f32
    %c = arith.cmpf oge, %q, %x : f32
    fuser.store %v, %y[%i : i32] : bf16 -> memref<1xbf16>
    gpu.terminator
  }
  return
}

// CHECK-LABEL: @counts
// CHECK: %[[HALVES:.*]] = arith.constant 2.5
// CHECK: arith.divf %{{.*}}, %[[HALVES]] fastmath<afn>
func.func @counts(%y: memref<1xbf16>, %x: f32, %v: bf16, %i: i32, %n: index) {
  %size = arith.sitofp %i : i32 to f32
  %seven = arith.constant 7.0 : f32
  %halves = arith.constant 2.5 : f32
  gpu.launch blocks(%bx, %by, %bz) in (%gx = %n, %gy = %n, %gz = %n)
             threads(%tx, %ty, %tz) in (%sx = %n, %sy = %n, %sz = %n) {
    %a = arith.divf %x, %size : f32
    %b = arith.divf %x, %seven : f32
    %c = arith.divf %x, %halves : f32
    fuser.store %v, %y[%i : i32] : bf16 -> memref<1xbf16>
    gpu.terminator
  }
  return
}
