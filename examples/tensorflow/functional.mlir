// Islands with a control edge, as a GraphDef is imported. Nothing needs the last one.
func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  %output = tf_executor.graph {
    %a, %a_done = tf_executor.island wraps "tf.Tanh"(%x) : (tensor<4xf32>) -> tensor<4xf32>
    %b, %b_done = tf_executor.island(%a_done) wraps "tf.Sigmoid"(%x) : (tensor<4xf32>) -> tensor<4xf32>
    %c, %c_done = tf_executor.island wraps "tf.Mul"(%a, %b) : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
    %d, %d_done = tf_executor.island wraps "tf.Exp"(%c) : (tensor<4xf32>) -> tensor<4xf32>
    tf_executor.fetch %c : tensor<4xf32>
  }
  func.return %output : tensor<4xf32>
}
