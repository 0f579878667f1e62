import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from service.errors import InvalidModel, InvalidOption
from service.formats import tflite
from service.interface.pin import pin
from service.ir import cost, dims
from service.ir.builder import CannotBuild
from service.ir.kinds import Kind
from service.ir.text import model_text
from service.targets.cpu import CPU
from tests.graphs import GraphMaker, random_inputs, run, typed
from tests.schema_objects import packed, schema, unpacked


def test_the_kinds_are_those_of_the_installed_schema():
    installed = {name: code for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}
    known = {kind.name: kind.value for kind in Kind if kind is not Kind.UNKNOWN}
    assert all(installed.get(name, code) == code for name, code in known.items())


DEFECTS = {
    "axis 2 is outside [-2, 2)": lambda g, x: g.unchecked(Kind.SUM, [x, [2]], typed("float32", 2)),
    "axis -3 is outside [-2, 2)": lambda g, x: g.unchecked(Kind.CONCATENATION, [x, x], x, axis=-3),
    "shapes [2,3] and [4] do not broadcast": lambda g, x: g.unchecked(Kind.ADD, [x, g.weights(4)], x),
    "index 2 is out of range for size 2": lambda g, x: g.unchecked(Kind.GATHER, [x, [0, 2]], x),
    "[2,3] cannot be reshaped to [7]": lambda g, x: g.unchecked(Kind.RESHAPE, [x, [7]], typed("float32", 7)),
    "it makes [2,3], and the file says [3,2]": lambda g, x: g.unchecked(Kind.EXP, [x], typed("float32", 3, 2)),
}


@pytest.mark.parametrize("cause", DEFECTS)
def test_a_defect_is_a_warning_that_names_the_op_and_the_cause(g, cause):
    y = DEFECTS[cause](g, g.input(2, 3))
    y.name = "result"
    model = tflite.read_bytes(g.file(y))
    assert model.warnings == [
        f"Op 0 ({y.producer.kind.name}, making 'result') of subgraph 0: {cause}. It is left alone."
    ]
    assert not next(model.ops()).plain


def test_a_cycle_is_refused(g):
    model = unpacked(g.file(g.exp(g.neg(g.input(2)))))
    first, second = model.subgraphs[0].operators
    first.inputs = second.outputs
    with pytest.raises(InvalidModel, match=r"Op 0 \(NEG.*cycle"):
        tflite.read_bytes(packed(model))


def test_a_tensor_index_out_of_range_is_refused(g):
    model = unpacked(g.file(g.exp(g.input(2))))
    model.subgraphs[0].operators[0].inputs = [9]
    with pytest.raises(InvalidModel, match=r"op 0 \(EXP\).*index 9"):
        tflite.read_bytes(packed(model))


def test_an_unranked_tensor_is_no_scalar(g):
    model = unpacked(g.file(g.exp(g.reshape(g.input(), g.constant([], typed("int32").dtype)))))
    model.subgraphs[0].tensors[0].hasRank = False
    read = tflite.read_bytes(packed(model))
    assert "float32[*]" in model_text(read)
    assert not any(CPU.refuses(op) for op in read.ops())
    assert not read.graphs[0].schedule()[0].plain


def test_the_text_form(g):
    x = g.input(None, 4)
    x.name = 'a "b"\n'
    assert model_text(tflite.read_bytes(g.file(g.add(g.dense(x, 9), 2.0, fused_activation_function=1)))) == (
        'signature "serving_default" -> @0\n'
        'graph @0 ""(%0 "a \\"b\\"\\n": float32[?,4]):\n'
        "  %3: float32[?,9] = FULLY_CONNECTED(%0, const float32[9,4], const float32[9])\n"
        "  %5: float32[?,9] = ADD(%3, 2) activation=RELU\n"
        '  return %5 "t5": float32[?,9]\n'
    )


def test_costs(g):
    graph = tflite.read_bytes(g.file(g.relu(g.conv(g.input(1, 5, 5, 2), 4)))).graphs[0]
    assert sum(map(cost.multiply_adds, graph.ops)) == 5 * 5 * 4 * 3 * 3 * 2
    assert cost.peak_activation_bytes(graph) == 2 * 5 * 5 * 4 * 4


_INDICES = st.lists(st.integers(-5, 5), min_size=3, max_size=3)


@given(_INDICES, _INDICES, st.lists(st.sampled_from([1, 2, -1]), min_size=3, max_size=3), st.data())
def test_a_strided_slice_has_the_shape_that_litert_gives(begins, ends, steps, data):
    g = GraphMaker()
    masks = {f"{name}_mask": data.draw(st.integers(0, 7)) for name in ("begin", "end", "shrink_axis")}
    try:
        y = g.strided_slice(g.input(3, 4, 5), begins, ends, steps, **masks)
    except CannotBuild:
        assume(False)
    assume(min(steps) > 0 or not masks["shrink_axis_mask"])
    file = g.file(y)
    [[got]] = run(file, [random_inputs(tflite.read_bytes(file), 0)])
    assert got.shape == y.shape


@given(st.integers(1, 4), st.integers(1, 3), st.integers(1, 2), st.sampled_from([0, 1]))
def test_dynamic_shapes_hold_at_another_size(taps, stride, dilation, padding):
    g = GraphMaker()
    x = g.pad(g.input(None, None, 9, 2), [[0, 0], [4, 3], [0, 0], [0, 0]])
    y = g.reshape(g.conv(x, 3, taps, stride_h=stride, dilation_h_factor=dilation, padding=padding), [-1, 3])
    file = g.file(y)
    model = tflite.read_bytes(file)
    [[got]] = run(file, [random_inputs(model, 0, grown=True)])
    assert got.shape == dims.example(model.graphs[0].outputs[0].shape, grown=True)


def test_pinning_reaches_the_outputs(wasteful):
    model = tflite.read_bytes(wasteful)
    pin(model, {"image": (5, 6, 6, 3)}, False)
    assert tflite.read_bytes(tflite.write_bytes(model)).graphs[0].outputs[0].shape == (5, 6, 6, 4)


@pytest.mark.parametrize(("shapes", "cause"), [({"img": (1,)}, "'image'"), ({"image": (1, 6, 3)}, r"\[\?,6,6,3\]")])
def test_a_wrong_pin_says_what_the_model_has(wasteful, shapes, cause):
    with pytest.raises(InvalidOption, match=cause):
        pin(tflite.read_bytes(wasteful), shapes, False)
