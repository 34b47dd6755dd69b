module {
  func.func @stored(%arg0: tensor<?x?xf32> {fuser.example = #fuser.example<sizes = [6, 256], strides = [256, 1], alignment = 16>}, %arg1: tensor<?xf32> {fuser.example = #fuser.example<sizes = [6], strides = [1], alignment = 16>}) -> (tensor<?xf32> {fuser.alias = 1 : i64}, tensor<?xf32>, tensor<?x4xf32>, tensor<?x?xf32>) {
    %0 = fuser.dim %arg0, 1 : tensor<?x?xf32>
    %c4 = arith.constant 4 : index
    %1 = fuser.dim %arg1, 0 : tensor<?xf32>
    %2 = fuser.dim %arg0, 0 : tensor<?x?xf32>
    fuser.check %1  eq %2, "sizes do not match: axis 0 of arg1 has extent {0}, but axis 0 of operand 1 has {1}"
    %c1 = arith.constant 1 : index
    fuser.check %c1  le %0, "axis 1 of arg0 is empty, and this reduction has no value there"
    fuser.check %c4  le %0, "top-k cannot take k = {0} of n = {1} elements"
    fuser.guard_layout %arg0, <order = [0, 1], strides = [-1, -1], alignment = 16> : tensor<?x?xf32>
    fuser.guard_layout %arg1, <order = [0], strides = [-1], alignment = 16> : tensor<?xf32>
    fuser.guard %1 min 1
    fuser.guard %0 min 129 max 256 multiple_of 4
    %c4_0 = arith.constant 4 : index
    %3 = arith.remsi %1, %c4_0 : index
    fuser.guard %3 min 1
    %4:4 = fuser.kernel "welford_max_sum_exp_exp_topk"(%arg2 = %arg0 : tensor<?x?xf32>, %arg3 = %arg1 : tensor<?xf32>) -> (tensor<?xf32>, tensor<?xf32>, tensor<?x4xf32>, tensor<?x?xf32>) attributes {heuristics = "blocks=1 items=16 lanes=4 min_blocks=1 rows=8 threads=16", scheduler = "sort"} {
      %T0:3 = fuser.stage "T0" {
        %average, %m2, %count = fuser.welford %arg2 axes [1] : (tensor<?x?xf32>) -> (tensor<?xf32>, tensor<?xf32>, tensor<?xi64>)
      } domain(%arg4: !fuser.iter, %arg5: !fuser.iter<reduction>) {
        %outer, %inner = fuser.split %arg5 by 4 : !fuser.iter<reduction>
        %outer_2, %inner_3 = fuser.split %outer by 16 : !fuser.iter<reduction>
        %outer_4, %inner_5 = fuser.split %outer_2 by 4 : !fuser.iter<reduction>
        %outer_6, %inner_7 = fuser.split %arg4 by 8
        fuser.loops %outer_6: grid_x, %inner_7: block_y, %outer_4: reduction serial, %inner_5: reduction unroll, %inner_3: reduction block_x, %inner: reduction vectorize
      }
      %T1 = fuser.stage "T1" {
        %6 = fuser.map %arg3, %T0#0 : (tensor<?xf32>, tensor<?xf32>) -> tensor<?xf32> {
        ^bb0(%arg4: f32, %arg5: f32):
          %7 = arith.addf %arg4, %arg5 : f32
          fuser.yield %7 : f32
        }
      } domain(%arg4: !fuser.iter) {
        %outer, %inner = fuser.split %arg4 by 8
        fuser.loops %outer: grid_x, %inner: block_y
      }
      %T2:2 = fuser.stage "T2" {
        %max, %sum = fuser.max_sum_exp %arg2 axes [1] : (tensor<?x?xf32>) -> (tensor<?xf32>, tensor<?xf32>)
      } domain(%arg4: !fuser.iter, %arg5: !fuser.iter<reduction>) {
        %outer, %inner = fuser.split %arg5 by 4 : !fuser.iter<reduction>
        %outer_2, %inner_3 = fuser.split %outer by 16 : !fuser.iter<reduction>
        %outer_4, %inner_5 = fuser.split %outer_2 by 4 : !fuser.iter<reduction>
        %outer_6, %inner_7 = fuser.split %arg4 by 8
        fuser.loops %outer_6: grid_x, %inner_7: block_y, %outer_4: reduction serial, %inner_5: reduction unroll, %inner_3: reduction block_x, %inner: reduction vectorize
      }
      %T3 = fuser.stage "T3" {
        %6 = fuser.broadcast %T2#0 axes [1] : tensor<?xf32> -> tensor<?x1xf32>
      }
      %T4 = fuser.stage "T4" {
        %6 = fuser.squeeze %T3 axes [1] : tensor<?x1xf32> -> tensor<?xf32>
      }
      %T5 = fuser.stage "T5" {
        %6 = fuser.map %T2#1, %T2#0, %T4 : (tensor<?xf32>, tensor<?xf32>, tensor<?xf32>) -> tensor<?xf32> {
        ^bb0(%arg4: f32, %arg5: f32, %arg6: f32):
          %7 = arith.subf %arg5, %arg6 : f32
          %8 = math.exp %7 : f32
          %9 = arith.mulf %arg4, %8 : f32
          fuser.yield %9 : f32
        }
      } domain(%arg4: !fuser.iter) {
        %outer, %inner = fuser.split %arg4 by 8
        fuser.loops %outer: grid_x, %inner: block_y
      }
      %c4_1 = arith.constant 4 : index
      %T6:2 = fuser.stage "T6" {
        %values, %indices = fuser.topk %arg2, %c4_1 axis 1 bound 4 with network : (tensor<?x?xf32>) -> (tensor<?x4xf32>, tensor<?x4xi64>)
      } domain(%arg4: !fuser.iter, %arg5: !fuser.iter<ordered>) {
        %outer, %inner = fuser.split %arg5 by 4 : !fuser.iter<ordered>
        %outer_2, %inner_3 = fuser.split %outer by 4 : !fuser.iter<ordered>
        %outer_4, %inner_5 = fuser.split %outer_2 by 16 : !fuser.iter<ordered>
        %outer_6, %inner_7 = fuser.split %arg4 by 8
        fuser.loops %outer_6: grid_x, %inner_7: block_y, %outer_4: ordered serial, %inner_5: ordered block_x, %inner_3: ordered unroll, %inner: ordered vectorize
      }
      %T7 = fuser.stage "T7" {
        %6 = fuser.gather %arg2, %T6#1 axis 1 : (tensor<?x?xf32>, tensor<?x4xi64>) -> tensor<?x4xf32>
      } domain(%arg4: !fuser.iter, %arg5: !fuser.iter) {
        %outer, %inner = fuser.split %arg5 by 16
        %outer_2, %inner_3 = fuser.split %arg4 by 8
        fuser.loops %outer_2: grid_x, %inner_3: block_y, %outer: serial, %inner: block_x
      }
      %T8 = fuser.stage "T8" {
        %6 = fuser.scan  add %arg2 axis 1 : tensor<?x?xf32> -> tensor<?x?xf32>
      } domain(%arg4: !fuser.iter, %arg5: !fuser.iter<ordered>) {
        %outer, %inner = fuser.split %arg5 by 4 : !fuser.iter<ordered>
        %outer_2, %inner_3 = fuser.split %outer by 16 : !fuser.iter<ordered>
        %outer_4, %inner_5 = fuser.split %arg4 by 8
        fuser.loops %outer_4: grid_x, %inner_5: block_y, %outer_2: ordered serial, %inner_3: ordered block_x, %inner: ordered unroll
      }
      fuser.yield %T1, %T5, %T7, %T8 : tensor<?xf32>, tensor<?xf32>, tensor<?x4xf32>, tensor<?x?xf32>
    }
    %5 = fuser.kernel "copy"(%arg2 = %4#0 : tensor<?xf32>) -> tensor<?xf32> attributes {heuristics = "lanes=4 rows=1 threads=128 unroll=1", scheduler = "pointwise", why = "it overwrites an input that earlier kernels still read"} {
      %T9 = fuser.stage "T9" {
        %6 = fuser.copy %arg2 : tensor<?xf32> -> tensor<?xf32>
      } domain(%arg3: !fuser.iter) {
        %outer, %inner = fuser.split %arg3 by 4
        %outer_1, %inner_2 = fuser.split %outer by 128
        fuser.loops %outer_1: grid_x, %inner_2: block_x, %inner: vectorize
      }
      fuser.yield %T9 : tensor<?xf32>
    }
    return %5, %4#1, %4#2, %4#3 : tensor<?xf32>, tensor<?xf32>, tensor<?x4xf32>, tensor<?x?xf32>
  }
}

