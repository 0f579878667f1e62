"""Other forms of an op, for a target that refuses it, miscomputes it or runs it slowly."""
