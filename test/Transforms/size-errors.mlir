// RUN: fuser-opt %s --fuser-canonicalize-sizes --split-input-file --verify-diagnostics

func.func @two_constants_in_a_class(%x: tensor<?xf32>, %y: tensor<5xf32>, %z: tensor<7xf32>) {
  %0 = fuser.retype %y : tensor<5xf32> -> tensor<?xf32>
  %1 = fuser.retype %z : tensor<7xf32> -> tensor<?xf32>
  %2 = arith.addf %x, %0 : tensor<?xf32>
  // expected-error @+1 {{sizes do not match: axis 0 of arg0 has extent 5, but axis 0 of operand 1 has 7}}
  %3 = arith.addf %x, %1 : tensor<?xf32>
  return
}

// -----

func.func @reshape(%x: tensor<10xf32>) {
  // expected-error @+1 {{cannot reshape the 10 elements of arg0 to a multiple of 4}}
  %0 = fuser.reshape %x to [4, -1] : tensor<10xf32> -> tensor<4x?xf32>
  return
}

// -----

func.func @slice(%x: tensor<4xf32>) {
  // expected-error @+1 {{the slice of axis 0 of arg0 reaches the index -1}}
  %0 = fuser.slice %x axes [0] offsets [1] sizes [3] steps [-1] : tensor<4xf32> -> tensor<3xf32>
  return
}

// -----

func.func @crop(%x: tensor<4xf32>, %v: f32) {
  // expected-error @+1 {{padding leaves axis 0 of arg0 with the extent -1}}
  %0 = fuser.pad %x axes [0] low [-2] high [-3] with %v : tensor<4xf32> -> tensor<?xf32>
  return
}

// -----

func.func @two_updates(%x: tensor<4xf32>) -> (tensor<4xf32> {fuser.alias = 0}, tensor<4xf32> {fuser.alias = 0}) {
  %0 = math.exp %x : tensor<4xf32>
  // expected-error @+1 {{two results overwrite arg0}}
  %1 = math.log %x : tensor<4xf32>
  return %0, %1 : tensor<4xf32>, tensor<4xf32>
}

// -----

func.func private @f(f32) -> f32
func.func @call_in_a_map(%x: tensor<4xf32>) {
  %0 = fuser.map %x : (tensor<4xf32>) -> tensor<4xf32> {
  ^bb0(%a: f32):
    // expected-error @+1 {{cannot run in a kernel}}
    %b = func.call @f(%a) : (f32) -> f32
    fuser.yield %b : f32
  }
  return
}
