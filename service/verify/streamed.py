"""Calling a streamed file as the model that it was made from, by the names of its inputs and outputs."""

from dataclasses import replace

import numpy as np

from service.interface.forms import in_form
from service.interface.names import output_names
from service.interface.streaming import names
from service.interface.streaming.driver import Driver
from service.ir import dims
from service.ir.graph import Model, Value
from service.ir.types import Array
from service.runtimes.protocol import Call
from service.verify.checks.interface import by_ids
from service.verify.subjects import Function


def in_steps(whole: Model, streamed: Model, function: Function) -> Function:
    """The streamed model's inputs and outputs may be integers where the other's are floats."""
    step, start = next(iter(names.steps_of(streamed).values())), names.start_of(streamed)
    run = by_ids(lambda call: function(_with_templates(call, streamed)), streamed)
    drivers: dict[str | None, Driver] = {}

    def answer(call: Call) -> list[Array]:
        signature = call.signature_in(whole)
        graph = signature.graph if signature else whole.graphs[0]
        kept = [
            each
            for each in streamed.signatures
            for old in whole.signatures
            if (old.graph, old.key) == (graph, each.key)
        ]
        entry = kept[0] if kept else step
        inputs = dict(entry.inputs + (start.inputs if start and not kept else []))
        given = {}
        for value, array in zip(call.input_values(whole), call.inputs, strict=True):
            name = whole.input_names(graph, value)[0]
            given[name] = in_form(array, value, Value(inputs[name].dtype, value.shape, inputs[name].quant))
        outputs = [
            (output_names(whole, graph, value)[0], dims.example(value.shape)) for value in call.output_values(whole)
        ]
        driver = drivers.setdefault(call.signature, Driver(streamed, run, dict(outputs)))
        results, types = driver.once(entry, given) if kept else driver(given), dict(entry.outputs)
        return [_real(results[name], types[name]) for name, _ in outputs]

    return answer


def _with_templates(call: Call, model: Model) -> Call:
    templates = [np.empty(dims.example(value.shape), value.dtype.numpy) for value in call.output_values(model)]
    return replace(call, output_templates=templates)


def _real(array: Array, value: Value) -> Array:
    return value.quant.real(array).astype(np.float32) if value.quant else array
