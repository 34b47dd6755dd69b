func.func @model(%x: tensor<?x?xf32>) -> tensor<?x?xf32> {
  %y = tiny.layer_norm %x, 1.0e-5 : tensor<?x?xf32>
  return %y : tensor<?x?xf32>
}
