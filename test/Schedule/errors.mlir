// RUN: fuser-opt %s --fuser-segment --fuser-auto-schedule --split-input-file --verify-diagnostics

// expected-error @+1 {{the heuristic 'threads' must be a positive 32-bit integer}}
func.func @heuristic(%x: tensor<?xf32>) -> tensor<?xf32> attributes {fuser.heuristics = {threads = 0}} {
  %0 = math.exp %x : tensor<?xf32>
  return %0 : tensor<?xf32>
}

// -----

// The segmenter checks sizes itself, where no pass before it has.
func.func @not_normalized(%x: tensor<?xf32>) -> tensor<?x?xf32> {
  // expected-error @+1 {{cannot reshape to the extent -2}}
  %0 = fuser.reshape %x to [-2, -1] : tensor<?xf32> -> tensor<?x?xf32>
  return %0 : tensor<?x?xf32>
}
