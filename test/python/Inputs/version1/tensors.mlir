module {
  func.func @stored(%arg0: tensor<?x?xf32> {fuser.example = #fuser.example<sizes = [6, 256], strides = [256, 1], alignment = 16>}, %arg1: tensor<?xf32> {fuser.example = #fuser.example<sizes = [6], strides = [1], alignment = 16>}) -> (tensor<?xf32> {fuser.alias = 1 : i64}, tensor<?xf32>, tensor<?x4xf32>, tensor<?x?xf32>) {
    %0 = fuser.dim %arg0, 1 : tensor<?x?xf32>
    %c4 = arith.constant 4 : index
    %average, %m2, %count = fuser.welford %arg0 axes [1] : (tensor<?x?xf32>) -> (tensor<?xf32>, tensor<?xf32>, tensor<?xi64>)
    %1 = arith.addf %arg1, %average : tensor<?xf32>
    %2 = fuser.reduce max %arg0 axes [1] : (tensor<?x?xf32>) -> tensor<?xf32>
    %3 = fuser.broadcast %2 axes [1] : tensor<?xf32> -> tensor<?x1xf32>
    %4 = fuser.expand %3 axes [1] to [%0] : tensor<?x1xf32> -> tensor<?x?xf32>
    %5 = arith.subf %arg0, %4 : tensor<?x?xf32>
    %6 = math.exp %5 : tensor<?x?xf32>
    %7 = fuser.reduce add %6 axes [1] : (tensor<?x?xf32>) -> tensor<?xf32>
    %values, %indices = fuser.topk %arg0, %c4 axis 1 : (tensor<?x?xf32>) -> (tensor<?x4xf32>, tensor<?x4xi64>)
    %8 = fuser.gather %arg0, %indices axis 1 : (tensor<?x?xf32>, tensor<?x4xi64>) -> tensor<?x4xf32>
    %9 = fuser.scan  add %arg0 axis 1 : tensor<?x?xf32> -> tensor<?x?xf32>
    return %1, %7, %8, %9 : tensor<?xf32>, tensor<?xf32>, tensor<?x4xf32>, tensor<?x?xf32>
  }
}

