// RUN: fuser-run %s --device sim --function iota --input 3 --input -0.5 | FileCheck %s
// RUN: fuser-run - --device sim --function @iota --input 3 --input -.5 < %s | FileCheck %s
// CHECK:      result 0: float32[3]
// CHECK-NEXT: [-0, -0.5, -1]
// CHECK-NEXT: result 1: int64[]
// CHECK-NEXT: 3
func.func @iota(%n: index, %step: f32) -> (tensor<?xf32>, index) {
  %i = fuser.iota [%n] axis 0 : tensor<?xi64>
  %y = fuser.map %i, %step : (tensor<?xi64>, f32) -> tensor<?xf32> {
  ^bb0(%a: i64, %b: f32):
    %real = arith.sitofp %a : i64 to f32
    %product = arith.mulf %real, %b : f32
    fuser.yield %product : f32
  }
  return %y, %n : tensor<?xf32>, index
}

// DEFINE: %{sum} = fuser-run %s --device sim --function sum
// RUN: %{sum} --input 8x256xf32 --emit schedule | FileCheck %s --check-prefix=SCHEDULE
// RUN: %{sum} --input 8x256xf32 --emit gpu | FileCheck %s --check-prefix=GPU
// RUN: %{sum} --emit llvm | FileCheck %s --check-prefix=LLVM
// RUN: %{sum} --input 99999x99999xf32 --emit ptx --chip sm_80 | FileCheck %s --check-prefix=PTX
// RUN: %{sum} --input 8x256xf32 --emit json | FileCheck %s --check-prefix=JSON
// RUN: %{sum} --input 8x256xf32 --sim-traffic | FileCheck %s --check-prefix=TRAFFIC
// SCHEDULE: fuser.kernel
// GPU: gpu.launch_func
// LLVM: define {{.*}}ptx_kernel
// PTX: .target sm_80
// JSON: "launches"
// JSON: "buffer": "input 0"
// JSON: "ptx": "{{.*}}.entry
// JSON: "results"
// JSON: "buffer": "output 0"
// TRAFFIC: 8192
// TRAFFIC: result 0: float32[8]
func.func @sum(%x: tensor<?x?xf32>) -> tensor<?xf32> {
  %y = fuser.reduce add %x axes [1] : (tensor<?x?xf32>) -> tensor<?xf32>
  return %y : tensor<?xf32>
}
