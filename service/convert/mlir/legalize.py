"""StableHLO into the tfl dialect, by litert-converter's passes."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from service.convert.isolation import diagnostic
from service.convert.mlir.modules import functions, walk
from service.convert.recognize import MLIR_BYTECODE
from service.errors import CannotConvert

_BEFORE_LEGALIZING = "builtin.module(inline,func.func(uniform-quantized-stablehlo-to-tfl))"
_STABLEHLO_KERNELS = ("composite", "gather", "scatter", "reduce_window", "pad", "rng_bit_generator")
_MOST_NAMED = 10


def _line_of(op: Any, text: bytes) -> str:
    """Locations that a framework wrote point into its own source, so then the op's name is looked up."""
    own = re.search(r'"-":(\d+):', str(op.location))
    at = text.find(op.name.encode())
    line = int(own[1]) if own else text.count(b"\n", 0, at) + 1 if at >= 0 else 0
    return f" (line {line})" if line and not text.startswith(MLIR_BYTECODE) else ""


def _sort_dimensions(product: Any) -> None:
    """The converter pairs a dot_general's dimensions in ascending order, whatever order the op lists them in."""
    from litert_converter.mlir import ir
    from litert_converter.mlir.dialects import stablehlo

    numbers = stablehlo.DotDimensionNumbers(product.attributes["dot_dimension_numbers"])
    dimensions: dict[str, list[int]] = {}
    for index, side in enumerate(("lhs", "rhs")):
        batch, summed = (list(getattr(numbers, f"{side}_{role}_dimensions")) for role in ("batching", "contracting"))
        if batch != sorted(batch) or summed != sorted(summed):
            operand = product.operands[index]
            rank = operand.type.rank
            order = [*batch, *(axis for axis in range(rank) if axis not in batch + summed), *summed]
            with ir.InsertionPoint(product), product.location:
                product.operands[index] = stablehlo.transpose(operand, order)
            batch, summed = list(range(len(batch))), list(range(rank - len(summed), rank))
        dimensions |= {f"{side}_batching_dimensions": batch, f"{side}_contracting_dimensions": summed}
    product.attributes["dot_dimension_numbers"] = stablehlo.DotDimensionNumbers.get(**dimensions)


def legalize(module: Any, source: Path) -> None:
    from litert_converter.mlir import ir, passmanager
    from litert_converter.mlir._mlir_libs import converter_api_ext

    config = converter_api_ext.ConvertToTFLConfig()
    for op in [op for op in walk(module.operation) if op.name == "stablehlo.dot_general"]:
        _sort_dimensions(op)
    try:
        passmanager.PassManager.parse(_BEFORE_LEGALIZING).run(module.operation)
        converter_api_ext.run_convert_to_tfl_passes(module, passmanager.PassManager(), config)
    except (ir.MLIRError, ValueError) as error:
        raise CannotConvert(f"The graph cannot be legalized: {diagnostic(str(error))}.") from error
    text = source.read_bytes()
    left = [f"{op.name}{_line_of(op, text)}" for function in functions(module) for op in _unlegalized(function)]
    if left:
        raise CannotConvert(f"LiteRT has no form of {', '.join(list(dict.fromkeys(left))[:_MOST_NAMED])}.")


def _unlegalized(parent: Any) -> Iterator[Any]:
    for op in (op.operation for region in parent.regions for block in region.blocks for op in block.operations):
        dialect, _, name = op.name.partition(".")
        if dialect in ("tfl", "func", "arith"):
            yield from _unlegalized(op)
        elif name.removesuffix("_v1") not in (*_STABLEHLO_KERNELS, "constant"):
            yield op
