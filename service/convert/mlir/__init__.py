"""MLIR in the tfl, StableHLO and MHLO dialects, by litert-converter."""
