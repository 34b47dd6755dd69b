module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%root: !transform.any_op {transform.readonly}) {
    %y = transform.fuser.tensor "T1" in %root
    transform.fuser.split %y axis 1 by 96
    transform.fuser.parallelize %y axis 0 <grid_x>
    transform.fuser.parallelize %y axis 2 <block_x>
    transform.yield
  }
}
