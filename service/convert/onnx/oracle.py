"""ONNX Runtime as the reference for a conversion: for its outputs, and for each node on its own."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import pairwise
from pathlib import Path

import numpy as np
import onnx

from service.convert import isolation
from service.convert.job import ImportJob
from service.convert.onnx import importer, loading, noise, unsigned
from service.convert.onnx.walk import title
from service.convert.reference import Cause, FrameworkRun, NotCompared
from service.formats import tflite
from service.formats.tflite import ModelFile
from service.ir.dims import Shape
from service.ir.types import Array
from service.runtimes.litert import PLAIN
from service.runtimes.onnx_runtime import OnnxRuntime
from service.runtimes.protocol import Call
from service.sandbox import Failed
from service.verify import regions
from service.verify.compare import compare
from service.verify.harness import Harness
from service.verify.metrics.differences import Differences
from service.verify.metrics.measure import Band
from service.verify.subjects import Subject

_RUNTIME = OnnxRuntime(optimizes=False)


def reference_file(source: onnx.ModelProto, path: Path) -> Path:
    """`path`, or a copy that ONNX Runtime computes rightly and alike each time. It may edit `source`."""
    if not _made_steady(source):
        return path
    onnx.save_model(source, copy := path.with_name(f"{path.name}.reference.onnx"))
    return copy


def _made_steady(source: onnx.ModelProto) -> bool:
    """Whether that changed it."""
    has_products, is_random = unsigned.has_products(source), loading.Traits.of(source).is_random
    if has_products:
        unsigned.make_unsigned(source)
    if is_random:
        noise.fix_noise(source)
    return _made_exact_near_zero(source.graph) or has_products or is_random


def _made_exact_near_zero(graph: onnx.GraphProto) -> bool:
    """ONNX Runtime's Sigmoid is off by up to 1e-7, which is all of an output that says "nothing here"."""
    outputs, nodes = {each.name for each in graph.output}, []
    for node in graph.node:
        if node.op_type != "Sigmoid" or node.output[0] not in outputs:
            nodes.append(node)
            continue
        names = [node.input[0], *(f"{node.output[0]}/exact_{step}" for step in range(3)), node.output[0]]
        for kind, (x, y) in zip(("Neg", "Softplus", "Neg", "Exp"), pairwise(names), strict=True):
            nodes.append(onnx.helper.make_node(kind, [x], [y]))
    if has_changed := len(nodes) > len(graph.node):
        del graph.node[:]
        graph.node.extend(nodes)
    return has_changed


def _subject(job: ImportJob, path: Path) -> Subject:
    own = Subject.of_file(_RUNTIME, path, job.runner, isolation.seconds_for(job.source))
    # A session outlasts a call that it refuses.
    return replace(own, load=cache(own.load))


def expected(job: ImportJob, path: Path, traits: loading.Traits) -> FrameworkRun | NotCompared:
    """For those of the calls that it runs, with one result. A model may refuse some sizes, or some indices."""
    calls = job.make_calls(job.destination, may_fail=True)
    if isinstance(calls, NotCompared):
        return calls
    found = _subject(job, path).recorded_where_it_runs(calls)
    if isinstance(found, Failed):
        return NotCompared(f"{_RUNTIME.name} runs it on none of the inputs, so send samples: {found.reason}")
    shapes = [value.shape for value in tflite.read(job.destination).graphs[0].outputs]
    outputs = [list(map(_with_dynamic_axes, arrays, shapes)) for arrays in found.outputs]
    return FrameworkRun(_RUNTIME.name, list(found.calls), outputs, traits.rounds)


def _with_dynamic_axes(array: Array, shape: Shape) -> Array:
    """A Squeeze without axes drops a dynamic axis of size 1, and its translation keeps it."""
    for axis, dim in enumerate(shape):
        if array.ndim < len(shape) and not isinstance(dim, int) and axis <= array.ndim:
            array = np.expand_dims(array, axis)
    return array


def cause(job: ImportJob, path: Path, calls: Sequence[Call], band: Band) -> Cause:
    """Why the outputs differ for these calls, from a model on both sides that gives every tensor."""
    theirs, ours = path.with_name(f"{path.name}.every.onnx"), path.with_name(f"{path.name}.every.tflite")
    exposed = job.runner.call(
        "The ONNX importer", lambda: _expose(job, path, theirs, ours), isolation.seconds_for(path)
    )
    if isinstance(exposed, Failed):
        return Cause(f"The node at fault was not found: {exposed.reason.rstrip('.')}.")
    harness = Harness.of(job.runner, ModelFile(tflite.read(ours), ours), path.parent)
    every = _EveryTensor(harness, _subject(job, theirs), [Call(call.inputs) for call in calls])
    alone = every.first_difference(band, is_local=True)
    found = alone or every.first_difference(band, is_local=False)
    if isinstance(found, Failed):
        return Cause(f"The node at fault was not found: {found.reason.rstrip('.')}.")
    if found is None:
        return Cause("No node differs on its own.")
    node, error = exposed.value[found[0]], found[1]
    if alone:
        return Cause(f"The first node that differs is the {node}, by {error:.2g}.")
    return Cause(f"Each node agrees on its own, and the {node} magnifies their rounding.", is_rounding=True)


def _expose(job: ImportJob, path: Path, theirs: Path, ours: Path) -> list[str]:
    """Write both models, and name the node that makes each of their outputs."""
    source = loading.load(path)
    model = importer.to_model(source, path.parent, job.options, every_tensor=True)
    tflite.write(model, ours)
    names = [name for name, _ in model.signatures[0].outputs]
    makers = {name: f"{node.op_type} {title(node)}" for node in source.graph.node for name in node.output}
    _made_steady(source)
    del source.graph.output[:]
    source.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    onnx.save_model(source, theirs)
    return [makers[name] for name in names]


@dataclass(frozen=True)
class _EveryTensor:
    """As calls, it gives the inputs followed by all that ONNX Runtime computes from them, one call at a time."""

    harness: Harness
    theirs: Subject
    calls: Sequence[Call]

    def __iter__(self) -> Iterator[Call]:
        function, outputs = self.theirs.load(), self.harness.original.model.graphs[0].outputs
        for call in self.calls:
            arrays = (array.astype(value.dtype.numpy) for value, array in zip(outputs, function(call), strict=True))
            yield Call([*call.inputs, *arrays])

    def __len__(self) -> int:
        return len(self.calls)

    def first_difference(self, band: Band, is_local: bool) -> tuple[int, float] | Failed | None:
        """The place of the first tensor that differs, and its error. With `is_local` every node gets their operands."""
        graph = self.harness.original.model.graphs[0]
        places = {value.id: at for at, value in enumerate(graph.outputs)}
        cuts = regions.shared_tensors(graph, graph) & places.keys() if is_local else set()
        file = self.harness.write(regions.last_steps(graph, graph.outputs, cuts))
        given = regions.given([value.id for value in graph.inputs + graph.outputs], file.model.graphs[0].inputs)
        theirs = replace(self.theirs, load=lambda: lambda call: list(call.inputs[len(graph.inputs) :]))
        metric = Differences(band, lambda call: graph.outputs)
        evidence = compare(theirs, self.harness.subject(PLAIN, file).adapted(given), self, metric)
        wrong = ((places[each.tensor], each.error) for each in evidence.measures if each.is_wrong)
        return evidence.failure or evidence.obstacle or next(wrong, None)
