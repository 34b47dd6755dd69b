// Two blocks take the rows of run-scheduled.mlir one after another.

module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%root: !transform.any_op {transform.readonly}) {
    %x = transform.fuser.tensor "x" in %root
    %w = transform.fuser.tensor "w" in %root
    %sum = transform.fuser.tensor "sum" in %root
    %y = transform.fuser.tensor "y" in %root
    %local = transform.fuser.cache_after %x
    %shared = transform.fuser.cache_after %w
    transform.fuser.set_memory_type %shared shared

    transform.fuser.split %sum axis 1 by 32
    transform.fuser.split %sum axis 1 by 4
    transform.fuser.parallelize %sum axis 1 <grid_x>
    transform.fuser.parallelize %sum axis 3 <block_x>
    transform.fuser.transform_like %sum on %local, %shared, %y
    transform.fuser.parallelize_like %sum on %local, %shared, %y
    transform.fuser.inline_at %sum at 1 on %local, %shared, %sum
    transform.yield
  }
}
