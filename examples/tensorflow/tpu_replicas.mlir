// A dense layer on two replicas. Each gets its own batch, and both get the same weights.
module attributes {
  tf.devices = ["/job:worker/replica:0/task:0/device:CPU:0", "/job:worker/replica:0/task:0/device:TPU_SYSTEM:0",
                "/job:worker/replica:0/task:0/device:TPU:0", "/job:worker/replica:0/task:0/device:TPU:1"],
  tf.versions = {producer = 1645 : i32}
} {
  func.func @main(%a: tensor<4x8xf32>, %b: tensor<4x8xf32>, %w: tensor<8x8xf32>) -> (tensor<4x8xf32>, tensor<4x8xf32>) {
    // The topology is a TopologyProto of one chip with two cores. The assignment has each core's x, y, z and number.
    "tf.TPUReplicateMetadata"() {
      _replication_info = "step", _xla_compile_device_type = "TPU",
      num_replicas = 2, num_cores_per_replica = 1,
      topology = "\0A\04\01\01\01\02\10\01\18\02\22\08\00\00\00\00\00\00\00\01",
      device_assignment = [0, 0, 0, 0, 0, 0, 0, 1],
      step_marker_location = "STEP_MARK_AT_ENTRY", use_spmd_for_xla_partitioning = false
    } : () -> ()
    %x = "tf.TPUReplicatedInput"(%a, %b) : (tensor<4x8xf32>, tensor<4x8xf32>) -> tensor<4x8xf32>
    %product = "tf.MatMul"(%x, %w) {_replication_info = "step", _xla_compile_device_type = "TPU"}
      : (tensor<4x8xf32>, tensor<8x8xf32>) -> tensor<4x8xf32>
    %y = "tf.Relu"(%product) {_replication_info = "step", _xla_compile_device_type = "TPU"}
      : (tensor<4x8xf32>) -> tensor<4x8xf32>
    %each:2 = "tf.TPUReplicatedOutput"(%y) : (tensor<4x8xf32>) -> (tensor<4x8xf32>, tensor<4x8xf32>)
    func.return %each#0, %each#1 : tensor<4x8xf32>, tensor<4x8xf32>
  }
}
