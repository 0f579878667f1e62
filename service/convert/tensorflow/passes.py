"""The passes of TensorFlow's that a caller may run, and running them."""

import difflib
import re
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any, NamedTuple

from service.convert.isolation import diagnostic
from service.convert.recognize import BYTE_ORDER_MARK
from service.convert.tensorflow import importer, pass_server, safety, tpu
from service.errors import CannotConvert, InvalidModel, InvalidOption


class TfPass(NamedTuple):
    name: str
    sentence: str
    on_functions: bool = False
    options: str = ""
    for_tpu: bool = False
    """Only the TensorFlow of the extra `tpu` has it."""

    @property
    def spelling(self) -> str:
        return f"func.func({self.name}{self.options})" if self.on_functions else f"{self.name}{self.options}"


_CANONICALIZE = TfPass("canonicalize", "Constants are folded, and ops take their simplest form.")
_TPU_REWRITE = TfPass("tf-tpu-rewrite", "A TPU cluster becomes ops that compile it and execute it.", for_tpu=True)
_FUNCTIONAL = [
    TfPass("tf-executor-graph-pruning", "Islands that no result needs are removed.", True),
    TfPass("tf-executor-island-coarsening", "Islands merge, and their control edges become their order.", True),
    TfPass("tf-executor-to-functional-conversion", "A graph of islands becomes a plain function.", True),
]
PIPELINES = {
    "standard": [
        TfPass(
            "tf-standard-pipeline",
            "Calls are inlined, shapes inferred and ops simplified.",
            False,
            "{enable-inliner=true}",
        )
    ],
    "functional": [*_FUNCTIONAL, _CANONICALIZE],
    "hoist": [
        TfPass("tf-replicate-invariant-op-hoisting", "What is the same in every replica is computed once.", True)
    ],
    "replicas": [TfPass("tf-replicate-to-island", "Each replica becomes an island of its own.", True)],
    "tensors": [
        TfPass("tf-shape-inference", "Shapes are inferred."),
        TfPass("tf-tensor-list-ops-decomposition", "A tensor list becomes a tensor and a size."),
        TfPass("tf-stack-ops-decomposition", "A stack becomes a buffer and a size."),
        TfPass("tf-tensor-array-ops-decomposition", "A tensor array becomes a buffer."),
        TfPass("tf-device-decompose-resource-ops", "An op on a variable becomes a read, arithmetic and a write.", True),
        TfPass("tf-promote-resources-to-args", "Variables become arguments and results of `main`."),
    ],
    "layout": [
        TfPass("tf-layout-optimization", "Ops work in NHWC, and transposes cancel.", True, "{force-data-format=NHWC}"),
        _CANONICALIZE,
    ],
    "clusters": [TfPass("tf-device-cluster-formation", "Ops of one device form a cluster that is launched there.")],
    "partitions": [
        TfPass("tf-tpu-reorder-replicate-partitioned-inputs", "A TPU input is replicated core by core.", True),
        TfPass("tf-tpu-resource-partition", "A variable that is split over cores is read and written in parts.", True),
    ],
    "tpu": [
        TfPass("tf-tpu-cluster-formation", "The ops of one TPU computation form a cluster.", for_tpu=True),
        TfPass("tf-device-cluster-outlining", "A cluster becomes a function."),
        TfPass("tf-tpu-sharding-identification", "Each argument and result is given its cores.", for_tpu=True),
        _TPU_REWRITE,
    ],
}
_ON_THEIR_OWN = [
    TfPass("cse", "Repeated ops are merged."),
    TfPass("inline", "Calls are inlined."),
    TfPass("symbol-dce", "Private functions that nothing calls are removed."),
    TfPass("tf-functional-control-flow-to-regions", "Loops and branches hold their bodies."),
    TfPass("tf-region-control-flow-to-functional", "Loops and branches call their bodies."),
    TfPass("tf-hoist-loop-invariant", "What is the same in every turn stands before its loop.", True),
    TfPass("tf-functional-to-executor-conversion", "A plain function becomes a graph of one island.", True),
    TfPass("tf-parallel-execute-to-islands", "Each region of a parallel_execute becomes an island.", True),
    TfPass("tf-launch-to-device-attribute", "The ops of a launch name its device themselves.", True),
    TfPass("tf-replica-id-to-device-ordinal", "A replica's number becomes its TPU's.", True),
    TfPass("tf-resource-op-lifting", "Reads and writes of variables stand outside clusters."),
    TfPass("tf-device-constant-sinking", "Constants move into the clusters that read them.", True),
    TfPass("tf-tpu-cleanup-cluster-attributes", "Ops in a TPU cluster lose the marks that formed it."),
    TfPass("tf-tpu-dynamic-layout-pass", "A TPU's inputs are copied in the layout that it was compiled for."),
    TfPass("tf-tpu-space-to-depth-pass", "A TPU cluster's first convolution gets more channels and a smaller image."),
]
PASSES = {each.name: each for passes in (*PIPELINES.values(), _ON_THEIR_OWN) for each in passes}
_OP = re.compile(r'^ *(?:%[^=]*= )?"?([a-z_]+\.[\w.]+)(?:(?:\([^)]*\))? wraps "([\w.]+))?', re.MULTILINE)
_STRUCTURE = re.compile(r"func\.func|.*\.(return|yield|fetch)|tf\.Yield")


def named(names: Sequence[str]) -> list[TfPass]:
    for name in (name for name in names if name not in PIPELINES and name not in PASSES):
        hint = "".join(f"Did you mean {each!r}? " for each in difflib.get_close_matches(name, [*PIPELINES, *PASSES], 1))
        raise InvalidOption(
            f"There is no pipeline or allowed pass {name!r}. {hint}The pipelines are: {', '.join(PIPELINES)}. "
            f"The passes are: {', '.join(PASSES)}."
        )
    return [each for name in names for each in PIPELINES.get(name) or [PASSES[name]]]


def extra_for(names: Sequence[str]) -> str:
    """The extra whose TensorFlow runs these pipelines and passes."""
    known = named([name for name in names if name in PIPELINES or name in PASSES])
    return "tpu" if any(each.for_tpu for each in known) else "tensorflow"


def op_counts(text: str) -> Counter[str]:
    """Of MLIR as TensorFlow prints it, which is an op to a line."""
    return Counter(name for names in _OP.findall(text) for name in names if name and not _STRUCTURE.fullmatch(name))


def run(
    source: Path, graph_ends: tuple[Sequence[str], Sequence[str]] | None, passes: Sequence[TfPass], folder: Path
) -> list[Path]:
    """The module as it came, and after each pass. TensorFlow verifies it each time."""
    is_for_tpu = any(each.for_tpu for each in passes)
    with tpu.pass_runner() if is_for_tpu else nullcontext(pass_server.run_pass) as run_pass:
        text = _parsed(source, run_pass) if graph_ends is None else _imported(source, *graph_ends)
        safety.check_mlir(re.findall(r'"(tf\.[^"]+)"\(', text))
        if _TPU_REWRITE in passes:
            tpu.require_placement(text)
        paths = [folder / f"{index}.mlir" for index in range(len(passes) + 1)]
        paths[0].write_text(text, "utf-8")
        for each, path in zip(passes, paths[1:], strict=True):
            succeeded, text = run_pass(text, each.spelling)
            if not succeeded:
                # Its places count in the text between two passes, which the caller does not have.
                cause = re.sub(r"line \d+, column \d+: ", "", diagnostic(text))
                raise CannotConvert(f"The pass {each.name} fails: {cause}.")
            path.write_text(text, "utf-8")
    return paths


def _unreadable(message: str) -> InvalidModel:
    return InvalidModel(f"TensorFlow cannot read the graph: {diagnostic(message)}.")


def _parsed(source: Path, run_pass: Callable[[str, str], tuple[bool, str]]) -> str:
    succeeded, text = run_pass(source.read_bytes().removeprefix(BYTE_ORDER_MARK).decode(errors="replace"), "")
    if not succeeded:
        raise _unreadable(text)
    return text


def _imported(source: Path, inputs: Sequence[str], outputs: Sequence[str]) -> str:
    import tensorflow as tf

    try:
        return _as_mlir(*importer.read_graph(source, inputs, outputs))
    except tf.errors.OpError as error:
        raise _unreadable(error.message) from error


def _as_mlir(graph: Any, inputs: Sequence[str], outputs: Sequence[str]) -> str:
    from tensorflow.core.framework import types_pb2
    from tensorflow.python import pywrap_mlir

    nodes = {node.name: node for node in graph.node}
    types = [types_pb2.DataType.Name(nodes[name].attr["dtype"].type) for name in inputs]

    def sizes(node: Any) -> str:
        shape = node.attr["shape"].shape if "shape" in node.attr else None
        return "*" if shape is None or shape.unknown_rank else ",".join(str(each.size) for each in shape.dim)

    shapes = [sizes(nodes[name]).replace("-1", "?") for name in inputs]
    return str(pywrap_mlir.import_graphdef(graph, "", False, list(inputs), types, shapes, list(outputs)))
