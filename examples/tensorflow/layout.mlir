// An NCHW convolution between transposes, as a model from another framework often has.
func.func @main(%x: tensor<1x8x8x3xf32>, %filter: tensor<3x3x3x4xf32>) -> tensor<1x8x8x4xf32> {
  %to_nchw = "tf.Const"() {value = dense<[0, 3, 1, 2]> : tensor<4xi32>} : () -> tensor<4xi32>
  %to_nhwc = "tf.Const"() {value = dense<[0, 2, 3, 1]> : tensor<4xi32>} : () -> tensor<4xi32>
  %0 = "tf.Transpose"(%x, %to_nchw) : (tensor<1x8x8x3xf32>, tensor<4xi32>) -> tensor<1x3x8x8xf32>
  %1 = "tf.Conv2D"(%0, %filter) {data_format = "NCHW", padding = "SAME", strides = [1, 1, 1, 1]} : (tensor<1x3x8x8xf32>, tensor<3x3x3x4xf32>) -> tensor<1x4x8x8xf32>
  %2 = "tf.Relu"(%1) : (tensor<1x4x8x8xf32>) -> tensor<1x4x8x8xf32>
  %3 = "tf.Transpose"(%2, %to_nhwc) : (tensor<1x4x8x8xf32>, tensor<4xi32>) -> tensor<1x8x8x4xf32>
  func.return %3 : tensor<1x8x8x4xf32>
}
