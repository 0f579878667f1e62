"""What ONNX's node tests leave out: dynamic sizes, and attributes in every mix. ONNX Runtime has the right answers."""

import numpy as np
import onnx
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from service.convert.onnx.loading import OLDEST_TRANSLATED
from service.convert.onnx.ops import TRANSLATIONS
from service.errors import CannotConvert
from service.formats import tflite
from tests.graphs import kinds, run
from tests.onnx.models import assert_agrees, imported, model, normal, on_onnx_runtime

few = settings(max_examples=30)


def assert_right_or_asks_for_sizes(node, shape, dynamic, **constants):
    """`dynamic` has the axes of the input `x` that the model leaves open."""
    dims = ", ".join(f"d{axis}" if axis in dynamic else str(size) for axis, size in enumerate(shape))
    data = model(f"(float[{dims}] x) => (float[] y) {{ y = {node} }}", 19, **constants)
    feeds = [[normal(*(size + more * (axis in dynamic) for axis, size in enumerate(shape)))] for more in (0, 3)]
    assume(all(on_onnx_runtime(data, inputs)[0].size for inputs in feeds))
    try:
        converted = imported(data)
    except CannotConvert as error:
        if not dynamic or "shape= may do" not in str(error):
            raise
    else:
        assert_agrees(data, converted, *feeds)


def each(count, low, high):
    return st.lists(st.integers(low, high), min_size=count, max_size=count)


@st.composite
def windows(draw, may_dilate=True):
    """The spatial sizes, the dynamic axes, the taps, and the attributes."""
    count = draw(st.integers(1, 3))
    taps, strides = draw(each(count, 1, 3)), draw(each(count, 1, 2))
    attributes = f"kernel_shape = {taps}, strides = {strides}"
    if mode := draw(st.sampled_from([None, None, "SAME_UPPER", "SAME_LOWER"])):
        assume(all(map(int.__ge__, taps, strides)))
        attributes += f', auto_pad = "{mode}"'
    else:
        pads = [draw(st.integers(0, size - 1)) for size in taps * 2]
        attributes += f", pads = {pads}, dilations = {draw(each(count, 1, 1 + may_dilate))}"
    return draw(each(count, 5, 8)), draw(st.sampled_from([(), (0,), (0, 2), (2, 3)][: 2 + count])), taps, attributes


@few
@given(windows(), st.sampled_from([(1, 4), (2, 6), (4, 4), (4, 8)]), st.booleans())
def test_convolutions(window, grouping, is_transposed):
    (sizes, dynamic, taps, attributes), (groups, units) = window, grouping
    filters = normal(4, units // groups, *taps) if is_transposed else normal(units, 4 // groups, *taps)
    node = f"Conv{'Transpose' * is_transposed} <group = {groups}, {attributes}> (x, w, b)"
    assert_right_or_asks_for_sizes(node, [1, 4, *sizes], dynamic, w=filters, b=normal(units))


@few
@given(
    windows(), st.sampled_from(["MaxPool <", "AveragePool <", "AveragePool <count_include_pad = 1, "]), st.booleans()
)
def test_pools(window, pool, is_ceiling):
    sizes, dynamic, _, attributes = window
    node = f"{pool}ceil_mode = {int(is_ceiling and 'auto_pad' not in attributes)}, {attributes}> (x)"
    assert_right_or_asks_for_sizes(node, [1, 2, *sizes], dynamic)


@few
@given(
    st.sampled_from(["nearest", "linear", "cubic"]),
    st.sampled_from(["half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners"]),
    st.sampled_from(["floor", "round_prefer_floor", "ceil"]),
    st.sampled_from([[1, 1, 2, 2], [1, 1, 4, 1], [1, 1, 0.5, 1.25], [1, 1, 0.3, 3]]),
    st.sampled_from([(), (0,), (2, 3)]),
)
def test_resizing(mode, coordinates, rounding, scales, dynamic):
    node = f'Resize <mode = "{mode}", coordinate_transformation_mode = "{coordinates}", nearest_mode = "{rounding}">'
    assert_right_or_asks_for_sizes(f'{node} (x, "", scales)', [1, 2, 4, 8], dynamic, scales=np.float32(scales))


@few
@given(each(2, -8, 8), st.sampled_from([1, 2, -1, -3]), st.sampled_from([(), (0,), (0, 1)]))
def test_slices(limits, step, dynamic):
    start, stop = sorted(limits, key=lambda at: at % 6, reverse=step < 0)
    constants = {"start": [start], "stop": [stop], "axes": [1], "step": [step]}
    assert_right_or_asks_for_sizes("Slice (x, start, stop, axes, step)", [2, 6], dynamic, **constants)


@few
@given(st.sampled_from(["constant", "edge", "reflect", "wrap"]), each(4, 0, 3), st.sampled_from([(), (0,), (1, 2)]))
def test_pads(mode, widths, dynamic):
    pads = [0, *widths[:2], 0, *widths[2:]]
    assert_right_or_asks_for_sizes(f'Pad <mode = "{mode}"> (x, pads, fill)', [2, 4, 5], dynamic, pads=pads, fill=1.5)


@pytest.mark.parametrize(("steps", "has_a_loop"), [(4, False), (200, True), ("T", True)])
@pytest.mark.parametrize(("cell", "gates"), [("LSTM <", 4), ("GRU <", 3), ("GRU <linear_before_reset = 1, ", 3)])
def test_recurrent_layers(cell, gates, steps, has_a_loop):
    data = model(
        f"""(float[{steps}, N, 3] x) => (float[] all, float[] last) {{
            all, last = {cell}hidden_size = 2, direction = "bidirectional"> (x, w, r, b)
        }}""",
        w=normal(2, 2 * gates, 3),
        r=normal(2, 2 * gates, 2) / 2,
        b=normal(2, 4 * gates),
    )
    converted = imported(data)
    assert ("WHILE" in kinds(tflite.read_bytes(converted))) == has_a_loop
    lengths = (1, 7) if steps == "T" else (steps, steps)
    assert_agrees(data, converted, [normal(lengths[0], 1, 3)], [normal(lengths[1], 3, 3)])


def test_a_branch_reads_tensors_from_outside(result_of, tmp_path):
    data = model(
        """(float[N, 4] x) => (float[] y) {
            total = ReduceSum <keepdims = 0> (x)
            is_positive = Greater (total, zero)
            active = Relu (x)
            y = If (is_positive) <
                then_branch = yes () => (float[] a) { a = MatMul (active, w) },
                else_branch = no () => (float[] b) { b = Concat <axis = 0> (x, active) }
            >
        }""",
        zero=0.0,
        w=normal(4, 4),
    )
    result_of(data)
    x = np.abs(normal(3, 4))
    assert_agrees(data, (tmp_path / "out.tflite").read_bytes(), [x], [-x], [x[:1]])


def test_a_loop_ends_by_its_data_and_collects_each_turn(result_of, tmp_path):
    data = model(
        """(float[N, 4] x) => (float[] last, float[] all) {
            last, all = Loop (most, begins, x) <
                body = turn (int64 index, bool going, float[N, 4] state) => (bool more, float[] next, float[] item) {
                    halved = Mul (state, half)
                    next = Abs (halved)
                    largest = ReduceMax <keepdims = 0> (next)
                    more = Greater (largest, half)
                    item = Add (next, x)
                }
            >
        }""",
        most=6,
        begins=True,
        half=0.5,
    )
    result_of(data)
    assert_agrees(data, (tmp_path / "out.tflite").read_bytes(), *([normal(n, 4) * 4**n] for n in (1, 2, 5)))


@few
@given(
    st.lists(st.tuples(st.integers(1 - 2**63, 2**63 - 1), st.integers(1 - 2**63, 2**63 - 1).filter(bool)), min_size=1)
)
def test_dividing_int64_is_exact(pairs):
    data = model("(int64[N] x, int64[N] y) => (int64[N] z) { z = Div (x, y) }")
    inputs = list(np.array(pairs).T.copy())
    np.testing.assert_array_equal(run(imported(data), [inputs])[0], on_onnx_runtime(data, inputs))


def test_arithmetic_on_sizes_may_be_negative():
    data = model(
        """(float[N] x) => (int64[1] half, bool[1] is_past) {
            size = Shape (x)
            room = Sub (two, size)
            half = Div (room, two)
            is_past = Equal (room, past)
        }""",
        two=[2],
        past=[-1],
    )
    assert_agrees(data, imported(data), [normal(1)], [normal(3)], [normal(5)])


def test_an_op_that_onnx_defines_only_in_later_opsets_has_a_translation():
    def is_defined(name, opset):
        schema = onnx.defs.get_schema(name, opset)
        since = [*schema.function_opset_versions, *schema.context_dependent_function_opset_versions]
        return min(since, default=np.inf) <= opset

    newest = onnx.defs.onnx_opset_version()
    names = {schema.name for schema in onnx.defs.get_all_schemas() if not schema.domain} - TRANSLATIONS.keys()
    forms = [
        (name, opset) for name in names for opset in range(OLDEST_TRANSLATED, newest) if onnx.defs.has(name, opset)
    ]
    assert [(name, opset) for name, opset in forms if is_defined(name, newest) and not is_defined(name, opset)] == []


@pytest.mark.parametrize(("rows", "transposes"), [(2, 2), (3, 4)], ids=["whole channels", "parts of channels"])
def test_a_group_norm_as_pytorch_writes_it_needs_no_transposes(result_of, made, tmp_path, rows, transposes):
    data = model(
        """(float[N, 3, H, 6] x) => (float[] y) {
            wide = Conv (x, first)
            shape = Shape (wide)
            groups = Reshape (wide, rows)
            normalized = InstanceNormalization (groups, scale, shift)
            back = Reshape (normalized, shape)
            y = Conv (back, second)
        }""",
        first=normal(8, 3, 1, 1),
        rows=[0, rows, -1],
        scale=normal(rows),
        shift=normal(rows, seed=1),
        second=normal(2, 8, 1, 1),
    )
    result_of(data)
    assert kinds(made()).count("TRANSPOSE") == transposes
    assert_agrees(data, (tmp_path / "out.tflite").read_bytes(), [normal(1, 3, 2, 6)], [normal(2, 3, 5, 6)])


def test_an_old_opset_keeps_its_meaning():
    data = model("(float[N, 3, 4] x) => (float[N, 3, 4] y) { y = Softmax <axis = 1> (x) }", 11)
    assert_agrees(data, imported(data), [normal(1, 3, 4)], [normal(2, 3, 4)])
