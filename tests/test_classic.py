"""The static rules for the classic GPU delegate, held against the real one."""

import os

import numpy as np
import pytest

from api_schemas import InspectOptions, OptimizeOptions
from service.formats.tflite import read_bytes
from service.inspection import inspect
from service.optimize import optimize
from service.verify.metrics.measure import computes_quantized
from tests.conftest import ROOT, need
from tests.peers.classic import openings
from tests.random_graphs import random_model


@pytest.fixture(autouse=True)
def _delegate():
    need(os.environ.get("CLASSIC_PYTHON"), "MediaPipe 0.10.14 in $CLASSIC_PYTHON")


def optimized(source, folder, **options):
    result = optimize(
        source, path := folder / f"{source.stem}.out", OptimizeOptions(target="gpu", verify=False, **options)
    )
    return path, result.accelerator.classic


def positive(g, *shape):
    return g.greater(g.input(*shape), 0.0)


def test_the_examples_open_whole(tmp_path):
    sources = [ROOT / "examples/decoder.tflite", ROOT / "examples/segmenter.tflite"]
    paths, reports = zip(*(optimized(source, tmp_path) for source in sources), strict=True)
    assert [each.verdict for each in (*reports, *openings(paths))] == ["whole"] * 4


@pytest.mark.parametrize(
    ("graph", "verdict"),
    [
        (lambda g: g.concatenation(g.tanh(g.input(1, 3, 4)), g.weights(1, 2, 4), axis=1), "fails"),
        (lambda g: g.mul(g.tanh(g.input(1, 6, 1)), g.tanh(g.input(1, 6, 4))), "fails"),
        (lambda g: g.mul(g.tanh(g.input(1, 6, 1)), g.tanh(g.input(1, 1, 4))), "partial"),
        (lambda g: g.select_v2(positive(g, 1, 3, 4), g.weights(1, 3, 4), g.input(1, 3, 4)), "fails"),
        (lambda g: g.select_v2(positive(g, 1, 3, 4), g.input(1, 3, 4), g.weights(1, 3, 4)), "whole"),
        (lambda g: g.select_v2(positive(g, 3, 4), g.input(3, 4), g.weights(3, 4)), "partial"),
        (lambda g: g.select_v2(positive(g, 6), g.input(6), g.weights(6)), "fails"),
        (lambda g: g.select_v2(np.tri(4, dtype=bool), g.input(1, 2, 4, 4), -1e4), "fails"),
        (lambda g: g.select_v2(np.tri(4, dtype=bool), g.input(4, 4), g.input(4, 4)), "fails"),
        (lambda g: g.batch_matmul(g.input(2, 3, 4), g.weights(2, 4, 5)), "fails"),
        (lambda g: g.batch_matmul(g.weights(3, 4), g.input(1, 2, 4, 5)), "fails"),
        (lambda g: g.batch_matmul(x := g.input(1, 2, 4, 4), x), "fails"),
    ],
)
def test_what_it_objects_to_is_foretold_and_mended(g, saved, tmp_path, graph, verdict):
    given = saved(g.file(graph(g)))
    path, report = optimized(given, tmp_path)
    foretold = [inspect(given, InspectOptions(target="gpu")).accelerator.classic.verdict, report.verdict]
    assert foretold == [each.verdict for each in openings([given, path])] == [verdict, "whole"]


def test_no_random_graph_is_called_whole_wrongly(saved, tmp_path):
    """MediaPipe's calculator, which holds the delegate, opens only float models."""
    models = {seed: data for seed in range(80) if not computes_quantized(read_bytes(data := random_model(seed)))}
    results = [optimized(saved(data, f"{seed}.tflite"), tmp_path, static=True) for seed, data in models.items()]
    called_whole = [path for path, report in results if report.verdict == "whole"]
    assert len(called_whole) > 10
    assert {p.stem: o for p, o in zip(called_whole, openings(called_whole), strict=True) if o.verdict != "whole"} == {}
