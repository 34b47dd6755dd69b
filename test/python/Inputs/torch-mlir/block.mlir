#map = affine_map<(d0, d1, d2) -> (d0, d1, d2)>
#map1 = affine_map<(d0, d1, d2) -> (d0, d1, 0)>
#map2 = affine_map<(d0, d1, d2) -> (d2)>
#map3 = affine_map<(d0) -> (d0)>
#map4 = affine_map<(d0, d1) -> (0, d1)>
#map5 = affine_map<(d0, d1) -> (d0, 0)>
#map6 = affine_map<(d0, d1) -> (d0, d1)>
#map7 = affine_map<(d0, d1, d2, d3) -> (d0, d1, d2, d3)>
#map8 = affine_map<(d0, d1, d2, d3) -> (d2, d3)>
#map9 = affine_map<(d0, d1, d2, d3) -> ()>
#map10 = affine_map<(d0, d1, d2, d3) -> (d0, d1, d2)>
#map11 = affine_map<(d0, d1, d2, d3) -> (d0, d1, d2, 0)>
module {
  func.func @main(%arg0: tensor<3x5x32xf32>, %arg1: tensor<32xf32>, %arg2: tensor<32xf32>, %arg3: tensor<32x96xf32>, %arg4: tensor<32x32xf32>) -> tensor<3x5x32xf32> {
    %c1_i64 = arith.constant 1 : i64
    %c0_i64 = arith.constant 0 : i64
    %cst = arith.constant 0.000000e+00 : f64
    %cst_0 = arith.constant 0.000000e+00 : f32
    %cst_1 = arith.constant 0xFF800000 : f32
    %cst_2 = arith.constant 1.000000e+00 : f32
    %cst_3 = arith.constant 5.000000e-01 : f32
    %cst_4 = arith.constant dense<0xFF800000> : tensor<f32>
    %cst_5 = arith.constant dense<true> : tensor<5x5xi1>
    %cst_6 = arith.constant 2.8284271247461903 : f64
    %cst_7 = arith.constant 1.000000e-05 : f64
    %cst_8 = arith.constant 3.200000e+01 : f64
    %cst_9 = arith.constant 3.200000e+01 : f32
    %cst_10 = arith.constant 1.41421354 : f32
    %0 = tensor.empty() : tensor<3x5x32xf64>
    %1 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel", "parallel"]} ins(%arg0 : tensor<3x5x32xf32>) outs(%0 : tensor<3x5x32xf64>) {
    ^bb0(%in: f32, %out: f64):
      %60 = arith.extf %in : f32 to f64
      linalg.yield %60 : f64
    } -> tensor<3x5x32xf64>
    %2 = tensor.empty() : tensor<3x5x1xf64>
    %3 = linalg.fill ins(%cst : f64) outs(%2 : tensor<3x5x1xf64>) -> tensor<3x5x1xf64>
    %4 = linalg.generic {indexing_maps = [#map, #map1], iterator_types = ["parallel", "parallel", "reduction"]} ins(%1 : tensor<3x5x32xf64>) outs(%3 : tensor<3x5x1xf64>) {
    ^bb0(%in: f64, %out: f64):
      %60 = arith.addf %in, %out : f64
      linalg.yield %60 : f64
    } -> tensor<3x5x1xf64>
    %5 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel", "parallel"]} ins(%4 : tensor<3x5x1xf64>) outs(%2 : tensor<3x5x1xf64>) {
    ^bb0(%in: f64, %out: f64):
      %60 = arith.divf %in, %cst_8 : f64
      linalg.yield %60 : f64
    } -> tensor<3x5x1xf64>
    %6 = linalg.generic {indexing_maps = [#map, #map1, #map], iterator_types = ["parallel", "parallel", "parallel"]} ins(%1, %5 : tensor<3x5x32xf64>, tensor<3x5x1xf64>) outs(%0 : tensor<3x5x32xf64>) {
    ^bb0(%in: f64, %in_30: f64, %out: f64):
      %60 = arith.subf %in, %in_30 : f64
      linalg.yield %60 : f64
    } -> tensor<3x5x32xf64>
    %7 = linalg.generic {indexing_maps = [#map, #map, #map], iterator_types = ["parallel", "parallel", "parallel"]} ins(%6, %6 : tensor<3x5x32xf64>, tensor<3x5x32xf64>) outs(%0 : tensor<3x5x32xf64>) {
    ^bb0(%in: f64, %in_30: f64, %out: f64):
      %60 = arith.mulf %in, %in_30 : f64
      linalg.yield %60 : f64
    } -> tensor<3x5x32xf64>
    %8 = linalg.generic {indexing_maps = [#map, #map1], iterator_types = ["parallel", "parallel", "reduction"]} ins(%7 : tensor<3x5x32xf64>) outs(%3 : tensor<3x5x1xf64>) {
    ^bb0(%in: f64, %out: f64):
      %60 = arith.addf %in, %out : f64
      linalg.yield %60 : f64
    } -> tensor<3x5x1xf64>
    %9 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel", "parallel"]} ins(%8 : tensor<3x5x1xf64>) outs(%2 : tensor<3x5x1xf64>) {
    ^bb0(%in: f64, %out: f64):
      %60 = arith.divf %in, %cst_8 : f64
      linalg.yield %60 : f64
    } -> tensor<3x5x1xf64>
    %10 = tensor.empty() : tensor<3x5x1xf32>
    %11 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel", "parallel"]} ins(%9 : tensor<3x5x1xf64>) outs(%10 : tensor<3x5x1xf32>) {
    ^bb0(%in: f64, %out: f32):
      %60 = arith.truncf %in : f64 to f32
      linalg.yield %60 : f32
    } -> tensor<3x5x1xf32>
    %12 = linalg.fill ins(%cst_0 : f32) outs(%10 : tensor<3x5x1xf32>) -> tensor<3x5x1xf32>
    %13 = linalg.generic {indexing_maps = [#map, #map1], iterator_types = ["parallel", "parallel", "reduction"]} ins(%arg0 : tensor<3x5x32xf32>) outs(%12 : tensor<3x5x1xf32>) {
    ^bb0(%in: f32, %out: f32):
      %60 = arith.addf %in, %out : f32
      linalg.yield %60 : f32
    } -> tensor<3x5x1xf32>
    %14 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel", "parallel"]} ins(%13 : tensor<3x5x1xf32>) outs(%10 : tensor<3x5x1xf32>) {
    ^bb0(%in: f32, %out: f32):
      %60 = arith.divf %in, %cst_9 : f32
      linalg.yield %60 : f32
    } -> tensor<3x5x1xf32>
    %15 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel", "parallel"]} ins(%11 : tensor<3x5x1xf32>) outs(%10 : tensor<3x5x1xf32>) {
    ^bb0(%in: f32, %out: f32):
      %60 = arith.truncf %cst_7 : f64 to f32
      %61 = arith.addf %in, %60 : f32
      linalg.yield %61 : f32
    } -> tensor<3x5x1xf32>
    %16 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel", "parallel"]} ins(%15 : tensor<3x5x1xf32>) outs(%10 : tensor<3x5x1xf32>) {
    ^bb0(%in: f32, %out: f32):
      %60 = math.rsqrt %in : f32
      linalg.yield %60 : f32
    } -> tensor<3x5x1xf32>
    %17 = tensor.empty() : tensor<3x5x32xf32>
    %18 = linalg.generic {indexing_maps = [#map, #map1, #map], iterator_types = ["parallel", "parallel", "parallel"]} ins(%arg0, %14 : tensor<3x5x32xf32>, tensor<3x5x1xf32>) outs(%17 : tensor<3x5x32xf32>) {
    ^bb0(%in: f32, %in_30: f32, %out: f32):
      %60 = arith.subf %in, %in_30 : f32
      linalg.yield %60 : f32
    } -> tensor<3x5x32xf32>
    %19 = linalg.generic {indexing_maps = [#map, #map1, #map], iterator_types = ["parallel", "parallel", "parallel"]} ins(%18, %16 : tensor<3x5x32xf32>, tensor<3x5x1xf32>) outs(%17 : tensor<3x5x32xf32>) {
    ^bb0(%in: f32, %in_30: f32, %out: f32):
      %60 = arith.mulf %in, %in_30 : f32
      linalg.yield %60 : f32
    } -> tensor<3x5x32xf32>
    %20 = linalg.generic {indexing_maps = [#map, #map2, #map], iterator_types = ["parallel", "parallel", "parallel"]} ins(%19, %arg1 : tensor<3x5x32xf32>, tensor<32xf32>) outs(%17 : tensor<3x5x32xf32>) {
    ^bb0(%in: f32, %in_30: f32, %out: f32):
      %60 = arith.mulf %in, %in_30 : f32
      linalg.yield %60 : f32
    } -> tensor<3x5x32xf32>
    %21 = linalg.generic {indexing_maps = [#map, #map2, #map], iterator_types = ["parallel", "parallel", "parallel"]} ins(%20, %arg2 : tensor<3x5x32xf32>, tensor<32xf32>) outs(%17 : tensor<3x5x32xf32>) {
    ^bb0(%in: f32, %in_30: f32, %out: f32):
      %60 = arith.addf %in, %in_30 : f32
      linalg.yield %60 : f32
    } -> tensor<3x5x32xf32>
    %collapsed = tensor.collapse_shape %21 [[0, 1], [2]] : tensor<3x5x32xf32> into tensor<15x32xf32>
    %22 = tensor.empty() : tensor<15x96xf32>
    %23 = linalg.fill ins(%cst_0 : f32) outs(%22 : tensor<15x96xf32>) -> tensor<15x96xf32>
    %24 = linalg.matmul ins(%collapsed, %arg3 : tensor<15x32xf32>, tensor<32x96xf32>) outs(%23 : tensor<15x96xf32>) -> tensor<15x96xf32>
    %expanded = tensor.expand_shape %24 [[0, 1], [2]] output_shape [3, 5, 96] : tensor<15x96xf32> into tensor<3x5x96xf32>
    %extracted_slice = tensor.extract_slice %expanded[0, 0, 0] [3, 5, 32] [1, 1, 1] : tensor<3x5x96xf32> to tensor<3x5x32xf32>
    %extracted_slice_11 = tensor.extract_slice %expanded[0, 0, 32] [3, 5, 32] [1, 1, 1] : tensor<3x5x96xf32> to tensor<3x5x32xf32>
    %extracted_slice_12 = tensor.extract_slice %expanded[0, 0, 64] [3, 5, 32] [1, 1, 1] : tensor<3x5x96xf32> to tensor<3x5x32xf32>
    %expanded_13 = tensor.expand_shape %extracted_slice [[0], [1], [2, 3]] output_shape [3, 5, 4, 8] : tensor<3x5x32xf32> into tensor<3x5x4x8xf32>
    %25 = tensor.empty() : tensor<3x4x5x8xf32>
    %transposed = linalg.transpose ins(%expanded_13 : tensor<3x5x4x8xf32>) outs(%25 : tensor<3x4x5x8xf32>) permutation = [0, 2, 1, 3] 
    %expanded_14 = tensor.expand_shape %extracted_slice_11 [[0], [1], [2, 3]] output_shape [3, 5, 4, 8] : tensor<3x5x32xf32> into tensor<3x5x4x8xf32>
    %expanded_15 = tensor.expand_shape %extracted_slice_12 [[0], [1], [2, 3]] output_shape [3, 5, 4, 8] : tensor<3x5x32xf32> into tensor<3x5x4x8xf32>
    %transposed_16 = linalg.transpose ins(%expanded_15 : tensor<3x5x4x8xf32>) outs(%25 : tensor<3x4x5x8xf32>) permutation = [0, 2, 1, 3] 
    %26 = tensor.empty() : tensor<5xi64>
    %27 = linalg.generic {indexing_maps = [#map3], iterator_types = ["parallel"]} outs(%26 : tensor<5xi64>) {
    ^bb0(%out: i64):
      %60 = linalg.index 0 : index
      %61 = arith.index_cast %60 : index to i64
      linalg.yield %61 : i64
    } -> tensor<5xi64>
    %expanded_17 = tensor.expand_shape %27 [[0, 1]] output_shape [1, 5] : tensor<5xi64> into tensor<1x5xi64>
    %expanded_18 = tensor.expand_shape %27 [[0, 1]] output_shape [5, 1] : tensor<5xi64> into tensor<5x1xi64>
    %28 = tensor.empty() : tensor<5x5xi64>
    %29 = linalg.generic {indexing_maps = [#map4, #map5, #map6], iterator_types = ["parallel", "parallel"]} ins(%expanded_17, %expanded_18 : tensor<1x5xi64>, tensor<5x1xi64>) outs(%28 : tensor<5x5xi64>) {
    ^bb0(%in: i64, %in_30: i64, %out: i64):
      %60 = arith.subi %in, %in_30 : i64
      linalg.yield %60 : i64
    } -> tensor<5x5xi64>
    %30 = tensor.empty() : tensor<5x5xi1>
    %31 = linalg.generic {indexing_maps = [#map6, #map6], iterator_types = ["parallel", "parallel"]} ins(%29 : tensor<5x5xi64>) outs(%30 : tensor<5x5xi1>) {
    ^bb0(%in: i64, %out: i1):
      %60 = arith.cmpi sge, %in, %c1_i64 : i64
      linalg.yield %60 : i1
    } -> tensor<5x5xi1>
    %32 = linalg.generic {indexing_maps = [#map6, #map6, #map6], iterator_types = ["parallel", "parallel"]} ins(%31, %cst_5 : tensor<5x5xi1>, tensor<5x5xi1>) outs(%30 : tensor<5x5xi1>) {
    ^bb0(%in: i1, %in_30: i1, %out: i1):
      %60 = arith.andi %in, %in_30 : i1
      linalg.yield %60 : i1
    } -> tensor<5x5xi1>
    %33 = tensor.empty() : tensor<3x4x8x5xf32>
    %transposed_19 = linalg.transpose ins(%expanded_14 : tensor<3x5x4x8xf32>) outs(%33 : tensor<3x4x8x5xf32>) permutation = [0, 2, 3, 1] 
    %collapsed_20 = tensor.collapse_shape %transposed [[0, 1], [2], [3]] : tensor<3x4x5x8xf32> into tensor<12x5x8xf32>
    %collapsed_21 = tensor.collapse_shape %transposed_19 [[0, 1], [2], [3]] : tensor<3x4x8x5xf32> into tensor<12x8x5xf32>
    %34 = tensor.empty() : tensor<12x5x5xf32>
    %35 = linalg.fill ins(%cst_0 : f32) outs(%34 : tensor<12x5x5xf32>) -> tensor<12x5x5xf32>
    %36 = linalg.batch_matmul ins(%collapsed_20, %collapsed_21 : tensor<12x5x8xf32>, tensor<12x8x5xf32>) outs(%35 : tensor<12x5x5xf32>) -> tensor<12x5x5xf32>
    %expanded_22 = tensor.expand_shape %36 [[0, 1], [2], [3]] output_shape [3, 4, 5, 5] : tensor<12x5x5xf32> into tensor<3x4x5x5xf32>
    %37 = tensor.empty() : tensor<3x4x5x5xf32>
    %38 = linalg.generic {indexing_maps = [#map7, #map7], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%expanded_22 : tensor<3x4x5x5xf32>) outs(%37 : tensor<3x4x5x5xf32>) {
    ^bb0(%in: f32, %out: f32):
      %60 = arith.truncf %cst_6 : f64 to f32
      %61 = arith.divf %in, %60 : f32
      linalg.yield %61 : f32
    } -> tensor<3x4x5x5xf32>
    %39 = linalg.generic {indexing_maps = [#map8, #map9, #map7, #map7], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%32, %cst_4, %38 : tensor<5x5xi1>, tensor<f32>, tensor<3x4x5x5xf32>) outs(%37 : tensor<3x4x5x5xf32>) {
    ^bb0(%in: i1, %in_30: f32, %in_31: f32, %out: f32):
      %60 = arith.select %in, %in_30, %in_31 : f32
      linalg.yield %60 : f32
    } -> tensor<3x4x5x5xf32>
    %40 = tensor.empty() : tensor<3x4x5xi64>
    %41 = linalg.fill ins(%c0_i64 : i64) outs(%40 : tensor<3x4x5xi64>) -> tensor<3x4x5xi64>
    %42 = tensor.empty() : tensor<3x4x5xf32>
    %43 = linalg.fill ins(%cst_1 : f32) outs(%42 : tensor<3x4x5xf32>) -> tensor<3x4x5xf32>
    %44:2 = linalg.generic {indexing_maps = [#map7, #map10, #map10], iterator_types = ["parallel", "parallel", "parallel", "reduction"]} ins(%39 : tensor<3x4x5x5xf32>) outs(%43, %41 : tensor<3x4x5xf32>, tensor<3x4x5xi64>) {
    ^bb0(%in: f32, %out: f32, %out_30: i64):
      %60 = linalg.index 3 : index
      %61 = arith.index_cast %60 : index to i64
      %62 = arith.maximumf %in, %out : f32
      %63 = arith.cmpf ogt, %in, %out : f32
      %64 = arith.select %63, %61, %out_30 : i64
      linalg.yield %62, %64 : f32, i64
    } -> (tensor<3x4x5xf32>, tensor<3x4x5xi64>)
    %expanded_23 = tensor.expand_shape %44#0 [[0], [1], [2, 3]] output_shape [3, 4, 5, 1] : tensor<3x4x5xf32> into tensor<3x4x5x1xf32>
    %45 = linalg.generic {indexing_maps = [#map7, #map11, #map7], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%39, %expanded_23 : tensor<3x4x5x5xf32>, tensor<3x4x5x1xf32>) outs(%37 : tensor<3x4x5x5xf32>) {
    ^bb0(%in: f32, %in_30: f32, %out: f32):
      %60 = arith.subf %in, %in_30 : f32
      linalg.yield %60 : f32
    } -> tensor<3x4x5x5xf32>
    %46 = linalg.generic {indexing_maps = [#map7, #map7], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%45 : tensor<3x4x5x5xf32>) outs(%37 : tensor<3x4x5x5xf32>) {
    ^bb0(%in: f32, %out: f32):
      %60 = math.exp %in : f32
      linalg.yield %60 : f32
    } -> tensor<3x4x5x5xf32>
    %47 = tensor.empty() : tensor<3x4x5x1xf32>
    %48 = linalg.fill ins(%cst_0 : f32) outs(%47 : tensor<3x4x5x1xf32>) -> tensor<3x4x5x1xf32>
    %49 = linalg.generic {indexing_maps = [#map7, #map11], iterator_types = ["parallel", "parallel", "parallel", "reduction"]} ins(%46 : tensor<3x4x5x5xf32>) outs(%48 : tensor<3x4x5x1xf32>) {
    ^bb0(%in: f32, %out: f32):
      %60 = arith.addf %in, %out : f32
      linalg.yield %60 : f32
    } -> tensor<3x4x5x1xf32>
    %50 = linalg.generic {indexing_maps = [#map7, #map11, #map7], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%46, %49 : tensor<3x4x5x5xf32>, tensor<3x4x5x1xf32>) outs(%37 : tensor<3x4x5x5xf32>) {
    ^bb0(%in: f32, %in_30: f32, %out: f32):
      %60 = arith.divf %in, %in_30 : f32
      linalg.yield %60 : f32
    } -> tensor<3x4x5x5xf32>
    %collapsed_24 = tensor.collapse_shape %50 [[0, 1], [2], [3]] : tensor<3x4x5x5xf32> into tensor<12x5x5xf32>
    %collapsed_25 = tensor.collapse_shape %transposed_16 [[0, 1], [2], [3]] : tensor<3x4x5x8xf32> into tensor<12x5x8xf32>
    %51 = tensor.empty() : tensor<12x5x8xf32>
    %52 = linalg.fill ins(%cst_0 : f32) outs(%51 : tensor<12x5x8xf32>) -> tensor<12x5x8xf32>
    %53 = linalg.batch_matmul ins(%collapsed_24, %collapsed_25 : tensor<12x5x5xf32>, tensor<12x5x8xf32>) outs(%52 : tensor<12x5x8xf32>) -> tensor<12x5x8xf32>
    %expanded_26 = tensor.expand_shape %53 [[0, 1], [2], [3]] output_shape [3, 4, 5, 8] : tensor<12x5x8xf32> into tensor<3x4x5x8xf32>
    %54 = tensor.empty() : tensor<3x5x4x8xf32>
    %transposed_27 = linalg.transpose ins(%expanded_26 : tensor<3x4x5x8xf32>) outs(%54 : tensor<3x5x4x8xf32>) permutation = [0, 2, 1, 3] 
    %collapsed_28 = tensor.collapse_shape %transposed_27 [[0, 1], [2, 3]] : tensor<3x5x4x8xf32> into tensor<15x32xf32>
    %55 = tensor.empty() : tensor<15x32xf32>
    %56 = linalg.fill ins(%cst_0 : f32) outs(%55 : tensor<15x32xf32>) -> tensor<15x32xf32>
    %57 = linalg.matmul ins(%collapsed_28, %arg4 : tensor<15x32xf32>, tensor<32x32xf32>) outs(%56 : tensor<15x32xf32>) -> tensor<15x32xf32>
    %expanded_29 = tensor.expand_shape %57 [[0, 1], [2]] output_shape [3, 5, 32] : tensor<15x32xf32> into tensor<3x5x32xf32>
    %58 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel", "parallel"]} ins(%expanded_29 : tensor<3x5x32xf32>) outs(%17 : tensor<3x5x32xf32>) {
    ^bb0(%in: f32, %out: f32):
      %60 = arith.divf %in, %cst_10 : f32
      %61 = math.erf %60 : f32
      %62 = arith.addf %61, %cst_2 : f32
      %63 = arith.mulf %62, %cst_3 : f32
      %64 = arith.mulf %in, %63 : f32
      linalg.yield %64 : f32
    } -> tensor<3x5x32xf32>
    %59 = linalg.generic {indexing_maps = [#map, #map, #map], iterator_types = ["parallel", "parallel", "parallel"]} ins(%arg0, %58 : tensor<3x5x32xf32>, tensor<3x5x32xf32>) outs(%17 : tensor<3x5x32xf32>) {
    ^bb0(%in: f32, %in_30: f32, %out: f32):
      %60 = arith.addf %in, %in_30 : f32
      linalg.yield %60 : f32
    } -> tensor<3x5x32xf32>
    return %59 : tensor<3x5x32xf32>
  }
}
