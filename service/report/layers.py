"""Time by layer and places to cut, in the API's terms and in words."""

from collections import Counter
from collections.abc import Mapping, Sequence

from api_schemas import LayerTime, PlaceToCut
from service.analysis.cuts import places_to_cut
from service.ir.graph import Graph, Op, Value
from service.ir.text import printable
from service.report import timing
from service.report.diff import describe

TIMES = "Time by layer, each run alone"
_MOST_KINDS, _MOST_LAYERS, _LONGEST_NAME = 5, 5, 70


def of_times(seconds: Mapping[Op, float]) -> list[LayerTime]:
    total = sum(seconds.values())
    return [
        LayerTime(
            node=f"op{op.id}",
            kind=op.label,
            name=printable(op.output.name),
            ms=round(own * 1e3, 6),
            share=round(own / total, 5),
        )
        for op, own in sorted(seconds.items(), key=lambda each: (-each[1], each[0].position))
    ]


def time_lines(times: Sequence[LayerTime]) -> list[str]:
    shares = Counter[str]()
    for each in times:
        shares.update({each.kind: each.share})
    kinds = ", ".join(f"{kind} {share:.0%}" for kind, share in shares.most_common(_MOST_KINDS))
    slowest = (
        f"{each.share:.0%}, {timing.milliseconds(each.ms)}: {each.kind} {each.name[-_LONGEST_NAME:]}"
        for each in times[:_MOST_LAYERS]
    )
    return [kinds, *slowest] if times else []


def of_cuts(graph: Graph, input_format: str) -> list[PlaceToCut]:
    """ONNX and a GraphDef are cut by their own names, of which the conversion keeps only those of ONNX."""
    counts = Counter(value.name for value in graph.values())

    def has_its_name(value: Value) -> bool:
        name = value.name
        return counts[name] == 1 and bool(name) and name == printable(name).strip() and "," not in name

    def can_be_named(value: Value) -> bool:
        return has_its_name(value) and ";" not in value.name if input_format == "onnx" else input_format != "graphdef"

    def word(value: Value) -> str:
        is_handy = has_its_name(value) and (len(value.name) <= _LONGEST_NAME or input_format == "onnx")
        return value.name if is_handy else "%" * (str(value.id) in counts) + str(value.id)

    return [
        PlaceToCut(
            tensors=list(map(describe.tensor_info, tensors)),
            option=",".join(map(word, tensors)),
            work_before=round(work, 4),
        )
        for tensors, work in places_to_cut(graph, can_be_named)
    ]


def cut_lines(cuts: Sequence[PlaceToCut]) -> list[str]:
    def line(cut: PlaceToCut) -> str:
        types, name = ", ".join(tensor.type for tensor in cut.tensors), cut.tensors[0].name
        return f"{cut.work_before:4.0%}  outputs={cut.option}  {types}" + f"  {name[-_LONGEST_NAME:]}" * (
            name not in cut.option
        )

    return list(map(line, cuts))
