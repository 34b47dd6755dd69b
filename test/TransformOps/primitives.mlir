// RUN: fuser-opt %s --split-input-file | fuser-opt --split-input-file \
// RUN:   --fuser-normalize --fuser-segment=whole --transform-interpreter \
// RUN:   --fuser-print-schedule -o /dev/null | FileCheck %s

// CHECK-LABEL: %kernel sum
// CHECK: T2_s_float[iblockIdx.x{{[0-9]+}}{i0}, {{.*}}, ithreadIdx.x{{[0-9]+}}{128}] ca_pos( 3 )
// CHECK-NEXT: = copy(T0)
// CHECK: T3_l_float[iblockIdx.x{{[0-9]+}}{i0}, rS{{[0-9]+}}{ceilDiv(i1, 128)}, ithreadIdx.x{{[0-9]+}}{128}] ca_pos( 1 )
// CHECK: T1_g_float[iblockIdx.x{{[0-9]+}}{i0}, rthreadIdx.x{{[0-9]+}}{128}]
module attributes {transform.with_named_sequence} {
  func.func @rows(%x: tensor<?x?xf32> {fuser.name = "T0"}) -> tensor<?xf32> {
    %y = fuser.reduce add %x axes [1] : (tensor<?x?xf32>) -> tensor<?xf32> loc("T1")
    return %y : tensor<?xf32>
  }
  transform.named_sequence @__transform_main(%root: !transform.any_op {transform.readonly}) {
    %x = transform.fuser.tensor "T0" in %root
    %y = transform.fuser.tensor "T1" in %root
    %cache = transform.fuser.cache_after %x
    transform.fuser.set_memory_type %cache shared
    transform.fuser.swizzle %cache every 1
    transform.fuser.split %y axis -1 by 128
    %partial = transform.fuser.rfactor %y axes [1]
    transform.fuser.transform_like %partial on %cache
    transform.fuser.parallelize %y axis 0 <grid_x>
    transform.fuser.parallelize %y axis 1 <block_x>
    transform.fuser.parallelize_like %y
    transform.fuser.inline_most %y
    transform.fuser.verify %y
    transform.yield
  }
}

// -----

// CHECK-LABEL: %kernel exp
// CHECK: T2_l_float[iUR{{[0-9]+}}{3}, iS{{[0-9]+}}{20}] ca_pos( 1 )
// CHECK-NEXT: = exp(T0)
// CHECK: T1_l_float[iUR{{[0-9]+}}{3}, iS{{[0-9]+}}{20}] ca_pos( 1 )
// CHECK: T3_g_float[iUR{{[0-9]+}}{3}, iS{{[0-9]+}}{20}]
// CHECK-NEXT: = copy(T1)
// CHECK-NEXT: Merge: iS{{[0-9]+}}{10}, iS{{[0-9]+}}{6}
// CHECK-NEXT: Outer split: {{.*}} by factor 3
module attributes {transform.with_named_sequence} {
  func.func @flat(%x: tensor<6x10xf32> {fuser.name = "T0"}) -> tensor<6x10xf32> {
    %y = math.exp %x : tensor<6x10xf32> loc("T1")
    return %y : tensor<6x10xf32>
  }
  transform.named_sequence @__transform_main(%root: !transform.any_op {transform.readonly}) {
    %y = transform.fuser.tensor "T1" in %root
    %before = transform.fuser.cache_before %y
    %fork = transform.fuser.cache_fork %y
    transform.fuser.reorder %fork axes [1] to [0]
    transform.fuser.merge %fork axis 0
    transform.fuser.split %fork axis 0 outer by 3
    transform.fuser.parallelize %fork axis 0 <unroll>
    transform.fuser.compute_at %before in %fork at 2
    transform.fuser.inline_at %fork at 1 best_effort on %before, %y
    transform.fuser.configure_kernel %fork scheduler "mine" min_blocks 2
    transform.fuser.verify %y
    transform.yield
  }
}

// -----

// An assumption shows in the extents, and a factor may be a size.
// CHECK-LABEL: %kernel sqrt
// CHECK: Align: iS{{[0-9]+}}{i1}, {{.*}} -> iS{{[0-9]+}}{(i1 + 3)}
// CHECK: Split: {{.*}} by factor 2 * (i0 // 2)
module attributes {transform.with_named_sequence} {
  func.func @sizes(%x: tensor<?x?xf32> {fuser.name = "T0",
      fuser.example = #fuser.example<sizes = [8, 9], strides = [9, 1], alignment = 16>})
      -> tensor<?x?xf32> {
    %y = math.sqrt %x : tensor<?x?xf32> loc("T1")
    return %y : tensor<?x?xf32>
  }
  transform.named_sequence @__transform_main(%root: !transform.any_op {transform.readonly}) {
    %y = transform.fuser.tensor "T1" in %root
    transform.fuser.assume "T0.size(0)" max 1024 multiple_of 2 for %y
    transform.fuser.align %y axis 1 in 0 to 4
    transform.fuser.split %y axis 1 by "T0.size(0)"
    transform.fuser.parallelize %y axis 2 <block_x>
    transform.fuser.verify %y
    transform.yield
  }
}
