"""A .tflite model as tfl-dialect MLIR, by litert-converter."""

import re
from pathlib import Path

from service.convert.mlir.modules import context, walk

Annotations = dict[tuple[int, int], dict[str, str]]
"""Attributes for each op, by its subgraph's index and its own."""
_ORIGIN = re.compile(r'loc\(fused<"tflite\.subgraph=(\d+)\.op=(\d+):')
_HELPERS = ("tfl.yield", "tfl.no_value", "tfl.pseudo_", "func.", "arith.")


def from_tflite(source: Path, annotations: Annotations, destination: Path) -> None:
    from litert_converter.mlir import ir
    from litert_converter.mlir._mlir_libs import model_utils_ext

    with context() as inside:
        module = model_utils_ext.flatbuffer_to_mlir(source.read_bytes(), inside)
        for op in (op for op in walk(module.operation) if not op.name.startswith(_HELPERS)):
            if origin := _ORIGIN.match(str(op.location)):
                for name, text in annotations.get((int(origin[1]), int(origin[2])), {}).items():
                    op.attributes[name] = ir.StringAttr.get(text)
        # The locations hold the tensors' names.
        with destination.open("wb") as file:
            module.operation.print(file=file, binary=True, enable_debug_info=True, use_local_scope=True)
