import io
import random
import re
import zipfile

import numpy as np
import pytest

from api_schemas import InspectOptions
from service import cli, inspection
from service.errors import CannotConvert, InvalidModel, InvalidOption
from service.formats import tflite
from service.ir.kinds import Kind
from service.ir.types import DType
from tests.calls import problem, result_url
from tests.conftest import ROOT, need_extra, shared_models
from tests.extras import exports
from tests.graphs import assert_same_results, int8, kinds, random_inputs, run

ATTENTION = (ROOT / "examples/attention.mlir").read_bytes()
TWO_FUNCTIONS = b"""
func.func @squash(%x: tensor<4xf32>) -> tensor<4xf32> {
  %0 = "tfl.tanh"(%x) {tac.device = "GPU"} : (tensor<4xf32>) -> tensor<4xf32>
  %1 = "tfl.abs"(%0) {tac.device = "CPU"} : (tensor<4xf32>) -> tensor<4xf32>
  func.return %1 : tensor<4xf32>
}
func.func @wave(%x: tensor<2xf32>) -> tensor<2xf32> {
  %0 = "tfl.sin"(%x) : (tensor<2xf32>) -> tensor<2xf32>
  func.return %0 : tensor<2xf32>
}
"""


@pytest.fixture(autouse=True)
def _extra():
    need_extra("mlir")


@pytest.fixture
def out(tmp_path):
    return (tmp_path / "out.tflite").read_bytes


def function(arguments, result, *lines):
    body = "\n".join(lines)
    return f"func.func @main({arguments}) -> {result} {{\n{body}\nreturn %y : {result}\n}}".encode()


@pytest.mark.parametrize("path", shared_models("field"))
def test_a_field_graph_gives_the_same_ops_from_its_mlir(path):
    assert (
        inspection.compare(path, path.with_suffix(".mlir")).after.ops_by_kind
        == inspection.inspect(path, InspectOptions()).totals.ops_by_kind
    )


@pytest.mark.parametrize("path", shared_models("exported"))
def test_an_exported_model_survives_the_way_through_mlir(path, result_of, made, out):
    assert result_of(path.read_bytes(), format="mlir", passes="dead_code", verify=False).format == "mlir"
    result_of(out(), passes="dead_code", verify=False)
    original = tflite.read(path)
    assert_same_results(path.read_bytes(), out(), [random_inputs(original, 0)])
    assert sorted(each.key for each in made().signatures) == sorted(each.key for each in original.signatures)


def test_quantized_types_per_tensor_and_per_axis(g, result_of, out):
    model = g.file(g.relu(g.int8_conv(g.input(1, 4, 4, 2, like=int8(0.05, 3)), 3, int8(0.1, -128))))
    result_of(model, format="mlir")
    text = out().decode()
    assert re.search(r"quant.uniform<i8.*?:f32:0, \{", text)
    assert 'tac.inference_type = "QUANTIZED_INT8"' in text
    result_of(out())
    assert_same_results(model, out())


def test_a_model_that_mlir_does_not_hold_whole_is_refused(shared, result_of):
    with pytest.raises(CannotConvert, match="After conversion"):
        result_of(shared("qwen_fc_blockwise").read_bytes(), format="mlir")


def test_variables_survive_the_way_through_mlir(shared, result_of, out):
    model = tflite.read(shared("mww_vad_v2"))
    assert "the same on every input" in result_of(tflite.write_bytes(model), format="mlir").cautions[-1]
    # The detector hears no voice in any noise, so it is cut short where its last layer reads the state.
    [signature] = model.signatures
    last = [op for op in signature.graph.schedule() if op.kind is Kind.FULLY_CONNECTED][-1]
    signature.graph.set_outputs([last.input])
    signature.outputs[:] = [("features", last.input)]
    original = tflite.write_bytes(model)
    assert "export-uncompared" not in [each.code for each in result_of(original, format="mlir").findings]
    result_of(out())
    assert_same_results(original, out(), [random_inputs(model, seed) for seed in range(4)])


def test_functions_become_signatures_and_tac_device_pins(result_of, made, out):
    result = result_of(TWO_FUNCTIONS, verify=False)
    assert [(each.key, [name for name, _ in each.inputs]) for each in made().signatures] == [
        ("squash", ["input_0"]),
        ("wave", ["input_0"]),
    ]
    placed = {op.kind: each.device for each in result.placement.partitions for op in each.ops}
    assert placed == {"TANH": "gpu", "ABS": "cpu", "SIN": "cpu"}
    result_of(TWO_FUNCTIONS, format="mlir", verify=False)
    assert re.findall(r'tfl\.(\w+).*tac.device = "(\w+)", tac.inference_type = "FLOAT"', out().decode()) == [
        ("tanh", "GPU"),
        ("abs", "CPU"),
        ("sin", "CPU"),
    ]


def test_an_unknown_tac_device_is_named(result_of):
    with pytest.raises(InvalidOption, match="no target 'darwinn'"):
        result_of(TWO_FUNCTIONS.replace(b"GPU", b"DARWINN"))


@pytest.mark.parametrize(
    "text",
    [
        b"\xef\xbb\xbf" + ATTENTION.replace(b"\n", b"\r\n"),
        b'// caf\xe9: %0 = "tf.Abs"\nmodule @wrapped {\n' + ATTENTION + b"}",
        ATTENTION.replace(b"stablehlo", b"mhlo"),
    ],
    ids=["windows", "module", "mhlo"],
)
def test_text_as_people_save_it(result_of, made, text):
    assert result_of(text, require="verified").conversion.compared
    assert kinds(made()).count("BATCH_MATMUL") == 2
    assert "SOFTMAX" in kinds(made())


def test_a_syntax_error_gives_line_column_and_message(result_of):
    with pytest.raises(InvalidModel, match=r"line 11, column 32: use of undeclared SSA value"):
        result_of(ATTENTION.replace(b"multiply %products,", b"multiply %product,"))


def test_an_op_that_cannot_be_legalized_is_named_with_its_line(result_of):
    square = "tensor<3x3xf32>"
    text = function(
        f"%x: {square}", square, f"%0 = stablehlo.abs %x : {square}", f"%y = stablehlo.cholesky %0 : {square}"
    )
    with pytest.raises(CannotConvert, match=r"stablehlo.cholesky \(line 3\)"):
        result_of(text)


def test_a_wrong_conversion_is_refused(result_of):
    """The converter makes a cube root a power, which has no result for negative numbers."""
    with pytest.raises(CannotConvert, match="off from StableHLO's reference interpreter"):
        result_of(function("%x: tensor<9xf32>", "tensor<9xf32>", "%y = stablehlo.cbrt %x : tensor<9xf32>"))


def test_dot_general_with_any_dimensions(result_of, made):
    def product(seed):
        chance = random.Random(seed)
        sizes = dict(zip("abcdefgh", chance.choices((2, 3), k=8), strict=True))
        batch, summed, left, right = (list(pair[: chance.randint(0, 2)]) for pair in ("ab", "cd", "ef", "gh"))
        lhs, rhs = (chance.sample(axes, len(axes)) for axes in (batch + summed + left, batch + summed + right))
        result = batch + [axis for axis in lhs if axis in left] + [axis for axis in rhs if axis in right]
        x, w, y = (f"tensor<{''.join(f'{sizes[axis]}x' for axis in axes)}f32>" for axes in (lhs, rhs, result))
        pairs = [
            " x ".join(str([side.index(axis) for axis in axes]) for side in (lhs, rhs)) for axes in (batch, summed)
        ]
        dimensions = f"batching_dims = {pairs[0]}, contracting_dims = {pairs[1]}"
        line = f"%y = stablehlo.dot_general %x, %w, {dimensions} : ({x}, {w}) -> {y}"
        return function(f"%x: {x}, %w: {w}", y, line).replace(b"@main", b"@f%d" % seed)

    assert result_of(b"\n".join(map(product, range(40)))).conversion.compared
    assert "BATCH_MATMUL" in kinds(made())
    assert not [kind for kind in kinds(made()) if kind.startswith("STABLEHLO")]


def test_nchw_convolutions_broadcasts_and_slices(result_of, made):
    image, half = "tensor<1x2x6x6xf32>", "tensor<1x1x6x6xf32>"
    weights = (np.arange(36).reshape(2, 2, 3, 3) % 7 / 4 - 0.5).tolist()
    conv = (
        "dim_numbers = [b, f, 0, 1]x[o, i, 0, 1]->[b, f, 0, 1], window = {pad = [[1, 1], [1, 1]]} "
        f"{{batch_group_count = 1 : i64, feature_group_count = 1 : i64}} : ({image}, tensor<2x2x3x3xf32>) -> {image}"
    )
    text = function(
        f"%x: {image}",
        image,
        f"%w = stablehlo.constant dense<{weights}> : tensor<2x2x3x3xf32>",
        "%b = stablehlo.constant dense<[0.5, -1.5]> : tensor<2xf32>",
        f"%0 = stablehlo.convolution(%x, %w) {conv}",
        f"%1 = stablehlo.broadcast_in_dim %b, dims = [1] : (tensor<2xf32>) -> {image}",
        f"%2 = stablehlo.add %0, %1 : {image}",
        f"%3 = stablehlo.slice %2 [0:1, 0:1, 0:6, 0:6] : ({image}) -> {half}",
        f"%4 = stablehlo.slice %2 [0:1, 1:2, 0:6, 0:6] : ({image}) -> {half}",
        f"%5 = stablehlo.concatenate %3, %4, dim = 1 : ({half}, {half}) -> {image}",
        f"%y = stablehlo.convolution(%5, %w) {conv}",
    )
    assert result_of(text).conversion.compared
    assert kinds(made()) == ["TRANSPOSE", "CONV_2D", "CONV_2D", "TRANSPOSE"]


def test_a_uniform_quantized_product_becomes_int8(result_of, made):
    x, y = "tensor<2x3x!quant.uniform<i8:f32, 0.05:3>>", "tensor<2x2x!quant.uniform<i8:f32, 0.1:-2>>"
    w, sums = (
        "tensor<3x2x!quant.uniform<i8<-127:127>:f32:1, {0.01,0.02}>>",
        "tensor<2x2x!quant.uniform<i32:f32:1, {0.0005,0.001}>>",
    )
    text = function(
        f"%x: {x}",
        y,
        f"%w = stablehlo.constant() {{value = dense<[[1, 20], [50, -6], [9, 100]]> : tensor<3x2xi8>}} : () -> {w}",
        f"%0 = stablehlo.dot_general %x, %w, contracting_dims = [1] x [0] : ({x}, {w}) -> {sums}",
        f"%y = stablehlo.uniform_quantize %0 : ({sums}) -> {y}",
    )
    assert result_of(text).conversion.compared
    assert [(op.kind.name, op.inputs[1].dtype) for op in made().ops()] == [("FULLY_CONNECTED", DType.INT8)]


def test_attention_from_jax_comes_back_wholly_on_the_gpu(gpu, result_of, out, tmp_path):
    folder = exports.export("jax", tmp_path)
    truth = np.load(folder / "attention.npz")
    for name in ("attention.mlir", "attention.mlirbc"):
        assert result_of((folder / name).read_bytes(), target="gpu", require=["full", "verified"]).conversion.compared
        np.testing.assert_allclose(run(out(), [[truth["x"]]])[0][0], truth["y"], atol=1e-4)


def test_the_routes_and_the_command(embedded, saved, tmp_path):
    first, again = (embedded.post("/v1/optimize?format=mlir", content=ATTENTION) for _ in range(2))
    assert (again.headers["cache-status"], again.content) == ("graphopt; hit", first.content)
    assert 'filename="model.mlir"' in first.headers["content-disposition"]
    bundle = embedded.post("/v1/optimize?format=mlir", content=ATTENTION, headers={"Accept": "application/zip"})
    assert zipfile.ZipFile(io.BytesIO(bundle.content)).read("model.mlir") == first.content
    assert "It came as StableHLO" in embedded.get(f"{result_url(first)}/diff?format=html").text
    assert embedded.post("/v1/inspect", content=ATTENTION).json()["signatures"][0]["key"] == "attend"
    assert "line 1" in problem(
        embedded.post("/v1/optimize?input_format=tfl", content=b"plain words"), 422, "invalid-model"
    )
    assert cli.main(["optimize", str(saved(ATTENTION)), "-o", str(tmp_path / "out.mlir")]) == 0
    assert (tmp_path / "out.mlir").read_bytes() == first.content
