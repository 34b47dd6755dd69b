// Upstream's deallocation refuses a function with a launch, so it gets only the host's.
module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%root: !transform.any_op {transform.readonly}) {
    %host = transform.structured.match ops{["func.func"]} attributes{sym_name = "layers"} in %root
        : (!transform.any_op) -> !transform.any_op
    %freed = transform.apply_registered_pass "ownership-based-buffer-deallocation" to %host
        : (!transform.any_op) -> !transform.any_op
    transform.yield
  }
}
