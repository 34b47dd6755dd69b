// RUN: fuser-opt %s | fuser-opt | FileCheck %s
// RUN: fuser-opt %s --mlir-print-op-generic | fuser-opt | FileCheck %s
// RUN: fuser-opt %s --emit-bytecode | fuser-opt | FileCheck %s

// CHECK-LABEL: func @sizes
// CHECK-SAME: fuser.example = #fuser.example<sizes = [3, 8], strides = [8, 1], alignment = 16>
func.func @sizes(%x: tensor<?x?xf32> {fuser.example = #fuser.example<sizes = [3, 8], strides = [8, 1], alignment = 16>}) {
  // CHECK: %[[N:.*]] = fuser.dim %arg0, 1 : tensor<?x?xf32>
  %n = fuser.dim %x, 1 : tensor<?x?xf32>
  // CHECK: %[[S:.*]] = fuser.stride %arg0, 0 : tensor<?x?xf32>
  %s = fuser.stride %x, 0 : tensor<?x?xf32>
  // CHECK: fuser.check %[[N]] eq %[[S]], "{0} is not {1}"
  fuser.check %n eq %s, "{0} is not {1}"
  // CHECK: fuser.check %[[N]] le %[[S]]
  fuser.check %n le %s, "too long"
  // CHECK: fuser.check %[[S]] multiple_of %[[N]]
  fuser.check %s multiple_of %n, "ragged"
  // CHECK: fuser.check_contiguous %arg0 axes [1] order [0, 1]
  fuser.check_contiguous %x axes [1] order [0, 1] : tensor<?x?xf32>
  // CHECK: fuser.guard %[[N]] min 1 max 64 multiple_of 8
  fuser.guard %n min 1 max 64 multiple_of 8
  // CHECK: fuser.guard_layout %arg0, <order = [1, 0], strides = [-1, 4], alignment = 8, wide = true>
  fuser.guard_layout %x, <order = [1, 0], strides = [-1, 4], alignment = 8, wide = true> : tensor<?x?xf32>
  return
}

// CHECK-LABEL: func @shapes
func.func @shapes(%x: tensor<?xf32>, %n: index, %v: f32) {
  // CHECK: fuser.copy %arg0 : tensor<?xf32> -> tensor<?xf32>
  %0 = fuser.copy %x : tensor<?xf32> -> tensor<?xf32>
  // CHECK: fuser.retype %arg0 : tensor<?xf32> -> tensor<4xf32>
  %1 = fuser.retype %x : tensor<?xf32> -> tensor<4xf32>
  // CHECK: %[[B:.*]] = fuser.broadcast %arg0 axes [0] : tensor<?xf32> -> tensor<1x?xf32>
  %2 = fuser.broadcast %x axes [0] : tensor<?xf32> -> tensor<1x?xf32>
  // CHECK: fuser.expand %[[B]] axes [0] to [%arg1]
  %3 = fuser.expand %2 axes [0] to [%n] : tensor<1x?xf32> -> tensor<?x?xf32>
  // CHECK: fuser.squeeze %[[B]] axes [0]
  %4 = fuser.squeeze %2 axes [0] : tensor<1x?xf32> -> tensor<?xf32>
  // CHECK: fuser.permute %[[B]] order [1, 0]
  %5 = fuser.permute %2 order [1, 0] : tensor<1x?xf32> -> tensor<?x1xf32>
  // CHECK: fuser.reshape %arg0 to [%arg1, 2, -1]
  %6 = fuser.reshape %x to [%n, 2, -1] : tensor<?xf32> -> tensor<?x2x?xf32>
  // CHECK: fuser.slice %arg0 axes [0] offsets [%arg1] sizes [3] steps [-2]
  %7 = fuser.slice %x axes [0] offsets [%n] sizes [3] steps [-2] : tensor<?xf32> -> tensor<3xf32>
  // CHECK: fuser.extend %arg0 by reflect axes [0] low [2] high [%arg1]
  %extended = fuser.extend %x by reflect axes [0] low [2] high [%n] : tensor<?xf32> -> tensor<?xf32>
  // CHECK: fuser.unfold %arg0 axis 0 size 3 step 2
  %windows = fuser.unfold %x axis 0 size 3 step 2 : tensor<?xf32> -> tensor<?x3xf32>
  // CHECK: fuser.pad %arg0 axes [0] low [-1] high [%arg1] with %arg2
  %8 = fuser.pad %x axes [0] low [-1] high [%n] with %v : tensor<?xf32> -> tensor<?xf32>
  // CHECK: fuser.cat %arg0, %arg0 axis 0
  %9 = fuser.cat %x, %x axis 0 : (tensor<?xf32>, tensor<?xf32>) -> tensor<?xf32>
  return
}

// CHECK-LABEL: func @elements
func.func @elements(%x: tensor<?xf32>, %n: index, %v: f32, %seed: i64, %offset: tensor<i64>) {
  // CHECK: fuser.map %arg0, %arg2 : (tensor<?xf32>, f32) -> tensor<?xf32> {
  // CHECK-NEXT: ^bb0(%[[A:.*]]: f32, %[[B:.*]]: f32):
  // CHECK-NEXT: %[[P:.*]] = arith.mulf %[[A]], %[[B]]
  // CHECK-NEXT: fuser.yield %[[P]] : f32
  %0 = fuser.map %x, %v : (tensor<?xf32>, f32) -> tensor<?xf32> {
  ^bb0(%a: f32, %b: f32):
    %p = arith.mulf %a, %b : f32
    fuser.yield %p : f32
  }
  // CHECK: fuser.print "x" %arg0 : tensor<?xf32>
  %1 = fuser.print "x" %x : tensor<?xf32>
  // CHECK: fuser.full %arg2 [%arg1, 4] : tensor<?x4xf32>
  %2 = fuser.full %v [%n, 4] : tensor<?x4xf32>
  // CHECK: %[[I:.*]] = fuser.iota [%arg1] axis 0 : tensor<?xi32>
  %3 = fuser.iota [%n] axis 0 : tensor<?xi32>
  // CHECK: fuser.random [%arg1] seed %arg3 offset %arg4 : (i64, tensor<i64>) -> tensor<?xi32>
  %4 = fuser.random [%n] seed %seed offset %offset : (i64, tensor<i64>) -> tensor<?xi32>
  // CHECK: fuser.gather %arg0, %[[I]] axis 0
  %5 = fuser.gather %x, %3 axis 0 : (tensor<?xf32>, tensor<?xi32>) -> tensor<?xf32>
  return
}

// CHECK-LABEL: func @reductions
func.func @reductions(%x: tensor<?xf32>, %flags: tensor<?xi1>) {
  // CHECK: fuser.reduce add %arg0 axes [0] : (tensor<?xf32>) -> tensor<f32>
  %0 = fuser.reduce add %x axes [0] : (tensor<?xf32>) -> tensor<f32>
  // CHECK: fuser.reduce %arg1 axes [0] identity [false] nonempty : (tensor<?xi1>) -> tensor<i1> {
  // CHECK: arith.ori
  %1 = fuser.reduce %flags axes [0] identity [false] nonempty : (tensor<?xi1>) -> tensor<i1> {
  ^bb0(%a: i1, %b: i1):
    %or = arith.ori %a, %b : i1
    fuser.yield %or : i1
  }
  // CHECK: %[[A:.*]], %[[M:.*]], %[[N:.*]] = fuser.welford %arg0 axes [0] :
  %a, %m, %n = fuser.welford %x axes [0] : (tensor<?xf32>) -> (tensor<f32>, tensor<f32>, tensor<i64>)
  // CHECK: fuser.welford %arg0 axes [0] init(%[[A]], %[[M]], %[[N]] : tensor<f32>, tensor<f32>, tensor<i64>)
  %2:3 = fuser.welford %x axes [0] init(%a, %m, %n : tensor<f32>, tensor<f32>, tensor<i64>)
      : (tensor<?xf32>) -> (tensor<f32>, tensor<f32>, tensor<i64>)
  // CHECK: fuser.max_sum_exp %arg0 axes [0]
  %3:2 = fuser.max_sum_exp %x axes [0] : (tensor<?xf32>) -> (tensor<f32>, tensor<f32>)
  return
}

// CHECK-LABEL: func @ordered
func.func @ordered(%x: tensor<?xf32>, %k: index) {
  // CHECK: fuser.sort %arg0 axis 0 descending
  %0:2 = fuser.sort %x axis 0 descending : (tensor<?xf32>) -> (tensor<?xf32>, tensor<?xi64>)
  // CHECK: fuser.topk %arg0, %arg1 axis -1
  %1:2 = fuser.topk %x, %k axis -1 : (tensor<?xf32>) -> (tensor<?xf32>, tensor<?xi64>)
  // CHECK: fuser.scan %arg0, %arg0 axis 0 identity [0.000000e+00 : f32, 1.000000e+00 : f32]
  // CHECK: fuser.yield
  %s:2 = fuser.scan %x, %x axis 0 identity [0.0 : f32, 1.0 : f32]
      : tensor<?xf32>, tensor<?xf32> -> tensor<?xf32>, tensor<?xf32> {
  ^bb0(%s0: f32, %p0: f32, %s1: f32, %p1: f32):
    %sum = arith.addf %s0, %s1 : f32
    %product = arith.mulf %p0, %p1 : f32
    fuser.yield %sum, %product : f32, f32
  }
  // CHECK: fuser.scan add %arg0 axis 0
  %2 = fuser.scan add %x axis 0 : tensor<?xf32> -> tensor<?xf32>
  return
}

// CHECK-LABEL: func @schedule
func.func @schedule(%x: tensor<?x?xf32>, %n: index) -> tensor<?xf32> {
  // CHECK: fuser.kernel "sum"(%{{.*}} = %arg0 : tensor<?x?xf32>, %[[F:.*]] = %arg1 : index) -> tensor<?xf32> attributes {min_blocks = 2 : i64}
  %y = fuser.kernel "sum"(%a = %x : tensor<?x?xf32>, %f = %n : index) -> tensor<?xf32> attributes {min_blocks = 2} {
    // CHECK: %T1 = fuser.stage "T1" memory(shared) inline_at(1) attributes {swizzle = 4 : i64}
    // CHECK: } domain(%[[I:.*]]: !fuser.iter, %[[R:.*]]: !fuser.iter<reduction>) {
    %t = fuser.stage "T1" memory(shared) inline_at(1) attributes {swizzle = 4} {
      %0 = fuser.reduce add %a axes [1] : (tensor<?x?xf32>) -> tensor<?xf32>
    } domain(%i: !fuser.iter, %r: !fuser.iter<reduction>) {
      // CHECK-NEXT: %[[A:.*]] = fuser.align %[[R]] in %[[I]] to 4
      %s = fuser.align %r in %i to 4 : !fuser.iter<reduction>, !fuser.iter
      // CHECK-NEXT: %[[RO:.*]], %[[RI:.*]] = fuser.split %[[A]] outer by %[[F]] : !fuser.iter<reduction>
      %ro, %ri = fuser.split %s outer by %f : !fuser.iter<reduction>
      // CHECK-NEXT: %[[P:.*]] = fuser.partial %[[RO]]
      %p = fuser.partial %ro : !fuser.iter<reduction> -> !fuser.iter
      // CHECK-NEXT: %[[M:.*]] = fuser.merge %[[I]], %[[P]]{{$}}
      %m = fuser.merge %i, %p
      // CHECK-NEXT: fuser.loops %[[M]]: grid_x, %[[RI]]: reduction serial
      fuser.loops %m: grid_x, %ri: reduction serial
    }
    // CHECK: fuser.stage "T2" {
    // CHECK-NEXT: fuser.reduce add %T1 axes [1]
    // CHECK-NEXT: }{{$}}
    %u = fuser.stage "T2" {
      %0 = fuser.reduce add %t axes [1] : (tensor<?x?xf32>) -> tensor<?xf32>
    }
    fuser.yield %u : tensor<?xf32>
  }
  return %y : tensor<?xf32>
}

// CHECK-LABEL: func @lowered
func.func @lowered(%x: memref<?xf32>, %n: index, %i: i32) {
  // CHECK: fuser.tickets %arg1 : memref<?xi32>
  %0 = fuser.tickets %n : memref<?xi32>
  // CHECK: fuser.fault_flag : memref<1xi32>
  %1 = fuser.fault_flag : memref<1xi32>
  // CHECK: fuser.address %arg0 : memref<?xf32> -> !llvm.ptr
  %2 = fuser.address %x : memref<?xf32> -> !llvm.ptr
  // CHECK: %[[T:.*]] = fuser.alloc shared "T1"[%arg1] : memref<?xf32>
  %t = fuser.alloc shared "T1"[%n] : memref<?xf32>
  // CHECK: %[[V:.*]] = fuser.load readonly %arg0[%arg2 : i32] : memref<?xf32> -> vector<4xf32>
  %v = fuser.load readonly %x[%i : i32] : memref<?xf32> -> vector<4xf32>
  // CHECK: fuser.store %[[V]], %[[T]][%arg2 : i32] : vector<4xf32> -> memref<?xf32>
  fuser.store %v, %t[%i : i32] : vector<4xf32> -> memref<?xf32>
  // CHECK: fuser.all_reduce %arg2 over [block_x, grid_y] identity [0 : i32] last_block round %arg2 : i32 of %arg1
  %3:2 = fuser.all_reduce %i over [block_x, grid_y] identity [0 : i32] last_block round %i : i32 of %n : (i32) -> (i32, i1) {
  ^bb0(%a: i32, %b: i32):
    %s = arith.addi %a, %b : i32
    fuser.yield %s : i32
  }
  return
}
