"""Parsing MLIR and going through it, with litert-converter's bindings."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from service.convert.isolation import diagnostic
from service.convert.recognize import BYTE_ORDER_MARK, MLIR_BYTECODE
from service.errors import InvalidModel
from service.formats import tflite
from service.ir.graph import Graph, Model


@contextmanager
def context() -> Iterator[Any]:
    from litert_converter.mlir import ir
    from litert_converter.mlir._mlir_libs import converter_api_ext

    with ir.Context() as made, ir.Location.unknown():
        converter_api_ext.prepare_mlir_context(made)
        yield made


def walk(parent: Any) -> Iterator[Any]:
    for op in (op.operation for region in parent.regions for block in region.blocks for op in block.operations):
        yield op
        yield from walk(op)


def parse(source: Path, dialect: str, inside: Any) -> Any:
    from litert_converter.mlir import ir
    from litert_converter.mlir._mlir_libs import model_utils_ext
    from litert_converter.mlir.dialects import stablehlo

    data = source.read_bytes().removeprefix(BYTE_ORDER_MARK)
    if dialect == "mhlo":
        # The wheel has no MHLO. StableHLO was forked from it, and spells most ops alike.
        data = re.sub(rb"\bmhlo(?=[.<])", b"stablehlo", data)
    if b"!tf_type." in data:
        # Variables and strings need TensorFlow's types, which the wheel loads only while it reads a .tflite.
        model_utils_ext.flatbuffer_to_mlir(tflite.write_bytes(Model([Graph("main")])), inside)
    try:
        if data.startswith(MLIR_BYTECODE) and b"StableHLO_v" in data[:32]:
            return stablehlo.deserialize_portable_artifact(inside, data)
        return ir.Module.parse(data)
    except (ir.MLIRError, ValueError) as error:
        raise InvalidModel(f"The MLIR cannot be read: {diagnostic(str(error))}.") from error


def functions(module: Any) -> list[Any]:
    return [op for op in module.body.operations if op.operation.name == "func.func"]
