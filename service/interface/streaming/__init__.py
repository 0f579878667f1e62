"""Making a causal model take a few positions at a time, with what it must remember as inputs and outputs."""
