// RUN: fuser-opt %s --split-input-file --verify-diagnostics --fuser-normalize \
// RUN:   --fuser-segment=whole --transform-interpreter

module attributes {transform.with_named_sequence} {
  func.func @unknown_tensor(%x: tensor<?x?xf32> {fuser.name = "T0"}) -> tensor<?xf32> {
    %y = fuser.reduce add %x axes [1] : (tensor<?x?xf32>) -> tensor<?xf32> loc("T1")
    return %y : tensor<?xf32>
  }
  transform.named_sequence @__transform_main(%root: !transform.any_op {transform.readonly}) {
    // expected-error @+1 {{no kernel has a tensor T9}}
    %y = transform.fuser.tensor "T9" in %root
    transform.yield
  }
}

// -----

module attributes {transform.with_named_sequence} {
  func.func @input(%x: tensor<?x?xf32> {fuser.name = "T0"}) -> tensor<?xf32> {
    %y = fuser.reduce add %x axes [1] : (tensor<?x?xf32>) -> tensor<?xf32> loc("T1")
    return %y : tensor<?xf32>
  }
  transform.named_sequence @__transform_main(%root: !transform.any_op {transform.readonly}) {
    %x = transform.fuser.tensor "T0" in %root
    // expected-error @+1 {{T0 is an input, which has no loops}}
    transform.fuser.merge %x axis 0
    transform.yield
  }
}

// -----

module attributes {transform.with_named_sequence} {
  func.func @axis(%x: tensor<?x?xf32> {fuser.name = "T0"}) -> tensor<?xf32> {
    %y = fuser.reduce add %x axes [1] : (tensor<?x?xf32>) -> tensor<?xf32> loc("T1")
    return %y : tensor<?xf32>
  }
  transform.named_sequence @__transform_main(%root: !transform.any_op {transform.readonly}) {
    %y = transform.fuser.tensor "T1" in %root
    // expected-error @+1 {{axis 2 is out of range: T1 has 2 axes}}
    transform.fuser.split %y axis 2 by 4
    transform.yield
  }
}

// -----

module attributes {transform.with_named_sequence} {
  func.func @positions(%x: tensor<?x?xf32> {fuser.name = "T0"}) -> tensor<?xf32> {
    %y = fuser.reduce add %x axes [1] : (tensor<?x?xf32>) -> tensor<?xf32> loc("T1")
    return %y : tensor<?xf32>
  }
  transform.named_sequence @__transform_main(%root: !transform.any_op {transform.readonly}) {
    %y = transform.fuser.tensor "T1" in %root
    // expected-error @+1 {{expected 2 positions, one for each axis, but got 1}}
    transform.fuser.reorder %y axes [0, 1] to [1]
    transform.yield
  }
}

// -----

module attributes {transform.with_named_sequence} {
  func.func @no_sort(%x: tensor<?x?xf32> {fuser.name = "T0"}) -> tensor<?xf32> {
    %y = fuser.reduce add %x axes [1] : (tensor<?x?xf32>) -> tensor<?xf32> loc("T1")
    return %y : tensor<?xf32>
  }
  transform.named_sequence @__transform_main(%root: !transform.any_op {transform.readonly}) {
    %y = transform.fuser.tensor "T1" in %root
    // expected-error @+1 {{T1, which is neither a sort nor a top-k}}
    transform.fuser.sort_with %y radix
    transform.yield
  }
}

// -----

module attributes {transform.with_named_sequence} {
  func.func @false_assumption(%x: tensor<?x?xf32> {fuser.name = "T0"}) -> tensor<?xf32> {
    %y = fuser.reduce add %x axes [1] : (tensor<?x?xf32>) -> tensor<?xf32> loc("T1")
    return %y : tensor<?xf32>
  }
  transform.named_sequence @__transform_main(%root: !transform.any_op {transform.readonly}) {
    %y = transform.fuser.tensor "T1" in %root
    // expected-error @+1 {{the examples do not meet the assumption about T0.size(1)}}
    transform.fuser.assume "T0.size(1)" max 0 for %y
    transform.yield
  }
}

// -----

module attributes {transform.with_named_sequence} {
  func.func @illegal(%x: tensor<?x?xf32> {fuser.name = "T0"}) -> tensor<?xf32> {
    %y = fuser.reduce add %x axes [1] : (tensor<?x?xf32>) -> tensor<?xf32> loc("T1")
    return %y : tensor<?xf32>
  }
  transform.named_sequence @__transform_main(%root: !transform.any_op {transform.readonly}) {
    %y = transform.fuser.tensor "T1" in %root
    // expected-error @+2 {{cannot vectorize axis 1 of T1}}
    // expected-note @+1 {{split the axis first}}
    transform.fuser.parallelize %y axis 1 <vectorize>
    transform.fuser.verify %y
    transform.yield
  }
}
