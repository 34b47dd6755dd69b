// RUN: fuser-opt %s --split-input-file --verify-diagnostics

func.func @dim_axis(%x: tensor<?x?xf32>) {
  // expected-error @+1 {{axis 2 is out of range for rank 2}}
  %0 = fuser.dim %x, 2 : tensor<?x?xf32>
  return
}

// -----

func.func @stride_of_a_result(%x: tensor<?x?xf32>) {
  %0 = fuser.copy %x : tensor<?x?xf32> -> tensor<?x?xf32>
  // expected-error @+1 {{applies only to an argument}}
  %1 = fuser.stride %0, 0 : tensor<?x?xf32>
  return
}

// -----

func.func @contiguous_axis(%x: tensor<?x?xf32>) {
  // expected-error @+1 {{axis 0 is missing from the order}}
  fuser.check_contiguous %x axes [0] order [1] : tensor<?x?xf32>
  return
}

// -----

func.func @layout_rank(%x: tensor<?x?xf32>) {
  // expected-error @+1 {{has a layout of rank 1 for a value of rank 2}}
  fuser.guard_layout %x, <order = [0], strides = [-1], alignment = 16> : tensor<?x?xf32>
  return
}

// -----

func.func @layout_order(%x: tensor<?x?xf32>) {
  // expected-error @+1 {{the order must list each of the 2 axes once}}
  fuser.guard_layout %x, <order = [0, 0], strides = [-1, -1], alignment = 16> : tensor<?x?xf32>
  return
}

// -----

func.func @guard_factor(%n: index) {
  // expected-error @+1 {{'multiple_of' failed to satisfy constraint}}
  fuser.guard %n multiple_of 0
  return
}

// -----

func.func @map_shapes(%x: tensor<3xf32>, %y: tensor<4xf32>) {
  // expected-error @+1 {{operand 1 has extent 4 on axis 0, but 3 is expected}}
  %0 = fuser.map %x, %y : (tensor<3xf32>, tensor<4xf32>) -> tensor<3xf32> {
  ^bb0(%a: f32, %b: f32):
    fuser.yield %a : f32
  }
  return
}

// -----

func.func @map_of_scalars(%x: f32) {
  // expected-error @+1 {{needs a tensor operand and a result}}
  %0 = fuser.map %x : (f32) -> tensor<f32> {
  ^bb0(%a: f32):
    fuser.yield %a : f32
  }
  return
}

// -----

func.func @map_arguments(%x: tensor<?x?xf32>) {
  // expected-error @+1 {{has a body that takes ('f64'), but ('f32') is expected}}
  %0 = fuser.map %x : (tensor<?x?xf32>) -> tensor<?x?xf64> {
  ^bb0(%a: f64):
    fuser.yield %a : f64
  }
  return
}

// -----

func.func @map_yield(%x: tensor<?x?xf32>) {
  // expected-error @+1 {{must end in a 'fuser.yield' of ('f64')}}
  %0 = fuser.map %x : (tensor<?x?xf32>) -> tensor<?x?xf64> {
  ^bb0(%a: f32):
    fuser.yield %a : f32
  }
  return
}

// -----

func.func @retype_rank(%x: tensor<?x?xf32>) {
  // expected-error @+1 {{the result has rank 1, but rank 2 is expected}}
  %0 = fuser.retype %x : tensor<?x?xf32> -> tensor<?xf32>
  return
}

// -----

func.func @broadcast_twice(%x: tensor<?x?xf32>) {
  // expected-error @+1 {{axis 0 is listed twice}}
  %0 = fuser.broadcast %x axes [0, 0] : tensor<?x?xf32> -> tensor<1x1x?x?xf32>
  return
}

// -----

func.func @broadcast_extent(%x: tensor<?x?xf32>) {
  // expected-error @+1 {{has extent 2 on axis 0, but 1 is expected}}
  %0 = fuser.broadcast %x axes [0] : tensor<?x?xf32> -> tensor<2x?x?xf32>
  return
}

// -----

func.func @expand_extent(%x: tensor<?x?xf32>) {
  // expected-error @+1 {{stretches axis 0, whose extent}}
  %0 = fuser.expand %x axes [0] to [4] : tensor<?x?xf32> -> tensor<4x?xf32>
  return
}

// -----

func.func @squeeze_extent(%x: tensor<2xf32>) {
  // expected-error @+1 {{the source has extent 2 on axis 0, but 1 is expected}}
  %0 = fuser.squeeze %x axes [0] : tensor<2xf32> -> tensor<f32>
  return
}

// -----

func.func @permute_rank(%x: tensor<?x?xf32>) {
  // expected-error @+1 {{orders 1 axes, but the rank is 2}}
  %0 = fuser.permute %x order [0] : tensor<?x?xf32> -> tensor<?x?xf32>
  return
}

// -----

func.func @reshape_infers_two(%x: tensor<?x?xf32>) {
  // expected-error @+1 {{can infer only one size}}
  %0 = fuser.reshape %x to [-1, -1] : tensor<?x?xf32> -> tensor<?x?xf32>
  return
}

// -----

func.func @reshape_rank(%x: tensor<?x?xf32>) {
  // expected-error @+1 {{has 1 sizes, but 2 are expected}}
  %0 = fuser.reshape %x to [-1] : tensor<?x?xf32> -> tensor<?x?xf32>
  return
}

// -----

func.func @slice_step(%x: tensor<?x?xf32>) {
  // expected-error @+1 {{has a step of 0}}
  %0 = fuser.slice %x axes [0] offsets [0] sizes [1] steps [0] : tensor<?x?xf32> -> tensor<?x?xf32>
  return
}

// -----

func.func @unfold_step(%x: tensor<?xf32>) {
  // expected-error @+1 {{attribute 'step' failed to satisfy constraint}}
  %0 = fuser.unfold %x axis 0 size 3 step 0 : tensor<?xf32> -> tensor<?x3xf32>
  return
}

// -----

func.func @pad_widths(%x: tensor<?x?xf32>, %v: f32) {
  // expected-error @+1 {{has 2 low widths, but 1 are expected}}
  %0 = fuser.pad %x axes [0] low [1, 1] high [1] with %v : tensor<?x?xf32> -> tensor<?x?xf32>
  return
}

// -----

func.func @cat_other_axis(%x: tensor<?x2xf32>, %y: tensor<?x3xf32>) {
  // expected-error @+1 {{operand 1 has extent 3 on axis 1, but 2 is expected}}
  %0 = fuser.cat %x, %y axis 0 : (tensor<?x2xf32>, tensor<?x3xf32>) -> tensor<?x2xf32>
  return
}

// -----

func.func @full_extent(%v: f32) {
  // expected-error @+1 {{the result has extent 3 on axis 0, but 2 is expected}}
  %0 = fuser.full %v [2] : tensor<3xf32>
  return
}

// -----

func.func @iota_axis() {
  // expected-error @+1 {{axis 1 is out of range for rank 1}}
  %0 = fuser.iota [2] axis 1 : tensor<2xi32>
  return
}

// -----

func.func @gather_rank(%x: tensor<?x?xf32>, %i: tensor<?xi64>) {
  // expected-error @+1 {{the source has rank 2, but rank 1 is expected}}
  %0 = fuser.gather %x, %i axis 0 : (tensor<?x?xf32>, tensor<?xi64>) -> tensor<?xf32>
  return
}

// -----

func.func @reduce_axis(%x: tensor<?x?xf32>) {
  // expected-error @+1 {{axis -1 is out of range for rank 2}}
  %0 = fuser.reduce add %x axes [-1] : (tensor<?x?xf32>) -> tensor<?xf32>
  return
}

// -----

func.func @reduce_element(%x: tensor<?x?xf32>) {
  // expected-error @+1 {{input 0 holds 'f32', but its result holds 'f64'}}
  %0 = fuser.reduce add %x axes [0] : (tensor<?x?xf32>) -> tensor<?xf64>
  return
}

// -----

func.func @reduce_bits_of_floats(%x: tensor<?x?xf32>) {
  // expected-error @+1 {{can apply 'and' only to integers}}
  %0 = fuser.reduce and %x axes [0] : (tensor<?x?xf32>) -> tensor<?xf32>
  return
}

// -----

func.func @reduce_identity(%x: tensor<?x?xf32>) {
  // expected-error @+1 {{has the identity 0 : i64 for elements of type 'f32'}}
  %0 = fuser.reduce max %x axes [0] identity [0] : (tensor<?x?xf32>) -> tensor<?xf32>
  return
}

// -----

func.func @reduce_without_combiner(%x: tensor<?x?xf32>) {
  // expected-error @+1 {{combiner or a region}}
  %0 = fuser.reduce %x axes [0] : (tensor<?x?xf32>) -> tensor<?xf32>
  return
}

// -----

func.func @welford_inputs(%x: tensor<?x?xf32>) {
  // expected-error @+1 {{takes one tensor of values, or three of states}}
  %0:3 = fuser.welford %x, %x axes [0] : (tensor<?x?xf32>, tensor<?x?xf32>) -> (tensor<?xf32>, tensor<?xf32>, tensor<?xi64>)
  return
}

// -----

func.func @max_sum_exp_results(%x: tensor<?x?xf32>) {
  // expected-error @+1 {{needs one element type for its results}}
  %0:2 = fuser.max_sum_exp %x axes [0] : (tensor<?x?xf32>) -> (tensor<?xf32>, tensor<?xf64>)
  return
}

// -----

func.func @alloc_global() {
  // expected-error @+1 {{cannot allocate global memory}}
  %0 = fuser.alloc global "T1" : memref<4xf32>
  return
}

// -----

func.func @alloc_registers(%n: index) {
  // expected-error @+1 {{needs a static size for registers}}
  %0 = fuser.alloc local "T1"[%n] : memref<?xf32>
  return
}

// -----

func.func @load_element(%x: memref<?xf32>, %i: i32) {
  // expected-error @+1 {{cannot access 'f64' in 'memref<?xf32>'}}
  %0 = fuser.load %x[%i : i32] : memref<?xf32> -> f64
  return
}

// -----

// expected-error @+1 {{does not fit argument 0}}
func.func @example_shape(%x: tensor<4xf32> {fuser.example = #fuser.example<sizes = [5], strides = [1], alignment = 4>}) {
  return
}

// -----

// expected-error @+1 {{argument 0 has an unknown or malformed attribute 'fuser.exemplar'}}
func.func @unknown_attribute(%x: tensor<?xf32> {fuser.exemplar}) {
  return
}

// -----

// expected-error @+1 {{the stride order of result 0 must be an array<i64> that lists each axis once}}
func.func @stride_order(%x: tensor<?x?xf32>) -> (tensor<?x?xf32> {fuser.stride_order = array<i64: 0, 0>}) {
  return %x : tensor<?x?xf32>
}

// -----

// expected-error @+1 {{result 0 must alias an argument of its own shape and type}}
func.func @alias(%x: tensor<?xf32>) -> (tensor<?xf32> {fuser.alias = 1}) {
  return %x : tensor<?xf32>
}

// -----

func.func @fault_flag_of_two_words() {
  // expected-error @below {{must be memref<1xi32>, but got 'memref<2xi32>'}}
  %0 = fuser.fault_flag : memref<2xi32>
  return
}

// -----

func.func @tickets_with_gaps(%n: index) {
  // expected-error @below {{must be memref<?xi32>}}
  %0 = fuser.tickets %n : memref<?xi32, strided<[?]>>
  return
}

// -----

func.func @address_as_a_number(%x: memref<?xf32>) {
  // expected-error @below {{must be !llvm.ptr, but got 'i64'}}
  %0 = fuser.address %x : memref<?xf32> -> i64
  return
}

// -----

func.func @buffer_of_extended_precision() {
  // expected-error @below {{but got 'memref<4xf80>'}}
  %0 = fuser.alloc local "T1" : memref<4xf80>
  return
}

// -----

// expected-error @below {{an op cannot have the attribute 'fuser.heuristic'; did you mean 'fuser.heuristics'?}}
func.func @misspelt() attributes {fuser.heuristic = {threads = 64}} {
  return
}

// -----

// expected-error @below {{'fuser.precise' must be a unit, but is false}}
func.func @malformed() attributes {fuser.precise = false} {
  return
}

// -----

// expected-error @below {{'fuser.generic' belongs on a function}}
module attributes {fuser.generic} {}
