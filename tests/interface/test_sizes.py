"""The option `shape` on frozen sizes, against the same network exported again."""

import numpy as np
import pytest

from api_schemas import OptimizeOptions
from service.errors import InvalidOption
from service.formats import tflite
from service.interface.sizes import constants
from service.ir.types import Padding
from service.optimize import optimize
from service.sandbox import Failed
from tests.conftest import SHARED_MODELS, slow
from tests.interface import sources
from tests.interface.calls import called, close, normal
from tests.interface.sources import exported
from tests.random_graphs import random_model

PICTURES = [
    *(sources.classifier, sources.mean_as_a_sum, sources.segmenter, sources.detector, sources.normalized_detector),
    *(sources.patches, sources.integer_convolutions),
]


def feed_for(path):
    inputs = tflite.read(path).graphs[0].inputs
    if inputs[0].dtype.is_float or inputs[0].quant:
        return [(normal(*value.shape) * (30 if value.quant else 1)).astype(value.dtype.numpy) for value in inputs]
    ids = np.random.default_rng(0).integers(0, 16, inputs[0].shape, np.int32)
    return [ids, np.ones_like(ids)]


@pytest.fixture
def is_as_exported(saved, tmp_path):
    def check(network, *sizes):
        again = saved(exported(network, *sizes), "again.tflite")
        return close(called(tmp_path / "out.tflite", *(feed := feed_for(again))), called(again, *feed), 1e-3)

    return check


@pytest.mark.parametrize("network", PICTURES)
@pytest.mark.parametrize("sizes", [(1, 24, 8), (3, 16, 12)], ids=["size", "batch"])
def test_a_picture_model_is_as_if_exported_at_the_new_size(network, sizes, result_of, is_as_exported):
    result = result_of(exported(network, 1, 16, 12), shape=[f"{'x'.join(map(str, sizes))}x3"])
    assert is_as_exported(network, *sizes)
    is_compared = network is not sources.normalized_detector or sizes[0] > 1
    assert result.verification.status == ("verified" if is_compared else "unchecked")
    assert "slower" not in {each.code for each in result.findings}


@pytest.mark.parametrize("network", [each for each in PICTURES if each is not sources.normalized_detector])
def test_free_sizes_work_at_any(network, result_of, is_as_exported):
    result_of(exported(network, 1, 16, 12), shape=["?x?x?x3"], require=["verified"])
    assert all(is_as_exported(network, *sizes) for sizes in [(1, 16, 12), (2, 8, 20)])


@pytest.mark.parametrize(("old", "new"), [((1, 12), (1, 5)), ((1, 12), (2, 1)), ((4, 12), (2, 7)), ((2, 12), (5, 12))])
def test_tables_and_masks_follow_a_text_and_so_does_the_other_input(old, new, result_of, is_as_exported):
    result = result_of(exported(sources.decoder, *old), shape=[f"input_ids:{new[0]}x{new[1]}"], require=["verified"])
    assert is_as_exported(sources.decoder, *new)
    assert "padded" in result.verification.checked[0]
    assert any("'attention_mask'" in each for each in result.interface_changes)


def test_a_free_length_fails_beyond_its_table(result_of, is_as_exported, tmp_path):
    result = result_of(exported(sources.decoder, 1, 12), shape=["input_ids:?x?"], require=["verified"])
    assert is_as_exported(sources.decoder, 3, 7)
    assert "at most 12" in result.interface_changes[-1]
    assert isinstance(called(tmp_path / "out.tflite", *[np.ones((1, 13), np.int32)] * 2), Failed)


def test_a_batch_needs_no_axis_in_the_file(result_of, is_as_exported):
    result_of(exported(sources.time_major, 1, 3), shape=["4x3x4"], require=["verified"])
    assert is_as_exported(sources.time_major, 4, 3)


def batch_of_a_random_graph(seed, folder):
    """The status of the check, which holds each row against the original. None for a graph that takes no batch."""
    (path := folder / "model.tflite").write_bytes(random_model(seed))
    for value in (each for each in tflite.read(path).graphs[0].inputs if each.shape[:1] == (1,) and each.is_static):
        options = OptimizeOptions(
            shape=[f"{value.name}:{'x'.join(map(str, (2, *value.shape[1:])))}"], passes=["dead_code"]
        )
        try:
            return optimize(path, folder / "out.tflite", options).verification.status
        except InvalidOption as error:
            assert "cannot take a batch" in str(error), seed
    return None


@slow
def test_each_row_of_a_random_graph_s_batch_is_what_the_original_gives(tmp_path):
    assert [batch_of_a_random_graph(seed, tmp_path) for seed in range(120)].count("verified") >= 10


def _flattening(g):
    return g.dense(g.reshape(g.conv(g.input(1, 8, 8, 3), 2), [1, 128]), 4)


def _windows(g):
    return g.softmax(g.reshape(g.input(1, 8, 8, 3), [1, 2, 4, 8, 3]))


def _last_of_equal_pools(g):
    x = g.input(1, 8, 8, 3)
    for _ in range(3):
        x = g.max_pool_2d(x, filter_height=2, filter_width=2, stride_h=2, stride_w=2, padding=Padding.VALID)
    return x


def _peak(g):
    return g.floor_div(g.arg_max(g.reshape(g.input(1, 8, 8, 3), [1, 64, 3]), 1, like=sources.INT, output_type=2), 8)


UNDETERMINED = {
    "has weights for exactly 128 places": _flattening,
    "may crop or may interpolate": lambda g: g.add(g.input(1, 8, 8, 3), g.weights(1, 8, 8, 1)),
    "either part may be the one that grows": _windows,
    "may stand for any share": lambda g: g.slice(g.input(1, 8, 8, 3), [0, 0, 0, 0], [1, 4, 8, 3]),
    "may be a sum, or a mean": lambda g: g.dense(g.sum(g.input(1, 8, 8, 3), [1, 2]), 2),
    "may pool the whole picture": _last_of_equal_pools,
    "by a stored width": _peak,
    "cannot work out": lambda g: g.custom("Mystery", g.input(1, 8, 8, 3)),
}


@pytest.mark.parametrize("cause", UNDETERMINED)
def test_what_the_file_does_not_determine_is_refused(cause, g, result_of):
    with pytest.raises(InvalidOption, match=f"{cause}.*Only the file's own size works, shape=t0:1x8x8x3"):
        result_of(g.file(UNDETERMINED[cause](g)), shape=["1x16x16x3"])


def test_a_refusal_names_the_constant_and_the_largest_size(result_of):
    with pytest.raises(InvalidOption, match=r"only 12 places, 't\d+' \(float32\[1,12,8\]\).*shape=input_ids:1x12\."):
        result_of(exported(sources.decoder, 1, 12), shape=["input_ids:1x20"])
    with pytest.raises(InvalidOption, match=r"shape=t0:1x20x12x3\."):
        result_of(exported(sources.segmenter, 1, 16, 12), shape=["1x21x12x3"])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"shape": ["input_ids:1x8", "attention_mask:1x12"]}, "keeps its own"),
        ({"shape": ["input_ids:2x12", "attention_mask:3x12"]}, "different sizes"),
        ({"shape": ["input_ids:12"]}, "each of its 2 axes"),
        ({"shape": ["input_ids:1x?"], "target": "gpu"}, "needs numbers"),
        ({"shape": ["input_ids:1x4,1x8"]}, "only a GPU"),
    ],
)
def test_shapes_that_do_not_go_together_are_refused(options, cause, result_of):
    with pytest.raises(InvalidOption, match=cause):
        result_of(exported(sources.decoder, 1, 12), **options)


@pytest.mark.parametrize(
    ("network", "old", "shape"),
    [(sources.decoder, (1, 12), "input_ids:1x6"), (sources.detector, (1, 16, 12), "1x8x8x3")],
)
def test_a_constant_that_is_made_wrongly_is_caught(network, old, shape, result_of, monkeypatch):
    remade = constants.Remaker.remade

    def spoilt(self, op, constant, layout):
        made = remade(self, op, constant, layout)
        return self.edit.op(constants.Kind.MUL, made, self.edit.number(1.1)) if made.dtype.is_float else made

    monkeypatch.setattr(constants.Remaker, "remade", spoilt)
    with pytest.raises(InvalidOption, match="shape changes this model's results"):
        result_of(exported(network, *old), shape=[shape])


def test_several_sizes_are_signatures_that_share_their_weights(result_of, tmp_path, saved):
    def network(g, length):
        return [
            g.dense(
                g.add(g.input(1, length, 256), g.random.standard_normal((1, 32, 1))[:, :length]),
                256,
                keep_num_dims=True,
            )
        ]

    result = result_of(exported(network, 16), shape=["1x4x256", "1x8x256,1x16x256"], target="gpu")
    made = tflite.read(tmp_path / "out.tflite")
    assert [each.key for each in made.signatures] == [f"serving_default_1x{length}x256" for length in (4, 8, 16)]
    assert result.model.bytes < 1.05 * result.input.bytes
    for turn, length in enumerate((4, 8, 16)):
        again, x = saved(exported(network, length), "again.tflite"), normal(1, length, 256)
        assert close(called(tmp_path / "out.tflite", x, signature=turn), called(again, x), 1e-3)


def test_padded_samples_give_a_hint_and_then_calibrate_the_shorter_model(result_of):
    ids = np.random.default_rng(0).integers(1, 16, (8, 32)) * (np.arange(32) < 6)
    model, samples = exported(sources.decoder, 1, 32), {"input_ids": ids, "attention_mask": ids > 0}
    [hint] = [each for each in result_of(model, samples).hints if each.option.startswith("shape")]
    assert (hint.option, "more than 6 of the 32" in hint.sentence) == ("shape=input_ids:1x8", True)
    assert result_of(model, samples, shape=["input_ids:2x8"], quantize="dynamic").quantization.test_samples
    assert not [
        each for each in result_of(model, {"input_ids": ids | np.arange(32) % 2}).hints if "shape" in each.option
    ]


@pytest.mark.parametrize("case", sorted((SHARED_MODELS / "resized").glob("*.npz")), ids=lambda path: path.stem)
def test_exported_models_give_what_pytorch_does(case, shared, result_of, tmp_path):
    feed = dict(np.load(case))
    expected, shapes = feed.pop("expected"), [f"{name}:{'x'.join(map(str, each.shape))}" for name, each in feed.items()]
    result_of(shared(case.name.split(".")[0]).read_bytes(), shape=shapes, verify=False)
    names = [name for name, _ in tflite.read(tmp_path / "out.tflite").signatures[0].inputs]
    assert close(called(tmp_path / "out.tflite", *map(feed.get, names)), [expected], 1e-3)
