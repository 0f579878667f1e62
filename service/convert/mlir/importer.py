"""tfl-dialect MLIR and StableHLO as a .tflite model, by litert-converter."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from service.convert.isolation import diagnostic
from service.convert.mlir.legalize import legalize
from service.convert.mlir.modules import context, functions, parse, walk
from service.errors import CannotConvert, InvalidModel
from service.ir.types import Array
from service.runtimes.protocol import Call

DEFAULT_SIGNATURE = "serving_default"
_ENTRY, _EXPORTED, _NAME = "tf.entry_function", "tf_saved_model.exported_names", "tf_saved_model.index_path"


@dataclass
class ModuleFacts:
    is_stablehlo: bool
    functions: dict[str, str] = field(default_factory=dict)
    """The function behind each signature that was made here."""
    devices: dict[str, str] = field(default_factory=dict)
    """By the name of its result, each op's `tac.device`."""


def _entries(module: Any) -> list[Any]:
    """The functions that are public and that no other refers to."""
    from litert_converter.mlir import ir

    attributes = (op.attributes[index].attr for op in walk(module.operation) for index in range(len(op.attributes)))
    called = {each.value for each in attributes if isinstance(each, ir.FlatSymbolRefAttr)}
    public = [f for f in functions(module) if "sym_visibility" not in f.attributes or f.visibility.value == "public"]
    return [f for f in public if f.name.value not in called or f.name.value == "main"]


def _tensor_names(function: Any, side: str, count: int) -> list[str]:
    is_named = _ENTRY in function.attributes and side in function.attributes[_ENTRY]
    names = function.attributes[_ENTRY][side].value.split(",") if is_named else []
    if side == "inputs" and not names:
        names = [_location_name(each.location) for each in function.arguments]
    usable = len(set(names)) == len(names) == count and all(name and "," not in name for name in names)
    return names if usable else [f"{side[:-1]}_{index}" for index in range(count)]


def _location_name(location: Any) -> str:
    found = re.match(r'loc\((?:fused<"[^"]*">\[)?"([^"\\]+)"(?!:)', str(location))
    return found[1] if found else ""


def _sign(module: Any, entries: Sequence[Any]) -> dict[str, str]:
    """A `main` that names its tensors and stands alone is a model without signatures, and stays one."""
    from litert_converter.mlir import ir

    def text(string: str) -> Any:
        return ir.StringAttr.get(string)

    made = {}
    for function in entries:
        name = function.name.value
        if _EXPORTED in function.attributes or (name == "main" and len(entries) == 1 and _ENTRY in function.attributes):
            continue
        key = DEFAULT_SIGNATURE if name == "main" else name
        sides = {"inputs": function.type.inputs, "outputs": function.type.results}
        names = {side: _tensor_names(function, side, len(types)) for side, types in sides.items()}
        function.attributes[_ENTRY] = ir.DictAttr.get({side: text(",".join(names[side])) for side in sides})
        function.attributes[_EXPORTED] = ir.ArrayAttr.get([text(key)])
        for side, attribute in zip(sides, ("arg_attrs", "res_attrs"), strict=True):
            paths = [ir.DictAttr.get({_NAME: ir.ArrayAttr.get([text(each)])}) for each in names[side]]
            function.attributes[attribute] = ir.ArrayAttr.get(paths)
        module.operation.attributes["tf_saved_model.semantics"] = ir.UnitAttr.get()
        made[key] = name
    return made


def _devices(module: Any) -> dict[str, str]:
    """The exporter names a tensor after its location or its output, so each pinned op gets a name of its own."""
    from litert_converter.mlir import ir

    found: dict[str, str] = {}
    for function in (function for function in functions(module) if not function.is_external):
        returned = list(function.entry_block.operations[-1].operands)
        names = _tensor_names(function, "outputs", len(returned)) if _ENTRY in function.attributes else []
        for op in (op for op in walk(function) if len(op.results)):
            holder = next((each for each in (op, function) if "tac.device" in each.attributes), None)
            if holder is not None:
                name = next(
                    (name for name, value in zip(names, returned, strict=False) if value in list(op.results)), ""
                )
                if not name:
                    name = _location_name(op.location) or op.name
                    name = f"{name}_{len(found)}" if name in found else name
                    op.location = ir.Location.name(name)
                found[name] = str(holder.attributes["tac.device"]).strip('"').lower()
    return found


def to_tflite(source: Path, dialect: str, destination: Path) -> ModuleFacts:
    from litert_converter.mlir._mlir_libs import converter_api_ext

    with context() as inside:
        module = parse(source, dialect, inside)
        if not (entries := _entries(module)) or any(function.is_external for function in functions(module)):
            raise InvalidModel("The MLIR needs a public function, and a body for every function.")
        is_stablehlo = not any(op.name.startswith("tfl.") for op in walk(module.operation))
        imported = ModuleFacts(is_stablehlo, _sign(module, entries), _devices(module))
        if is_stablehlo:
            legalize(module, source)
        try:
            destination.write_bytes(converter_api_ext.export_flatbuffer_to_bytes(module.operation))
        except ValueError as error:
            raise CannotConvert(f"The MLIR has no .tflite form: {diagnostic(str(error))}.") from error
    return imported


def interpret(source: Path, dialect: str, behind: dict[str, str], calls: Sequence[Call]) -> list[list[Array]]:
    """Each call's results by StableHLO's reference interpreter, which runs the function that is named `main`."""
    from litert_converter.mlir import ir
    from litert_converter.mlir.dialects import stablehlo

    results = []
    with context() as inside:
        for call in calls:
            module = parse(source, dialect, inside)
            named = {function.name.value: function for function in functions(module)}
            function = named[behind[call.signature] if call.signature else "main"]
            if "main" in named:
                named["main"].attributes["sym_name"] = ir.StringAttr.get("not main")
            function.attributes["sym_name"] = ir.StringAttr.get("main")
            given = dict(zip(call.input_names, call.inputs, strict=False))
            names = _tensor_names(function, "inputs", len(function.arguments))
            arrays = [given[name] for name in names] if given else call.inputs
            operands = [ir.DenseElementsAttr.get(array, signless=array.dtype.kind != "u") for array in arrays]
            outputs = [np.array(each) for each in stablehlo.eval_module(module, operands)]
            by_name = dict(zip(_tensor_names(function, "outputs", len(outputs)), outputs, strict=True))
            results.append([by_name[name] for name in call.output_names] or outputs)
    return results
