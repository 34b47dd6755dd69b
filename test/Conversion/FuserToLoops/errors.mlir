// RUN: fuser-opt %s --fuser-normalize --fuser-lower-to-loops --split-input-file --verify-diagnostics

func.func @registers_of_another_thread(%x: tensor<16x16xf32>) -> tensor<16x16xf32> {
  %y = fuser.kernel "k"(%a = %x : tensor<16x16xf32>) -> tensor<16x16xf32> {
    %t = fuser.stage "T1" {
      %0 = fuser.copy %a : tensor<16x16xf32> -> tensor<16x16xf32>
    } domain(%i: !fuser.iter, %j: !fuser.iter) {
      // expected-error @+2 {{but T2 reads it from another thread}}
      // expected-note @+1 {{put it in shared memory}}
      fuser.loops %i: block_y, %j: block_x
    }
    %u = fuser.stage "T2" {
      %0 = fuser.permute %t order [1, 0] : tensor<16x16xf32> -> tensor<16x16xf32>
    } domain(%i: !fuser.iter, %j: !fuser.iter) {
      fuser.loops %i: block_y, %j: block_x
    }
    fuser.yield %u : tensor<16x16xf32>
  }
  return %y : tensor<16x16xf32>
}

// -----

func.func @not_segmented(%x: tensor<?xf32>) -> tensor<?xf32> {
  // expected-error @+1 {{is in no kernel}}
  %0 = math.exp %x : tensor<?xf32>
  return %0 : tensor<?xf32>
}

// -----

func.func @foreign_op(%x: tensor<?xf32>, %i: index) -> f32 {
  // expected-error @+1 {{cannot be compiled}}
  %0 = tensor.extract %x[%i] : tensor<?xf32>
  return %0 : f32
}

// -----

// expected-error @+1 {{cannot compile an argument of type 'tensor<?xcomplex<f32>>'}}
func.func @element_type(%x: tensor<?xcomplex<f32>>) {
  return
}

// -----

// expected-error @+1 {{cannot compile a function with control flow}}
func.func @control_flow(%x: tensor<?xf32>) -> tensor<?xf32> {
  cf.br ^next
^next:
  return %x : tensor<?xf32>
}
