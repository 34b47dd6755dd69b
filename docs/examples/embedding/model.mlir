!rows = tensor<?x4xf32>

func.func @model(%x: !rows) -> tensor<?x2xf32> {
  %w = arith.constant dense<[[0.5, 0.0], [0.0, 1.0], [2.0, -1.0], [0.25, 0.5]]> : tensor<4x2xf32>
  %normal = tiny.layer_norm %x, 1.0e-5 : !rows
  %product = tiny.matmul %normal, %w : (!rows, tensor<4x2xf32>) -> tensor<?x2xf32>
  %y = math.tanh %product : tensor<?x2xf32>
  return %y : tensor<?x2xf32>
}
