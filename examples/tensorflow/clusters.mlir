// Two ops are assigned to a TPU, and one is not.
func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  %a = "tf.Tanh"(%x) {device = "/device:TPU:0"} : (tensor<4xf32>) -> tensor<4xf32>
  %b = "tf.Mul"(%a, %x) {device = "/device:TPU:0"} : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  %c = "tf.Exp"(%b) : (tensor<4xf32>) -> tensor<4xf32>
  func.return %c : tensor<4xf32>
}
