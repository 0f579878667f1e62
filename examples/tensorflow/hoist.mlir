// Every replica has the same shape, so the shape and what follows from it alone can be computed once.
func.func @main(%a: tensor<?x8xf32>, %b: tensor<?x8xf32>, %shared: tensor<?xf32>) -> (tensor<?x8xf32>, tensor<?x8xf32>) {
  %results:2 = tf_device.replicate([%a, %b] as %x: tensor<?x8xf32>, %shared as %packed: tensor<?xf32>) {n = 2 : i32} {
    %shape = "tf.Shape"(%x) : (tensor<?x8xf32>) -> tensor<2xi32>
    %length = "tf.Shape"(%packed) : (tensor<?xf32>) -> tensor<1xi32>
    %count = "tf.Cast"(%length) : (tensor<1xi32>) -> tensor<1xf32>
    %one = "tf.Const"() {value = dense<1.0> : tensor<f32>} : () -> tensor<f32>
    %ones = "tf.Fill"(%shape, %one) : (tensor<2xi32>, tensor<f32>) -> tensor<?x8xf32>
    %sum = "tf.AddV2"(%x, %ones) : (tensor<?x8xf32>, tensor<?x8xf32>) -> tensor<?x8xf32>
    %mean = "tf.RealDiv"(%sum, %count) : (tensor<?x8xf32>, tensor<1xf32>) -> tensor<?x8xf32>
    tf_device.return %mean : tensor<?x8xf32>
  }
  func.return %results#0, %results#1 : tensor<?x8xf32>, tensor<?x8xf32>
}
