// RUN: fuser-opt %s --fuser-segment --fuser-auto-schedule --split-input-file --verify-diagnostics

// expected-error @+1 {{the heuristic 'threads' must be an integer from 1 to 2147483647, but is 0}}
func.func @heuristic(%x: tensor<?xf32>) -> tensor<?xf32> attributes {fuser.heuristics = {threads = 0}} {
  %0 = math.exp %x : tensor<?xf32>
  return %0 : tensor<?xf32>
}

// -----

// expected-error @+1 {{no scheduler has the parameter 'thread'; did you mean 'threads'?}}
func.func private @misspelt() attributes {fuser.heuristics = #fuser.heuristics<thread = 32>}

// -----

// expected-error @+1 {{the heuristic 'lanes' is given twice}}
func.func private @twice() attributes {fuser.heuristics = #fuser.heuristics<lanes = 2, lanes = 4>}

// -----

// expected-error @+1 {{a kernel's parameters must be a #fuser.heuristics or a dictionary, but are 4}}
func.func private @number() attributes {fuser.heuristics = [{lanes = 2}, 4]}

// -----

// The segmenter checks sizes itself, where no pass before it has.
func.func @not_normalized(%x: tensor<?xf32>) -> tensor<?x?xf32> {
  // expected-error @+1 {{cannot reshape to the extent -2}}
  %0 = fuser.reshape %x to [-2, -1] : tensor<?xf32> -> tensor<?x?xf32>
  return %0 : tensor<?x?xf32>
}
