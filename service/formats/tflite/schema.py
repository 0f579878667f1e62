"""What LiteRT's generated schema knows: how many fields each table has, and every options table."""

import re
import struct
from functools import cache
from types import SimpleNamespace
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as generated

from service.formats.tflite.flat import Source, Table
from service.ir.kinds import Kind
from service.ir.types import Options

OptionsTable = tuple[int, int]
"""Which of the operator's two unions holds the options, and which member."""

_UNIONS = [
    {code: name for name, code in vars(union).items() if name.endswith("Options")}
    for union in (generated.BuiltinOptions, generated.BuiltinOptions2)
]
_BY_NAME = {name.lower(): (union, code) for union, members in enumerate(_UNIONS) for code, name in members.items()}
_IRREGULAR = {
    "DepthwiseConv2D": [Kind.DEPTHWISE_CONV_2D],
    "Pool2D": [Kind.AVERAGE_POOL_2D, Kind.MAX_POOL_2D, Kind.L2_POOL_2D],
    "SequenceRNN": [Kind.UNIDIRECTIONAL_SEQUENCE_RNN],
    "L2Norm": [Kind.L2_NORMALIZATION],
    "Conv3D": [Kind.CONV_3D_TRANSPOSE],
    "MaximumMinimum": [Kind.MAXIMUM, Kind.MINIMUM],
    "Reducer": [
        Kind.MEAN,
        Kind.SUM,
        Kind.REDUCE_MAX,
        Kind.REDUCE_MIN,
        Kind.REDUCE_PROD,
        Kind.REDUCE_ANY,
        Kind.REDUCE_ALL,
    ],
}
_IRREGULAR_NAME = {kind: name for name, kinds in _IRREGULAR.items() for kind in kinds}

CALLEE_FIELDS = {
    "CallOptions": ("subgraph",),
    "CallOnceOptions": ("init_subgraph_index",),
    "IfOptions": ("then_subgraph_index", "else_subgraph_index"),
    "WhileOptions": ("cond_subgraph_index", "body_subgraph_index"),
    "StableHLOCompositeOptions": ("decomposition_subgraph_index",),
    "StablehloCaseOptions": ("branch_subgraph_indices",),
    "StablehloCustomCallOptions": ("called_computations",),
    "StablehloReduceOptions": ("body_subgraph_index",),
    "StablehloReduceWindowOptions": ("body_subgraph_index",),
    "StablehloScatterOptions": ("update_computation_subgraph_index",),
    "StablehloSortOptions": ("comparator_subgraph_index",),
    "StablehloWhileOptions": ("cond_subgraph_index", "body_subgraph_index"),
}
LISTS_OF_CALLEES = {"branch_subgraph_indices", "called_computations"}


@cache
def _field_count(name: str) -> int:
    counts: list[int] = []
    getattr(generated, f"{name}Start")(SimpleNamespace(StartObject=counts.append))
    return counts[0]


def table(source: Source, at: int, name: str) -> Table:
    return Table(source, at, name, _field_count(name))


def tables(parent: Table, slot: int, name: str) -> list[Table]:
    return [table(parent.source, at, name) for at in parent.targets(slot)]


def options_name(which: OptionsTable) -> str | None:
    return _UNIONS[which[0]].get(which[1])


@cache
def options_table_of(kind: Kind) -> OptionsTable | None:
    return _BY_NAME.get(_IRREGULAR_NAME.get(kind, kind.name).replace("_", "").lower() + "options")


@cache
def _attributes(name: str) -> dict[str, str]:
    """The generated class's attribute for each of the schema's field names."""
    fields = vars(getattr(generated, f"{name}T")())
    return {re.sub("(?=[A-Z])", "_", attribute).lower(): attribute for attribute in fields}


def _unpacked(found: Table, name: str) -> Any:
    return getattr(generated, f"{name}T").InitFromBuf(found.source.data, found.at)


def _packed(record: Any) -> bytes:
    builder = flatbuffers.Builder(64)
    builder.Finish(record.Pack(builder))
    return bytes(builder.Output())


def carried(found: Table, name: str) -> bytes:
    """A table that graphopt only hands on, as a flatbuffer of its own."""
    return _packed(_unpacked(found, name))


class OptionsReader:
    """Most ops of a model have the same few options, so each distinct table is decoded once."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._seen: dict[object, Options] = {}

    def read(self, at: int, name: str) -> Options:
        found = table(self._source, at, name)
        data = self._source.data
        vtable = at - struct.unpack_from("<i", data, at)[0]
        key = name, found.slots, bytes(data[at + 4 : at + struct.unpack_from("<H", data, vtable + 2)[0]])
        if key in self._seen:
            return self._seen[key]
        record = _unpacked(found, name)
        options = Options({field: _plain(getattr(record, attribute)) for field, attribute in _attributes(name).items()})
        pointed = [len(setting) for setting in options.values() if isinstance(setting, tuple | bytes)]
        self._source.spend(sum(pointed))
        if not pointed:
            self._seen[key] = options
        return options


def _plain(setting: Any) -> Any:
    return tuple(setting.tolist()) if isinstance(setting, np.ndarray) else setting


def packed_options(name: str, options: dict[str, Any]) -> bytes:
    record = getattr(generated, f"{name}T")()
    for field, setting in options.items():
        setattr(record, _attributes(name)[field], setting)
    return _packed(record)
