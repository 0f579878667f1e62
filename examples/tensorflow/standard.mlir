// A call to inline, constants to fold, and a repeated op.
func.func @main(%x: tensor<4xf32>) -> tensor<*xf32> {
  %two = "tf.Const"() {value = dense<2.0> : tensor<f32>} : () -> tensor<f32>
  %four = "tf.Mul"(%two, %two) : (tensor<f32>, tensor<f32>) -> tensor<f32>
  %a = func.call @squash(%x) : (tensor<4xf32>) -> tensor<4xf32>
  %b = "tf.Tanh"(%x) : (tensor<4xf32>) -> tensor<4xf32>
  %sum = "tf.AddV2"(%a, %b) : (tensor<4xf32>, tensor<4xf32>) -> tensor<*xf32>
  %y = "tf.Mul"(%sum, %four) : (tensor<*xf32>, tensor<f32>) -> tensor<*xf32>
  func.return %y : tensor<*xf32>
}

func.func private @squash(%x: tensor<4xf32>) -> tensor<4xf32> {
  %y = "tf.Tanh"(%x) : (tensor<4xf32>) -> tensor<4xf32>
  func.return %y : tensor<4xf32>
}
