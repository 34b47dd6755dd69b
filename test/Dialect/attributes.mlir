// RUN: fuser-opt %s --split-input-file --verify-diagnostics | FileCheck %s

// CHECK: #fuser.report<name = "k", tensors = "T1, T2", index_bits = 32, scheduler = "pointwise", heuristics = <lanes = 4>>
func.func private @reported() attributes {fuser.report = [
  #fuser.report<name = "k", tensors = "T1, T2", index_bits = 32, scheduler = "pointwise",
                heuristics = #fuser.heuristics<lanes = 4>>]}

// -----

// expected-error @+1 {{an index has 32 or 64 bits, not 16}}
#report = #fuser.report<name = "k", tensors = "T1", index_bits = 16>

// -----

// expected-error @+1 {{each price must be a #fuser.price}}
#report = #fuser.report<name = "k", tensors = "T1", index_bits = 32, prices = [1]>

// -----

// expected-error @+1 {{the buffer 'T1' needs an offset that is not negative}}
#buffer = #fuser.shared_buffer<name = "T1", offset = -16, element_bytes = 4>

// -----

// expected-error @+1 {{'fuser.report' must be an array of #fuser.report, but is [1]}}
func.func private @f() attributes {fuser.report = [1]}

// -----

// expected-error @+1 {{'fuser.shared' must be an array of #fuser.shared_buffer}}
func.func private @f() attributes {fuser.shared = ["T1"]}

// -----

// expected-error @+1 {{'fuser.params' must be an array of strings}}
func.func private @f() attributes {fuser.params = [0]}

// -----

// expected-error @+1 {{'fuser.min_blocks' must be a positive integer, but is 0}}
func.func private @f() attributes {fuser.min_blocks = 0}

// -----

// expected-error @+1 {{'fuser.cooperative' belongs on a launch}}
func.func private @f() attributes {fuser.cooperative}

// -----

// expected-error @+1 {{'fuser.coarse' belongs on a fuser op}}
func.func private @f() attributes {fuser.coarse}

// -----

// expected-error @+1 {{each with 1 examples, one for each argument}}
func.func private @f(i32) attributes {fuser.variants = [[1, 2]]}

// -----

// A value of `false` would otherwise make the integers unsigned.
// expected-error @+1 {{argument 0 has an unknown or malformed attribute 'fuser.unsigned'}}
func.func private @f(i32 {fuser.unsigned = false})

// -----

// expected-error @+1 {{result 0 cannot have the attribute 'fuser.name' with the value 3}}
func.func private @f() -> (i32 {fuser.name = 3})

// -----

func.func @f() {
  // expected-error @+1 {{needs a #fuser.heuristics, but has}}
  fuser.kernel "k"() -> () attributes {heuristics = {lanes = 4}} {
    fuser.yield
  }
  return
}
