"""What rules know about a graph: bounds, affine forms, chains of movement, windows, layouts and loops."""
