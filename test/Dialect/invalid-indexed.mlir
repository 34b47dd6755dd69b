// RUN: fuser-opt %s --split-input-file --verify-diagnostics

func.func @too_few_indices(%x: tensor<4x8xf32>, %i: tensor<4x8xi64>) {
  // expected-error @+1 {{needs one tensor of indices for each of its axes}}
  %0 = fuser.place %x at [%i] axes [0, 1]
      : (tensor<4x8xf32>, tensor<4x8xi64>) -> tensor<4x8xf32>
  return
}

// -----

func.func @read(%x: tensor<4xf32>, %i: tensor<4xi64>) -> tensor<4xf32> {
  // expected-error @+1 {{may be read only by one fuser.put}}
  %0 = fuser.place %x at [%i] axes [0]
      : (tensor<4xf32>, tensor<4xi64>) -> tensor<4xf32>
  return %0 : tensor<4xf32>
}

// -----

func.func @not_placed(%x: tensor<4xf32>, %y: tensor<9xf32>) {
  // expected-error @+1 {{needs updates that come from a fuser.place}}
  %0 = fuser.put %x into %y : tensor<4xf32> into tensor<9xf32>
  return
}

// -----

func.func @floats(%x: tensor<4xf32>, %i: tensor<4xi64>, %y: tensor<9xf32>) {
  %0 = fuser.place %x at [%i] axes [0]
      : (tensor<4xf32>, tensor<4xi64>) -> tensor<4xf32>
  // expected-error @+1 {{can combine only i32 and i64, by add, max or min}}
  %1 = fuser.put %0 into %y with add : tensor<4xf32> into tensor<9xf32>
  return
}

// -----

func.func @axis(%x: tensor<4xf32>, %i: tensor<2xi32>) {
  // expected-error @+1 {{axis 1 is out of range for rank 1}}
  %0 = fuser.reduce_range add %x from %i to %i axis 1
      : (tensor<4xf32>, tensor<2xi32>, tensor<2xi32>) -> tensor<2xf32>
  return
}
