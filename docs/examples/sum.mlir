func.func @sum(%x: tensor<?x?xf32> {fuser.name = "T0"}) -> tensor<?xf32> {
  %y = fuser.reduce add %x axes [1] : (tensor<?x?xf32>) -> tensor<?xf32> loc("T1")
  return %y : tensor<?xf32>
}
