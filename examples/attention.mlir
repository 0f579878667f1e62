// One head of attention in StableHLO, with scores that a causal mask limits.
func.func @attend(%q: tensor<1x6x8xf32>, %k: tensor<1x6x8xf32>, %v: tensor<1x6x8xf32>) -> tensor<1x6x8xf32> {
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %least = stablehlo.constant dense<0xFF800000> : tensor<f32>
  %scale = stablehlo.constant dense<0.35355338> : tensor<1x6x6xf32>
  %masked = stablehlo.constant dense<-1.0e4> : tensor<1x6x6xf32>
  %row = stablehlo.iota dim = 1 : tensor<1x6x6xi32>
  %column = stablehlo.iota dim = 2 : tensor<1x6x6xi32>
  %earlier = stablehlo.compare GE, %row, %column : (tensor<1x6x6xi32>, tensor<1x6x6xi32>) -> tensor<1x6x6xi1>
  %products = stablehlo.dot_general %q, %k, batching_dims = [0] x [0], contracting_dims = [2] x [2] : (tensor<1x6x8xf32>, tensor<1x6x8xf32>) -> tensor<1x6x6xf32>
  %scaled = stablehlo.multiply %products, %scale : tensor<1x6x6xf32>
  %scores = stablehlo.select %earlier, %scaled, %masked : tensor<1x6x6xi1>, tensor<1x6x6xf32>
  %top = stablehlo.reduce(%scores init: %least) applies stablehlo.maximum across dimensions = [2] : (tensor<1x6x6xf32>, tensor<f32>) -> tensor<1x6xf32>
  %tops = stablehlo.broadcast_in_dim %top, dims = [0, 1] : (tensor<1x6xf32>) -> tensor<1x6x6xf32>
  %shifted = stablehlo.subtract %scores, %tops : tensor<1x6x6xf32>
  %powers = stablehlo.exponential %shifted : tensor<1x6x6xf32>
  %total = stablehlo.reduce(%powers init: %zero) applies stablehlo.add across dimensions = [2] : (tensor<1x6x6xf32>, tensor<f32>) -> tensor<1x6xf32>
  %totals = stablehlo.broadcast_in_dim %total, dims = [0, 1] : (tensor<1x6xf32>) -> tensor<1x6x6xf32>
  %weights = stablehlo.divide %powers, %totals : tensor<1x6x6xf32>
  %mixed = stablehlo.dot_general %weights, %v, batching_dims = [0] x [0], contracting_dims = [2] x [1] : (tensor<1x6x6xf32>, tensor<1x6x8xf32>) -> tensor<1x6x8xf32>
  func.return %mixed : tensor<1x6x8xf32>
}
