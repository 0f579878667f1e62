"""Who runs the work, and where its results are kept."""
