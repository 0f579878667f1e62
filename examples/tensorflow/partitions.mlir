// Each replica's input is split over two cores. The splits should stand outside the replication.
func.func @main(%a0: tensor<4xf32>, %a1: tensor<4xf32>, %b0: tensor<4xf32>, %b1: tensor<4xf32>) -> tensor<4xf32> {
  %a = "tf.TPUPartitionedInputV2"(%a0, %a1) {partition_dims = []} : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  %b = "tf.TPUPartitionedInputV2"(%b0, %b1) {partition_dims = []} : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  %x = "tf.TPUReplicatedInput"(%a, %b) : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  func.return %x : tensor<4xf32>
}
