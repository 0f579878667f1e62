"""runtime= holds on the real old releases, also for what op versions do not tell."""

import os

import numpy as np
import pytest

from service.errors import RequirementNotMet
from service.formats import tflite
from service.formats.tflite.extras import ModelExtras
from service.ir.releases import oldest_runtime, parse_release
from tests.conftest import ROOT
from tests.graphs import FLOAT, GraphMaker, int8
from tests.onnx import models as onnx_models
from tests.peers.old_runtime import RELEASES, error_on, errors_on
from tests.rules.test_kernels import per_channel_layer
from tests.single_ops import single_ops


def unread_part(g):
    _, middle, last = g.split(g.conv(g.input(1, 4, 4, 3), 6), 3, 3)
    return g.file(g.mul(middle, g.abs(last)))


def weights_behind(g):
    model = g.model(g.dense(g.input(1, 40), 40))
    model.extras = ModelExtras(buffers_behind=True)
    return tflite.write_bytes(model)


TOO_NEW_FOR_2_9 = {
    "integer channels": lambda g: g.file(per_channel_layer(g, int8(0.1))),
    "hybrid channels": lambda g: g.file(per_channel_layer(g, FLOAT)),
    "an unread part of a split": unread_part,
    "weights behind the flatbuffer": weights_behind,
    "a comparison of rank 5": lambda g: g.file(g.less(g.input(2, 3, 2, 4, 2), 0.5)),
    "a product of rank 5": lambda g: g.file(g.batch_matmul(g.input(2, 3, 2, 4, 2), g.input(2, 3, 2, 2, 5))),
    "a transpose of rank 6": lambda g: g.file(g.transpose(g.input(2, 3, 2, 4, 2, 3), [5, 4, 3, 2, 1, 0])),
    "a hybrid product": lambda g: g.file(g.batch_matmul(g.input(2, 48, 40), g.int8_weights(40, 30))),
    "a sum that saturates": lambda g: g.file(g.sum(g.input(16, 8, like=int8(0.1)), [1], like=int8(0.11))),
}


@pytest.mark.parametrize("case", TOO_NEW_FOR_2_9)
def test_what_fails_on_an_old_release_is_rewritten_for_it(case, result_of, saved, tmp_path):
    data = TOO_NEW_FOR_2_9[case](GraphMaker())
    assert error_on("2.9", saved(data)) > 0.1
    for release in RELEASES:
        diff = result_of(data, runtime=release, require=["verified"]).diff
        assert diff.before.oldest_runtime not in ("2.9.0", "1.5.0")
        assert error_on(release, tmp_path / "out.tflite") < 0.05


def test_slices_with_a_gap_do_not_become_a_split(g, result_of, tmp_path):
    x = g.conv(g.input(1, 4, 4, 3), 8)
    a, b, c = (g.slice(x, [0, 0, 0, start], [1, 4, 4, 2]) for start in (2, 4, 6))
    result_of(g.file(g.mul(g.mul(a, g.abs(b)), g.neg(c))))
    assert error_on("2.9", tmp_path / "out.tflite") < 1e-4


@pytest.mark.parametrize("release", RELEASES)
@pytest.mark.parametrize("name", ["decoder", "segmenter"])
def test_the_examples(name, release, result_of, tmp_path):
    result_of((ROOT / f"examples/{name}.tflite").read_bytes(), runtime=release, verify=False)
    assert error_on(release, tmp_path / "out.tflite") < 1e-4


def test_a_feature_without_an_older_form_is_named(g, result_of):
    with pytest.raises(RequirementNotMet, match=r"a scale for each channel needs 2\.11"):
        result_of(g.file(per_channel_layer(g, int8(0.1))), runtime="2.9", disable=["channel_scales_by_convolution"])


def test_an_imported_comparison_of_rank_5(result_of, tmp_path):
    graph = """(float[2,3,2,4,2] x, float[3,1,4,1] limit) => (float[2,3,2,4,2] y) {
        above = Greater(x, limit)
        y = Where(above, x, limit)
    }"""
    assert parse_release(result_of(onnx_models.model(graph)).diff.after.oldest_runtime) <= (2, 9, 0)
    assert error_on("2.9", tmp_path / "out.tflite") < 1e-4


def test_a_sum_in_int16x8(g, result_of, tmp_path):
    x = g.input(1, 4, 4, 3)
    x.name = "x"
    network = g.file(g.conv(g.sum(g.conv(x, 32), [1], keep_dims=True), 32))
    samples = {"x": np.random.default_rng(0).standard_normal((16, 4, 4, 3)).astype(np.float32)}
    diff = result_of(network, samples, quantize="int16x8").diff
    assert parse_release(diff.after.oldest_runtime) <= (2, 9, 0)
    assert error_on("2.9", tmp_path / "out.tflite") < 0.01


def is_meaningful(form, element, rank):
    """LiteRT runs the others too, but nothing defines their results."""
    kind = form.split()[0]
    lacks_a_scale = element in ("int8", "uint8", "int16") and kind in ("ELU", "EXP", "GELU", "TANH", "MEAN")
    lacks_the_axis = not rank and kind.startswith(("SUM", "REDUCE"))
    may_be_negative = element.startswith("float") and form.startswith("CAST to uint")
    return not (lacks_a_scale or lacks_the_axis or may_be_negative)


@pytest.mark.parametrize("release", RELEASES)
def test_no_single_op_fails_on_the_release_that_it_claims(release, saved):
    """`SINGLE_OPS_STEP=1` runs all of the 8,800 models."""
    cases = {}
    for case, data in single_ops(int(os.environ.get("SINGLE_OPS_STEP", "101"))):
        model = tflite.read_bytes(data)
        if is_meaningful(*case) and not model.warnings and oldest_runtime(model.ops()) <= parse_release(release):
            cases[saved(data, f"{len(cases)}.tflite")] = case
    errors = errors_on([release], list(cases))[release]
    assert len(errors) > 20
    assert [cases[path] for path, error in errors.items() if error > 0.05] == []


def test_a_batch_does_not_raise_a_transpose_beyond_the_old_ranks(g, result_of, tmp_path):
    heads = g.transpose(g.reshape(g.exp(g.input(1, 5, 24)), [1, 5, 3, 2, 4]), [2, 0, 3, 1, 4])
    first, second, third = g.unpack(heads, 0)
    result = result_of(g.file(g.mul(g.add(first, second), third)), shape=["3x5x24"])
    assert parse_release(result.diff.after.oldest_runtime) <= (2, 9, 0)
    assert error_on("2.9", tmp_path / "out.tflite") < 1e-4


def operands_in_two_subgraphs(g, constant):
    def body(g, turn, x):
        return g.add(turn, 1), g.dense(g.tanh(g.add(x, constant(g, 16, 32))), 32)

    first = g.tanh(g.add(g.input(16, 32), constant(g, 16, 32)))
    return g.file(g.loop(lambda g, turn, x: [g.less(turn, 2)], body, 0, first)[1])


@pytest.mark.parametrize("release", RELEASES)
def test_one_subgraph_s_constants_are_not_unpacked_over_another_s(g, release, result_of, saved, tmp_path):
    data = operands_in_two_subgraphs(g, GraphMaker.half_weights)
    assert error_on(release, saved(data)) > 0.1
    result = result_of(data)
    assert (result.verification.status, result.diff.changes[-1].rule) == ("verified", "unpack_for_old_xnnpack")
    assert error_on(release, tmp_path / "out.tflite") < 1e-4
    assert "unpack_for_old_xnnpack" not in {change.rule for change in result_of(data, runtime="2.19").diff.changes}


def test_quantizing_leaves_such_constants_in_float(g, result_of, tmp_path):
    result = result_of(operands_in_two_subgraphs(g, GraphMaker.weights), quantize="fp16")
    assert sorted(result.recipe.precisions.values()) == ["float", "float", "fp16"]
    assert error_on("2.9", tmp_path / "out.tflite") < 1e-4
