// One replicate op stands for the same work on two devices.
func.func @main(%a: tensor<4xf32>, %b: tensor<4xf32>) -> (tensor<4xf32>, tensor<4xf32>) {
  %outputs:2 = tf_executor.graph {
    %island:3 = tf_executor.island {
      %results:2 = tf_device.replicate([%a, %b] as %x: tensor<4xf32>) {n = 2 : i32, devices = {CORE = ["/CPU:0", "/CPU:1"]}} {
        %y = "tf.Tanh"(%x) {device = "CORE"} : (tensor<4xf32>) -> tensor<4xf32>
        tf_device.return %y : tensor<4xf32>
      }
      tf_executor.yield %results#0, %results#1 : tensor<4xf32>, tensor<4xf32>
    }
    tf_executor.fetch %island#0, %island#1 : tensor<4xf32>, tensor<4xf32>
  }
  func.return %outputs#0, %outputs#1 : tensor<4xf32>, tensor<4xf32>
}
