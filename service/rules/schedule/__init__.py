"""Rules about the order of ops and the memory of tensors."""
