// RUN: fuser-opt %s --allow-unregistered-dialect --split-input-file --verify-diagnostics \
// RUN:   --fuser-claim-ops=ops=mine.op --fuser-outline --fuser-lower-foreign-calls

func.func @unknown_extent(%x: tensor<?xf32>) -> tensor<?xf32> {
  // expected-error @+1 {{does not say what extent axis 0 of result 0 has}}
  %y = "mine.op"(%x) : (tensor<?xf32>) -> tensor<?xf32>
  return %y : tensor<?xf32>
}

// -----

func.func @element_type(%x: tensor<2xcomplex<f32>>) {
  // expected-error @+1 {{the runtime has no values of type}}
  "mine.op"(%x) : (tensor<2xcomplex<f32>>) -> ()
  return
}

// -----

// expected-error @+1 {{result 0 cannot overwrite an argument}}
func.func @update(%x: tensor<2xf32>) -> (tensor<2xf32> {fuser.alias = 0}) {
  %y = "other.op"(%x) : (tensor<2xf32>) -> tensor<2xf32>
  return %y : tensor<2xf32>
}

// -----

func.func private @g(f32)

func.func @callee_of_another_type(%x: memref<2xf32>) {
  // expected-error @+1 {{cannot call @g}}
  fuser.call_foreign "g" ins(%x : memref<2xf32>)
  return
}

// -----

func.func @options(%x: memref<2xf32>) {
  // expected-error @+1 {{cannot pass its options to a function}}
  fuser.call_foreign "g" ins(%x : memref<2xf32>) with {alpha = 2}
  return
}
