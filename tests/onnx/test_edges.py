"""Inputs that a sampler seldom makes up: empty, unequal, huge and repeated. ONNX Runtime has the right answers."""

import numpy as np
import pytest

from api_schemas import OptimizeOptions
from service.formats import tflite
from service.ir.table import Trait
from service.ir.types import DType
from service.optimize import optimize
from tests.graphs import kinds, run
from tests.onnx.models import assert_agrees, imported, model, normal, on_onnx_runtime

LEAST, MOST = np.iinfo(np.int64).min, np.iinfo(np.int64).max


@pytest.fixture
def agreeing(tmp_path):
    """Checks the plain translation and the result for the cpu, and gives that result."""

    def checked(data, *feeds, within=1e-5):
        source, result = tmp_path / "in.tflite", tmp_path / "out.tflite"
        source.write_bytes(imported(data))
        optimize(source, result, OptimizeOptions(verify=False))
        for path in (source, result):
            assert_agrees(data, path.read_bytes(), *feeds, within=within)
        return tflite.read_bytes(result.read_bytes())

    return checked


def longs(*numbers):
    return np.array(numbers, np.int64)


@pytest.mark.parametrize("count", [5, "N"])
@pytest.mark.parametrize(
    ("node", "shape"),
    [("ScatterElements", ""), ("ScatterND", ", 1"), ('ScatterND <reduction = "add">', ", 1")],
)
def test_a_scatter_keeps_the_last_write_to_a_place(agreeing, node, shape, count):
    data = model(
        f"(float[L] x, int64[{count}{shape}] at, float[{count}] new) => (float[] y) {{ y = {node} (x, at, new) }}"
    )
    feeds = [(4, longs(1, 3, 1, -3, -1)), (1, longs(0, 0, 0, -1, 0)), *[(0, longs())] * (count == "N")]
    agreeing(data, *([normal(size), at[:, None] if shape else at, normal(len(at))] for size, at in feeds))


def test_a_scatter_to_constant_places_keeps_the_last_row(agreeing):
    data = model("(float[3, N] x, float[3, N] new) => (float[] y) { y = ScatterND (x, at, new) }", at=[[2], [0], [-1]])
    agreeing(data, [normal(3, 2), normal(3, 2, seed=1)])


@pytest.mark.parametrize(
    ("rows", "columns", "is_a_box"),
    [
        ([1, 2], [2, 3, 4], True),
        ([0, 1, 2, 3], [0], True),
        ([-1], [-2, -1], True),
        ([2, 1], [2, 3], False),
        ([0, 2], [1], False),
    ],
)
def test_an_assignment_to_a_slice_needs_no_scatter(agreeing, rows, columns, is_a_box):
    at = np.stack(np.meshgrid(rows, columns, indexing="ij"), -1)
    data = model(
        f"(float[4, 5, N] x, float[{len(at)}, {len(at[0])}, N] new) => (float[] y) {{ y = ScatterND (x, at, new) }}",
        at=at,
    )
    result = agreeing(data, *([normal(4, 5, size), normal(*at.shape[:2], size, seed=1)] for size in (3, 1)))
    assert ("SCATTER_ND" not in kinds(result)) == is_a_box


@pytest.mark.parametrize(
    ("groups", "pad", "kind"), [(4, 1, "DEPTHWISE_CONV_2D"), (2, 4, "CONV_2D"), (2, 5, "TRANSPOSE_CONV")]
)
def test_a_transposed_convolution_without_strides_is_a_convolution(agreeing, groups, pad, kind):
    settings = f"<group = {groups}, dilations = [2, 1], pads = [{pad}, 0, 0, 1]>"
    weights = normal(4, 3, 3, 2)
    data = model(f"(float[1, 4, H, 5] x) => (float[] y) {{ y = ConvTranspose {settings} (x, w) }}", w=weights)
    assert kind in kinds(agreeing(data, [normal(1, 4, 6, 5)], [normal(1, 4, 3, 5)]))


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_resize_follows_a_computed_size_on_the_first_axes(agreeing, mode):
    data = model(
        f"""(float[A, B] x, float[C, D] like) => (float[] y) {{
            sizes = Shape (like)
            y = Resize <mode = "{mode}"> (x, "", "", sizes)
        }}"""
    )
    agreeing(data, *([normal(3, 4), normal(*shape)] for shape in [(3, 4), (12, 4), (2, 7)]))


NEAREST = 'Resize <mode = "nearest", coordinate_transformation_mode = "asymmetric", nearest_mode = "floor">'


@pytest.mark.parametrize("rounding", ["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"])
def test_nearest_resize_to_a_computed_size_picks_the_same_rows(agreeing, rounding):
    data = model(
        f"""(float[N, 2, H, W] x, float[N, 2, A, B] like) => (float[] y) {{
            sizes = Shape (like)
            y = {NEAREST.replace("floor", rounding)} (x, "", "", sizes)
        }}"""
    )
    pairs = [(50, 198), (12, 46), (21, 82), (2, 82), (94, 24), (13, 4)]
    agreeing(data, *([normal(1, 2, old, 3), normal(1, 2, new, 5)] for old, new in pairs), within=0)


@pytest.mark.parametrize("rows", [35, "H"])
@pytest.mark.parametrize(("scale", "has_a_kernel"), [(2, True), (3, True), (41, True), (0.6, False), (1.4, False)])
def test_nearest_resize_by_a_scale_picks_the_same_rows(agreeing, rows, scale, has_a_kernel):
    data = model(
        f'(float[1, 2, {rows}, 3] x) => (float[] y) {{ y = {NEAREST} (x, "", scales) }}',
        scales=np.float32([1, 1, scale, 1]),
    )
    assert ("RESIZE_NEAREST_NEIGHBOR" in kinds(agreeing(data, [normal(1, 2, 35, 3)], within=0))) == has_a_kernel


@pytest.mark.parametrize(
    "node",
    [
        *("Identity (wide)", "Div (wide, rate)", "Mod (wide, rate)", "Max (wide, rate)", "Less (wide, rate)"),
        *("Pow (size, two)", "Slice (x, zero, wide)"),
    ],
)
def test_arithmetic_on_sizes_does_not_overflow(agreeing, node):
    kind = {"Less": "bool", "Slic": "float"}.get(node[:4], "int64")
    data = model(
        f"(float[N] x) => ({kind}[] y) {{ size = Shape (x)  wide = Mul (size, new_rate)  y = {node} }}",
        new_rate=[16_000],
        rate=[44_100],
        zero=[0],
        two=2,
    )
    agreeing(data, *([normal(size)] for size in (2, 900, 441_000, 150_000)), within=0)


def test_a_product_of_sizes_that_becomes_a_size_needs_no_int64(agreeing):
    data = model(
        """(float[A, B, C] x) => (float[] y) {
            sizes = Shape (x)
            a, b, c = Split <num_outputs = 3> (sizes)
            rows = Mul (a, b)
            shape = Concat <axis = 0> (rows, c)
            y = Reshape (x, shape)
        }"""
    )
    made = agreeing(data, [normal(2, 3, 5)])
    assert DType.INT64 not in {value.dtype for op in made.ops() for value in op.outputs}


@pytest.mark.parametrize(
    "node",
    [
        *("Mod <fmod = 0> (x, y)", "Div (x, y)", "ArgMax (x)", "ArgMin <select_last_index = 1> (x)"),
        *("TopK <largest = 0> (x, three)", "OneHot (x, three, off_and_on)"),
    ],
)
def test_the_ends_of_int64(node):
    results = "z, at" if node.startswith("TopK") else "z"
    data = model(f"(int64[5] x, int64[5] y) => (int64[] z) {{ {results} = {node} }}", three=[3], off_and_on=longs(0, 1))
    inputs = [longs(2**32 + 1, LEAST, MOST - 1, MOST, LEAST), longs(-7, 3, 2**40, -1, MOST)]
    np.testing.assert_array_equal(run(imported(data), [inputs])[0], on_onnx_runtime(data, inputs))


def test_powers_of_int64(agreeing):
    data = model("(int64[N] x, int64[N] y) => (int64[] z) { z = Pow (x, y) }")
    agreeing(data, [longs(2, -3, 0, -1, -1, 5, 1, 100_000), longs(50, 21, 0, 1001, -3, -1, -9, 3)], within=0)


def test_a_range_may_be_empty_or_lie_beyond_int32(agreeing):
    data = model("(int64 start, int64 stop, int64 step) => (int64[] y) { y = Range (start, stop, step) }")
    limits = [(2, 9, 3), (6, 4, 1), (4, 6, -1), (5, 5, 2), (9, -2, -4), (2**40, 2**40 + 5, 2), (0, 2**36, 2**34)]
    agreeing(data, *([np.array(each) for each in own] for own in limits), within=0)


def test_a_range_between_two_sizes_may_be_empty(agreeing):
    data = model(
        "(float[A] a, float[B] b) => (int64[] y) { start = Size (a)  stop = Size (b)  y = Range (start, stop, one) }",
        one=1,
    )
    agreeing(data, [normal(2), normal(9)], [normal(6), normal(4)])


def test_reflecting_nothing_around_an_empty_tensor(agreeing):
    data = model('(float[N] x) => (float[] y) { y = Pad <mode = "reflect"> (x, pads) }', pads=[0, 0])
    agreeing(data, [normal(0)], [normal(3)])


def test_negative_powers_of_int32(agreeing):
    data = model("(int32[N] x, int32[N] y) => (int32[] z) { z = Pow (x, y) }")
    agreeing(data, [np.int32([2, -1, -1, 3]), np.int32([-1, -3, -2, 5])], within=0)


@pytest.mark.parametrize("step", [MOST, LEAST, 2**31 - 2])
def test_a_slice_with_a_huge_step(agreeing, step):
    constants = {"start": [2], "stop": [MOST if step > 0 else LEAST], "axes": [0], "step": [step]}
    data = model("(float[N] x) => (float[] y) { y = Slice (x, start, stop, axes, step) }", **constants)
    agreeing(data, [normal(5)], [normal(1)])


@pytest.mark.parametrize(("cell", "gates"), [("LSTM", 4), ("RNN", 1)])
def test_a_recurrent_layer_of_no_steps(agreeing, cell, gates):
    data = model(
        f"""(float[T, N, 3] x, float[2, N, 2] first) => (float[] all, float[] last) {{
            all, last = {cell} <hidden_size = 2, direction = "bidirectional"> (x, w, r, "", "", first)
        }}""",
        w=normal(2, 2 * gates, 3),
        r=normal(2, 2 * gates, 2),
    )
    agreeing(data, *([normal(steps, 2, 3), normal(2, 2, 2)] for steps in (3, 0, 1)))


@pytest.mark.parametrize("sizes", [(0, 0, 3), (2, 2, 5000)])
def test_branches_whose_shapes_agree_on_the_first_calls_only(agreeing, sizes):
    data = model(
        """(float[N] x, bool is_cut) => (float[] y) {
            y = If (is_cut) <
                then_branch = yes () => (float[] a) { a = Slice (x, zero, two) },
                else_branch = no () => (float[] b) { b = Neg (x) }
            >
        }""",
        zero=[0],
        two=[2],
    )
    agreeing(data, *([normal(size), np.array(at == 1)] for at, size in enumerate(sizes)))


@pytest.mark.parametrize("node", ["Slice (state, one, far)", "Concat <axis = 0> (state, item)"])
def test_a_loop_whose_state_starts_or_ends_empty(agreeing, node):
    data = model(
        f"""(float[N] x, int64 trips) => (float[] y) {{
            y = Loop (trips, "", x) <
                body = turn (int64 index, bool going, float[?] state) => (bool more, float[] next) {{
                    more = Identity (going)
                    next = {node}
                }}
            >
        }}""",
        one=[1],
        far=[MOST],
        item=normal(1),
    )
    for sizes in ((0, 1, 5), (1, 0, 5)):
        agreeing(data, *([normal(size), np.array(trips)] for size in sizes for trips in (3, 0)))


@pytest.mark.parametrize("rows", [4, "N"])
@pytest.mark.parametrize("lengths", [[0, 4], [4, 0], [1, 0, 3]])
def test_a_split_with_an_empty_part(agreeing, rows, lengths):
    names = ", ".join(f"part{at}" for at in range(len(lengths)))
    data = model(
        f"""(float[{rows}, 2] x) => (float[] part0, float[] part1, float[] y) {{
            {names} = Split (x, lengths)
            active = Relu (part0)
            y = Concat <axis = 0> (active, part1)
        }}""",
        lengths=lengths,
    )
    agreeing(data, [normal(4, 2)])


@pytest.mark.parametrize(
    "nodes",
    [
        "y = Gather (kept, places)",
        "y = Conv (kept, w)",
        "y = ConvTranspose (kept, w)",
        "y = MaxPool <kernel_shape = [2, 2]> (kept)",
        "y = AveragePool <kernel_shape = [2, 2]> (kept)",
        "y = SpaceToDepth <blocksize = 2> (kept)",
        'y = Resize <mode = "linear"> (kept, "", twice)',
        'y = Pad <mode = "reflect"> (kept, border)',
        "y = Softmax <axis = 0> (kept)",
        "y = ReduceMean (kept, zero)",
        "y = MatMul (kept, kept)",
        "flat = Flatten (kept)  y = Gemm <transB = 1> (flat, flat)",
        'flat = Flatten (kept)  y = Einsum <equation = "ni,nj->ij"> (flat, flat)',
        "best = ArgMax <axis = 1, select_last_index = 1> (kept)  y = Cast <to = 1> (best)",
    ],
)
def test_computing_on_no_detections(agreeing, nodes):
    data = model(
        f"""(float[5, 2, 4, 4] x, bool[5] is_found, int64[M] places) => (float[] y) {{
            kept = Compress <axis = 0> (x, is_found)
            {nodes}
        }}""",
        w=normal(2, 2, 3, 3),
        border=[0, 0, 1, 1] * 2,
        twice=np.float32([1, 1, 2, 2]),
        zero=[0],
    )
    agreeing(data, *([normal(5, 2, 4, 4), np.arange(5) < count, np.arange(-count, 0)] for count in (3, 0, 1)))


@pytest.mark.parametrize(("least", "computes_in"), [(-127, DType.INT8), (-128, DType.FLOAT32)])
def test_integer_kernels_get_no_weight_of_minus_128(agreeing, least, computes_in):
    data = model(
        """(float[2, 32] x) => (float[] y) {
            steps = QuantizeLinear (x, small, zero)
            sums = QLinearMatMul (steps, small, zero, w, small, zero, large, zero)
            y = DequantizeLinear (sums, large, zero)
        }""",
        small=0.01,
        large=0.5,
        zero=np.int8(0),
        w=np.int8((normal(32, 16) * 150).clip(least, 127)),
    )
    made = agreeing(data, [normal(2, 32)], within=0.03)
    assert [op.output.dtype for op in made.ops() if op.has(Trait.LINEAR)] == [computes_in]
