// RUN: fuser-opt %s --convert-linalg-to-fuser='contractions strict' | FileCheck %s

#list = affine_map<(i) -> (i)>

// CHECK-LABEL: @reversed
// CHECK-NEXT: fuser.slice %arg0 axes [0] offsets [7] sizes [4] steps [-2]
// CHECK-NEXT: return
func.func @reversed(%x: tensor<8xf32>) -> tensor<4xf32> {
  %y = tensor.generate {
  ^bb0(%i: index):
    %from = affine.apply affine_map<(i) -> (7 - 2 * i)>(%i)
    %element = tensor.extract %x[%from] : tensor<8xf32>
    tensor.yield %element : f32
  } : tensor<4xf32>
  return %y : tensor<4xf32>
}

// CHECK-LABEL: @windows
// CHECK-NEXT: fuser.unfold %arg0 axis 0 size 30 step 1
// CHECK: arith.mulf %{{.*}} fastmath<contract>
// CHECK: fuser.reduce add %{{.*}} axes [1]
func.func @windows(%x: tensor<80xf32>, %w: tensor<30xf32>, %start: tensor<51xf32>) -> tensor<51xf32> {
  %y = linalg.conv_1d ins(%x, %w : tensor<80xf32>, tensor<30xf32>) outs(%start : tensor<51xf32>) -> tensor<51xf32>
  return %y : tensor<51xf32>
}

// A quotient and its remainder meet again.
// CHECK-LABEL: @flattened
// CHECK-NEXT: fuser.reshape %arg0 to [12]
// CHECK-NEXT: return
func.func @flattened(%x: tensor<3x4xf32>, %out: tensor<12xf32>) -> tensor<12xf32> {
  %y = linalg.generic {indexing_maps = [affine_map<(i) -> (i floordiv 4, i mod 4)>, #list], iterator_types = ["parallel"]}
      ins(%x : tensor<3x4xf32>) outs(%out : tensor<12xf32>) {
  ^bb0(%a: f32, %unused: f32):
    linalg.yield %a : f32
  } -> tensor<12xf32>
  return %y : tensor<12xf32>
}

// CHECK-LABEL: @branch_on_an_index
// CHECK-NEXT: fuser.cat %arg0, %arg1 axis 0
// CHECK-NEXT: return
func.func @branch_on_an_index(%a: tensor<3xf32>, %b: tensor<4xf32>) -> tensor<7xf32> {
  %c3 = arith.constant 3 : index
  %y = tensor.generate {
  ^bb0(%i: index):
    %isFirst = arith.cmpi ult, %i, %c3 : index
    %element = scf.if %isFirst -> f32 {
      %first = tensor.extract %a[%i] : tensor<3xf32>
      scf.yield %first : f32
    } else {
      %j = arith.subi %i, %c3 : index
      %second = tensor.extract %b[%j] : tensor<4xf32>
      scf.yield %second : f32
    }
    tensor.yield %element : f32
  } : tensor<7xf32>
  return %y : tensor<7xf32>
}

// The host does not wait for an offset that lies in a tensor.
// CHECK-LABEL: @offset_in_a_tensor
// CHECK-NOT: tensor.extract
// CHECK: fuser.gather
func.func @offset_in_a_tensor(%x: tensor<8xf32>, %at: tensor<i64>) -> tensor<2xf32> {
  %integer = tensor.extract %at[] : tensor<i64>
  %offset = arith.index_cast %integer : i64 to index
  %y = tensor.extract_slice %x[%offset] [2] [1] : tensor<8xf32> to tensor<2xf32>
  return %y : tensor<2xf32>
}

// CHECK-LABEL: @into_a_fill
// CHECK: fuser.pad %arg0 axes [0] low [1] high [4]
// CHECK-NEXT: return
func.func @into_a_fill(%x: tensor<3xf32>) -> tensor<8xf32> {
  %ones = arith.constant dense<1.0> : tensor<8xf32>
  %y = tensor.insert_slice %x into %ones[1] [3] [1] : tensor<3xf32> into tensor<8xf32>
  return %y : tensor<8xf32>
}

// CHECK-LABEL: @unsigned
// CHECK-SAME: tensor<4xi8> {fuser.unsigned}) -> (tensor<2xi8> {fuser.unsigned})
func.func @unsigned(%x: tensor<4xui8>) -> tensor<2xui8> {
  %y = tensor.extract_slice %x[1] [2] [1] : tensor<4xui8> to tensor<2xui8>
  return %y : tensor<2xui8>
}
