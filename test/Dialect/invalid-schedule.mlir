// RUN: fuser-opt %s --split-input-file --verify-diagnostics

func.func @yields_an_input(%x: tensor<?x?xf32>) {
  %y = fuser.kernel "k"(%a = %x : tensor<?x?xf32>) -> tensor<?x?xf32> {
    // expected-error @+1 {{may yield only the results of stages}}
    fuser.yield %a : tensor<?x?xf32>
  }
  return
}

// -----

func.func @op_outside_a_stage(%x: tensor<?x?xf32>) {
  %y = fuser.kernel "k"(%a = %x : tensor<?x?xf32>) -> tensor<?x?xf32> {
    // expected-error @+1 {{must be in a 'fuser.stage', or outside the kernel}}
    %b = fuser.copy %a : tensor<?x?xf32> -> tensor<?x?xf32>
    %t = fuser.stage "T1" {
      %0 = fuser.copy %a : tensor<?x?xf32> -> tensor<?x?xf32>
    }
    fuser.yield %t : tensor<?x?xf32>
  }
  return
}

// -----

func.func @two_ops_in_a_stage(%x: tensor<?x?xf32>) {
  %y = fuser.kernel "k"(%a = %x : tensor<?x?xf32>) -> tensor<?x?xf32> {
    // expected-error @+1 {{a stage holds exactly one op on tensors}}
    %t = fuser.stage "T1" {
      %0 = fuser.copy %a : tensor<?x?xf32> -> tensor<?x?xf32>
      %1 = fuser.copy %a : tensor<?x?xf32> -> tensor<?x?xf32>
    }
    fuser.yield %t : tensor<?x?xf32>
  }
  return
}

// -----

func.func @too_few_roots(%x: tensor<?x?xf32>) {
  %y = fuser.kernel "k"(%a = %x : tensor<?x?xf32>) -> tensor<?x?xf32> {
    // expected-error @+1 {{needs a domain of}}
    %t = fuser.stage "T1" {
      %0 = fuser.copy %a : tensor<?x?xf32> -> tensor<?x?xf32>
    } domain(%i: !fuser.iter) {
      fuser.loops %i: serial
    }
    fuser.yield %t : tensor<?x?xf32>
  }
  return
}

// -----

func.func @axis_without_a_loop(%x: tensor<?x?xf32>) {
  %y = fuser.kernel "k"(%a = %x : tensor<?x?xf32>) -> tensor<?x?xf32> {
    %t = fuser.stage "T1" {
      %0 = fuser.copy %a : tensor<?x?xf32> -> tensor<?x?xf32>
    // expected-error @+1 {{an iter domain of T1 is used 0 times}}
    } domain(%i: !fuser.iter, %j: !fuser.iter) {
      fuser.loops %i: serial
    }
    fuser.yield %t : tensor<?x?xf32>
  }
  return
}

// -----

func.func @axis_in_two_loops(%x: tensor<?x?xf32>) {
  %y = fuser.kernel "k"(%a = %x : tensor<?x?xf32>) -> tensor<?x?xf32> {
    %t = fuser.stage "T1" {
      %0 = fuser.copy %a : tensor<?x?xf32> -> tensor<?x?xf32>
    // expected-error @+1 {{an iter domain of T1 is used 2 times}}
    } domain(%i: !fuser.iter, %j: !fuser.iter) {
      fuser.loops %i: serial, %i: serial, %j: serial
    }
    fuser.yield %t : tensor<?x?xf32>
  }
  return
}

// -----

func.func @inlined_too_deep(%x: tensor<?x?xf32>) {
  %y = fuser.kernel "k"(%a = %x : tensor<?x?xf32>) -> tensor<?x?xf32> {
    // expected-error @+1 {{is inlined at position 3, but has 2 loops}}
    %t = fuser.stage "T1" inline_at(3) {
      %0 = fuser.copy %a : tensor<?x?xf32> -> tensor<?x?xf32>
    } domain(%i: !fuser.iter, %j: !fuser.iter) {
      fuser.loops %i: serial, %j: serial
    }
    fuser.yield %t : tensor<?x?xf32>
  }
  return
}

// -----

func.func @split_by_zero(%x: tensor<?x?xf32>) {
  %y = fuser.kernel "k"(%a = %x : tensor<?x?xf32>) -> tensor<?x?xf32> {
    %t = fuser.stage "T1" {
      %0 = fuser.copy %a : tensor<?x?xf32> -> tensor<?x?xf32>
    } domain(%i: !fuser.iter, %j: !fuser.iter) {
      // expected-error @+1 {{needs a positive factor, not 0}}
      %o, %n = fuser.split %j by 0
      fuser.loops %i: serial, %o: serial, %n: serial
    }
    fuser.yield %t : tensor<?x?xf32>
  }
  return
}

// -----

func.func @partial_of_an_iteration(%x: tensor<?x?xf32>) {
  %y = fuser.kernel "k"(%a = %x : tensor<?x?xf32>) -> tensor<?x?x?xf32> {
    %t = fuser.stage "T1" {
      %0 = fuser.copy %a : tensor<?x?xf32> -> tensor<?x?xf32>
    } domain(%i: !fuser.iter, %j: !fuser.iter) {
      // expected-error @+1 {{turns a reduction axis into an iteration axis}}
      %p = fuser.partial %j : !fuser.iter -> !fuser.iter
      fuser.loops %i: serial, %p: serial
    }
    fuser.yield %t : tensor<?x?x?xf32>
  }
  return
}

// -----

func.func @align_in_itself(%x: tensor<?x?xf32>) {
  %y = fuser.kernel "k"(%a = %x : tensor<?x?xf32>) -> tensor<?x?xf32> {
    %t = fuser.stage "T1" {
      %0 = fuser.copy %a : tensor<?x?xf32> -> tensor<?x?xf32>
    } domain(%i: !fuser.iter, %j: !fuser.iter) {
      // expected-error @+1 {{needs another iteration axis for its row}}
      %s = fuser.align %j in %j to 4 : !fuser.iter, !fuser.iter
      fuser.loops %i: serial, %s: serial
    }
    fuser.yield %t : tensor<?x?xf32>
  }
  return
}

// -----

func.func @unknown_parallel_type(%x: tensor<?x?xf32>) {
  %y = fuser.kernel "k"(%a = %x : tensor<?x?xf32>) -> tensor<?x?xf32> {
    %t = fuser.stage "T1" {
      %0 = fuser.copy %a : tensor<?x?xf32> -> tensor<?x?xf32>
    } domain(%i: !fuser.iter, %j: !fuser.iter) {
      // expected-error @+1 {{unknown parallel type 'warp'}}
      fuser.loops %i: warp, %j: serial
    }
    fuser.yield %t : tensor<?x?xf32>
  }
  return
}
