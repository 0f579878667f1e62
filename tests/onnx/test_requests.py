"""ONNX as a user sends it."""

import numpy as np
import pytest

from api_schemas import InspectOptions
from service import cli
from service.convert.onnx.ops import TRANSLATIONS
from service.errors import CannotConvert, InvalidModel, InvalidOption, UnsafeGraph
from service.inspection import inspect
from service.ir.graph import Declared
from service.ir.types import DType
from service.runtimes.litert import XNNPACK
from service.runtimes.onnx_runtime import OnnxRuntime
from service.runtimes.runner import Runner
from tests.calls import cache_status, problem
from tests.conftest import slow
from tests.graphs import kinds, run
from tests.onnx.models import assert_agrees, convolutional, model, normal, on_onnx_runtime, with_external_data, zipped

TEXT = model(
    """(int64[N, T] ids, float[N, T] mask) => (float[N, 8] "sentence/mean:0", int64[N] best, float[N, T] mask) {
        words = Gather (table, ids)
        weights = Unsqueeze (mask, last)
        masked = Mul (words, weights)
        "sentence/mean:0" = ReduceMean <keepdims = 0> (masked, tokens)
        best = ArgMax <axis = 1, keepdims = 0> ("sentence/mean:0")
    }""",
    table=normal(20, 8),
    last=[-1],
    tokens=[1],
)


def sentences(batch, length):
    return [np.arange(batch * length).reshape(batch, length) - 3, normal(batch, length)]


@pytest.fixture
def output(tmp_path):
    return (tmp_path / "out.tflite").read_bytes


def test_the_interface_is_that_of_the_onnx_model(result_of, made, output):
    result = result_of(TEXT, require="verified")
    assert (result.conversion.input_format, result.interface_changes) == ("onnx", [])
    assert "agrees with ONNX Runtime" in result.conversion.sentence
    [signature] = made().signatures
    assert [(name, value.dtype) for name, value in signature.inputs] == [("ids", DType.INT64), ("mask", DType.FLOAT32)]
    assert [name for name, _ in signature.outputs] == ["sentence/mean:0", "best", "mask"]
    assert_agrees(TEXT, output(), sentences(1, 1), sentences(3, 5))


def test_sizes_are_pinned_on_request(result_of, made, output):
    result = result_of(TEXT, shape=["ids:2x4", "mask:2x4"])
    assert (len(result.pinned), made().graphs[0].outputs[0].shape) == (2, (2, 8))
    assert_agrees(TEXT, output(), sentences(2, 4))
    with pytest.raises(InvalidOption, match="own size works, shape=image:1x3x8x8"):
        result_of(convolutional(), shape=["1x4x8x8"])


def test_dimensions_of_one_name_take_one_size(result_of, made, output):
    result = result_of(TEXT, shape=["ids:2x4"], require="verified")
    assert [each.type for each in result.pinned] == ["int64[2,4]", "float32[2,4]"]
    assert [name for name, _ in made().metadata] == ["min_runtime_version"]
    assert_agrees(TEXT, output(), sentences(2, 4))
    with pytest.raises(InvalidOption, match="'T' two sizes: 4, and 5 in the input 'mask'"):
        result_of(TEXT, shape=["ids:2x4", "mask:2x5"])


def test_a_size_that_no_given_dimension_names_stays_open(result_of, output):
    data = model("(float[N, T] new, float[N, P] past) => (float[] y) { y = Concat <axis = 1> (past, new) }")
    assert [each.type for each in result_of(data, shape=["new:2x3"]).pinned] == ["float32[2,3]", "float32[2,?]"]
    assert_agrees(data, output(), [normal(2, 3), normal(2, 5)])
    with pytest.raises(InvalidOption, match="Send shape=past:2xP with"):
        result_of(data, shape=["new:2x3"], target="nnapi")


def test_open_dimensions_of_one_name_may_still_differ(result_of, output):
    data = model("(float[N, 4] a, float[N, 4] b) => (float[] y) { s = Shape (b) y = Expand (a, s) }")
    result_of(data)
    assert_agrees(data, output(), [normal(1, 4), normal(3, 4)])


def test_a_word_for_any_unknown_size_ties_nothing(result_of):
    data = model("(float[None, None] x) => (float[] y) { y = Neg (x) }")
    assert [each.type for each in result_of(data, shape=["2x3"]).pinned] == ["float32[2,3]"]


@pytest.mark.parametrize(
    ("inputs", "words"),
    [
        ("float[batch, length] a, float[batch, length] b", "shape=a:1xLENGTH"),
        ("float[frames, 4] a, float[4] b", "shape=a:FRAMESx4"),
        ("float[N] a, float[?] b", "shape=a:N&shape=b:SIZE"),
        ("float[N, 1] a, float[N] b", None),
        ("float[unk__1, 4] a, float[2, batch_size, 4] b", None),
    ],
)
def test_a_target_asks_for_every_size_but_a_batch(result_of, inputs, words):
    data = model(f"({inputs}) => (float[] y) {{ y = Add (a, b) }}")
    if words:
        with pytest.raises(InvalidOption, match=f"Send {words} with"):
            result_of(data, target="nnapi")
    assert result_of(data, target="nnapi", static=bool(words)).pinned


def test_a_converted_model_still_knows_that_its_sizes_are_made_up(result_of, output):
    data = model("(float[N, 1, T] sound) => (float[] y) { y = Conv <strides = [160]> (sound, w) }", w=normal(4, 1, 400))
    result_of(data)
    with pytest.raises(InvalidOption, match="Send shape=sound:1x1xT with"):
        result_of(output(), target="nnapi")


def test_inspecting_asks_for_sizes_without_failing(embedded):
    found = embedded.post("/v1/inspect?target=nnapi", content=TEXT).raise_for_status().json()
    assert "Send shape=ids:1xT with" in found["warnings"][0]


def test_a_model_that_needs_long_inputs_is_checked_on_such(result_of, made):
    data = model("(float[N, 1, T] sound) => (float[] y) { y = Conv <strides = [160]> (sound, w) }", w=normal(4, 1, 400))
    assert result_of(data, require="verified").conversion.compared
    assert made().graphs[0].inputs[0].declared == Declared((1, 1, 1024), (-1, 1, -1), names=("N", "", "T"))
    with pytest.raises(CannotConvert, match="shape=sound:"):
        result_of(data, static=True)


def test_a_random_model_is_compared_on_one_noise_and_still_draws_its_own(result_of, made):
    data = model(
        "(float[4] x, float[1] level) => (float[4] y) { r = RandomNormalLike (x) n = Mul (r, level) y = Add (x, n) }"
    )
    result = result_of(data)
    assert (result.conversion.compared, result.cautions) == (True, [])
    assert "RANDOM_STANDARD_NORMAL" in [op.kind.name for op in made().ops()]


def test_a_model_that_rounding_alone_upsets_is_not_called_right_or_wrong(result_of):
    data = model("(float[4, 512] x) => (float[] y) { sums = MatMul (x, w) y = Sin (sums) }", w=normal(512, 64) * 1e5)
    conversion = result_of(data).conversion
    assert (conversion.compared, "LiteRT's own kernels differ" in conversion.sentence) == (False, True)


def test_outputs_that_never_vary_are_no_evidence(result_of):
    data = model("(float[1, 4] x) => (float[1, 2] y) { y = MatMul (x, w) }", w=np.zeros((4, 2), np.float32))
    assert "the same on every input" in result_of(data).cautions[-1]


def test_a_detector_may_find_nothing(result_of):
    data = model(
        """(float[1, 20, 4] boxes, float[1, 2, 20] scores) => (int64[K, 3] chosen) {
            chosen = NonMaxSuppression (boxes, scores, most, overlap, least)
        }""",
        most=[5],
        overlap=np.float32([0.5]),
        least=np.float32([2]),
    )
    assert result_of(data).conversion.compared


def test_pinning_an_image_to_one_pixel_asks_for_its_sizes(result_of):
    data = model("(float[N, 3, H, W] x) => (float[] y) { y = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (x) }")
    with pytest.raises(InvalidOption, match=r"pinned to \[1,3,1,1\]. Set it with shape=x:"):
        result_of(data, static=True)


def test_a_convolutional_network_has_transposes_only_at_its_ends(result_of, made):
    result_of(convolutional())
    assert kinds(made()) == ["TRANSPOSE", "CONV_2D", "MAX_POOL_2D", "CONV_2D", "TRANSPOSE"]


@pytest.mark.parametrize("quantize", [None, "int8"])
def test_with_io_nhwc_it_has_none(result_of, made, output, quantize):
    images = normal(8, 3, 8, 8)
    result = result_of(convolutional(), {"image": images}, io="nhwc", quantize=quantize)
    assert ("TRANSPOSE" in kinds(made()), len(result.interface_changes)) == (False, 2)
    [[got]], [want] = run(output(), [[np.moveaxis(images, 1, -1).copy()]]), on_onnx_runtime(convolutional(), [images])
    np.testing.assert_allclose(np.moveaxis(got, -1, 1), want, atol=np.abs(want).max() * (0.05 if quantize else 1e-5))


def test_it_gets_wholly_onto_the_gpu(gpu, result_of):
    assert result_of(convolutional(), target="gpu", require="full").accelerator.verdict == "right"


def test_the_routes_and_the_cache_serve_it(client, saved):
    data = convolutional("batch")
    assert [cache_status(client, data, "tune=true") for _ in range(2)] == ["graphopt; fwd=miss", "graphopt; hit"]
    answer = client.post("/v1/optimize", content=data)
    assert_agrees(data, answer.content, [normal(2, 3, 8, 8)])
    assert client.post("/v1/inspect", content=data).raise_for_status().json()["inputs"][0]["name"] == "image"
    assert client.post("/v1/diff", files={"before": data, "after": answer.content}).raise_for_status().json()["changes"]


def test_every_op_without_a_translation_is_listed_with_its_node(embedded):
    data = model(
        """(float[2, 2] x) => (float[] y, float[] z, float[] chosen) {
            [first] y = Det (x)
            [second] private = com.example.Secret (x)
            [third] z = Det (private)
            [fourth] chosen = Einsum <equation = "ii->i"> (x)
        }"""
    )
    detail = problem(embedded.post("/v1/optimize", content=data), 422, "cannot-convert")
    assert "Det ('first', 'third'); com.example.Secret ('second'); Einsum ('fourth'): it takes a diagonal" in detail


def test_a_mismatch_names_the_first_node_that_differs(result_of, monkeypatch, tmp_path):
    monkeypatch.setitem(TRANSLATIONS, "Relu", TRANSLATIONS["Abs"])
    with pytest.raises(CannotConvert, match=r"'mask' is off from ONNX Runtime's.* differs is the Relu 'active'"):
        result_of(convolutional())
    assert not (tmp_path / "out.tflite").exists()


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (convolutional()[:-900], "cut short"),
        (convolutional()[:2] + b"\x12\x01x", "no outputs"),
        (zipped({"model.onnx": b""}), "no outputs"),
        (zipped({"a.onnx": TEXT, "b.onnx": TEXT}), "2 models"),
        (model("(float[2] x) => (float[2] y) { y = Add (x, nothing) }"), "reads 'nothing'"),
        (model("(float[2] x) => (float[2] cafe) { cafe = Neg (x) }").replace(b"cafe", b"caf\xe9"), "not UTF-8"),
        (with_external_data(TEXT)[0], "'weights.data', which is missing. Send a zip"),
        (zipped({"model.onnx": with_external_data(TEXT)[0], "weights.data": b"short"}), "'table' are damaged"),
    ],
    ids=lambda given: given if isinstance(given, str) else "",
)
def test_a_damaged_model_is_refused_with_the_cause(result_of, data, cause):
    with pytest.raises(InvalidModel, match=cause):
        result_of(data)


def test_the_size_before_is_that_of_the_onnx_model(result_of, saved, output):
    result = result_of(TEXT)
    assert (result.diff.before.bytes, result.diff.after.bytes) == (len(TEXT), len(output()))
    assert inspect(saved(TEXT), InspectOptions()).totals.bytes == len(TEXT)
    graph, weights = with_external_data(TEXT)
    files = {"text.onnx": graph, "weights.data": weights, "tokenizer.json": bytes(5000)}
    assert result_of(zipped(files)).diff.before.bytes == len(graph) + len(weights)


@pytest.mark.parametrize("options", [{}, {"io": "nhwc"}, {"quantize": "auto"}, {"passes": "dead_code"}], ids=str)
@slow
def test_the_time_before_is_that_on_onnx_runtime(result_of, monkeypatch, options):
    time, entrants = Runner.time, []
    monkeypatch.setattr(
        Runner, "time", lambda self, *args, **named: entrants.append(args[0]) or time(self, *args, **named)
    )
    times = result_of(convolutional(), **options).latency
    assert (times.baseline, "before, on ONNX Runtime, and" in times.sentence) == ("on ONNX Runtime", True)
    assert [each.runtime for each in entrants[-1]] == [OnnxRuntime(optimizes=True), XNNPACK]


def test_a_time_at_a_placeholder_size_says_so(result_of):
    assert "placeholder size, 1x1." in result_of(TEXT).latency.sentence
    assert "placeholder" not in result_of(TEXT, shape=["ids:2x4"]).latency.sentence


def test_external_data_comes_in_a_zip(result_of, output):
    graph, weights = with_external_data(TEXT, "data/weights")
    result_of(zipped({"export/text.onnx": graph, "export/data/weights": weights, "__MACOSX/export/._text.onnx": b""}))
    assert_agrees(TEXT, output(), sentences(2, 3))


@pytest.mark.parametrize("is_remote", [False, True])
def test_the_command_finds_external_data_beside_the_file(embedded, saved, tmp_path, is_remote):
    graph, weights = with_external_data(TEXT)
    saved(weights, "weights.data")
    server = ["--server", embedded.api.url] * is_remote
    assert cli.main(["optimize", str(saved(graph, "text.onnx")), "-o", f"{tmp_path}/out/", *server]) == 0
    assert_agrees(TEXT, (tmp_path / "out/text.tflite").read_bytes(), sentences(2, 3))


def test_external_data_stays_inside_the_folder(result_of, saved, tmp_path, capsys):
    secret = saved(with_external_data(TEXT)[1], "secret")
    for location in ("../secret", "a/../../../secret", str(secret)):
        with pytest.raises(UnsafeGraph, match="outside its folder"):
            result_of(zipped({"model.onnx": with_external_data(TEXT, location)[0]}))
    (tmp_path / "export").mkdir()
    (tmp_path / "export/weights.data").symlink_to(secret)
    linked = saved(with_external_data(TEXT)[0], "export/model.onnx")
    assert cli.main(["optimize", str(linked), "-o", str(tmp_path / "out.tflite")]) != 0
    assert "a link that leaves its folder" in capsys.readouterr().err


def test_a_cut_comes_before_the_conversion_so_that_it_can_leave_out_what_has_no_form(result_of, made):
    text = "(float[2, 3, 3] x) => (float[2] y) { first = Relu (x) second = Tanh (first) y = Det (second) }"
    result = result_of(model(text), inputs=["first"], outputs=["second"])
    [signature] = made().signatures
    assert ([name for name, _ in signature.inputs + signature.outputs], result.conversion.compared) == (
        ["first", "second"],
        True,
    )
    with pytest.raises(InvalidOption, match="The nearest: 'second'"):
        result_of(model(text), outputs=["secnd"])


def test_a_size_that_the_onnx_file_has_frozen_can_change(result_of, made):
    result_of(convolutional(batch=1), shape=["image:2x3x12x8"], require=["verified"])
    assert made().graphs[0].outputs[0].shape == (2, 4, 6, 4)
