// A dense layer on one replica, whose batch is split over two cores.
module attributes {
  tf.devices = ["/job:worker/replica:0/task:0/device:CPU:0", "/job:worker/replica:0/task:0/device:TPU_SYSTEM:0",
                "/job:worker/replica:0/task:0/device:TPU:0", "/job:worker/replica:0/task:0/device:TPU:1"],
  tf.versions = {producer = 1645 : i32}
} {
  func.func @main(%x: tensor<4x8xf32>, %w: tensor<8x8xf32>) -> tensor<4x8xf32> {
    // The topology is a TopologyProto of one chip with two cores. The assignment has each core's x, y, z and number.
    "tf.TPUReplicateMetadata"() {
      _replication_info = "step", _xla_compile_device_type = "TPU",
      num_replicas = 1, num_cores_per_replica = 2,
      topology = "\0A\04\01\01\01\02\10\01\18\02\22\08\00\00\00\00\00\00\00\01",
      device_assignment = [0, 0, 0, 0, 0, 0, 0, 1],
      step_marker_location = "STEP_MARK_AT_ENTRY", use_spmd_for_xla_partitioning = true
    } : () -> ()
    // The sharding is an OpSharding of 2 by 1 tiles, on the cores 0 and 1.
    %rows = "tf.XlaSharding"(%x) {
      _replication_info = "step", _xla_compile_device_type = "TPU",
      _XlaSharding = "\08\03\1A\02\02\01\22\02\00\01", sharding = "\08\03\1A\02\02\01\22\02\00\01"
    } : (tensor<4x8xf32>) -> tensor<4x8xf32>
    %y = "tf.MatMul"(%rows, %w) {_replication_info = "step", _xla_compile_device_type = "TPU"}
      : (tensor<4x8xf32>, tensor<8x8xf32>) -> tensor<4x8xf32>
    func.return %y : tensor<4x8xf32>
  }
}
