// A tensor list, a stack and a variable, all of known sizes.
func.func @main(%x: tensor<4xf32>, %total: tensor<!tf_type.resource<tensor<4xf32>>>) -> tensor<4xf32> {
  %shape = "tf.Const"() {value = dense<[4]> : tensor<1xi32>} : () -> tensor<1xi32>
  %size = "tf.Const"() {value = dense<3> : tensor<i32>} : () -> tensor<i32>
  %empty = "tf.EmptyTensorList"(%shape, %size) : (tensor<1xi32>, tensor<i32>) -> tensor<!tf_type.variant<tensor<4xf32>>>
  %list = "tf.TensorListPushBack"(%empty, %x) : (tensor<!tf_type.variant<tensor<4xf32>>>, tensor<4xf32>) -> tensor<!tf_type.variant<tensor<4xf32>>>
  %rest, %last = "tf.TensorListPopBack"(%list, %shape) : (tensor<!tf_type.variant<tensor<4xf32>>>, tensor<1xi32>) -> (tensor<!tf_type.variant<tensor<4xf32>>>, tensor<4xf32>)
  %stack = "tf.StackV2"(%size) {elem_type = f32, stack_name = "stack"} : (tensor<i32>) -> tensor<!tf_type.resource>
  %pushed = "tf.StackPushV2"(%stack, %last) {swap_memory = false} : (tensor<!tf_type.resource>, tensor<4xf32>) -> tensor<4xf32>
  %popped = "tf.StackPopV2"(%stack) : (tensor<!tf_type.resource>) -> tensor<4xf32>
  "tf.AssignAddVariableOp"(%total, %popped) : (tensor<!tf_type.resource<tensor<4xf32>>>, tensor<4xf32>) -> ()
  %sum = "tf.ReadVariableOp"(%total) : (tensor<!tf_type.resource<tensor<4xf32>>>) -> tensor<4xf32>
  func.return %sum : tensor<4xf32>
}
