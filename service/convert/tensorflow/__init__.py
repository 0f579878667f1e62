"""SavedModels, GraphDefs and tf-dialect MLIR, by TensorFlow."""
