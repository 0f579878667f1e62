"""What published files have and fresh exports lack: other domains, sequences, branches of two ranks, and noise."""

import numpy as np
import pytest

from service.convert.onnx import emit
from service.convert.onnx.ops import TRANSLATIONS
from service.errors import CannotConvert, InvalidOption
from service.formats import tflite
from service.sandbox import Failed
from tests.graphs import kinds, run
from tests.interface.calls import called, close
from tests.onnx.models import assert_agrees, imported, model, normal, on_onnx_runtime

F, I32, U8 = np.float32, np.int32, np.uint8
_TYPES = {"float32": "float", "int32": "int32", "int64": "int64", "uint8": "uint8", "int8": "int8", "int16": "int16"}


def ints(high, *shape, dtype=I32, low=0):
    return np.random.default_rng([1, *shape]).integers(low, high, shape).astype(dtype)


def one_node(call, inputs, outputs="float y", opset=18, **constants):
    """An input's sizes with a name in `shape` are dynamic."""
    declared = ", ".join(f"{_TYPES[array.dtype.name]}[{shape}] {name}" for name, (shape, array) in inputs.items())
    results = [each.split() for each in outputs.split(", ")]
    text = f"({declared}) => ({', '.join(f'{kind}[] {name}' for kind, name in results)}) {{ {call} }}"
    return model(text, opset, **constants), [array for _, array in inputs.values()]


IMAGE, ROWS = {"x": ("N, 4, H, W", normal(2, 4, 7, 9))}, {"x": ("N, S, 8", normal(2, 5, 8))}
BOXES = {"boxes": ("R, 4", F([[0, 1, 6, 5], [-2, 3, 12, 3.5], [4, 4, 3, 2]])), "at": ("R", np.int64([1, 0, 1]))}
STEPS = {"x": ("N, 6", ints(256, 3, 6, dtype=U8)), "z": ("N, 6", ints(250, 3, 6, dtype=U8)[::-1])}
SCALES = {"s": 0.05, "p": U8(120), "t": 0.07, "q": U8(100)}
ANGLES = {"cos": np.cos(normal(16, 8)), "sin": np.sin(normal(16, 8))}
M, ML = "com.microsoft.", "ai.onnx.ml."
TREES = """nodes_treeids = [0, 0, 0, 0, 0, 1, 1, 1], nodes_nodeids = [0, 1, 2, 3, 4, 0, 1, 2],
    nodes_featureids = [1, 0, 0, 0, 0, 2, 0, 0], nodes_values = [0.5, 0.0, -0.2, 0.0, 0.0, 1.0, 0.0, 0.0],
    nodes_modes = ["BRANCH_LEQ", "LEAF", "BRANCH_GT", "LEAF", "LEAF", "BRANCH_LT", "LEAF", "LEAF"],
    nodes_truenodeids = [1, 0, 3, 0, 0, 1, 0, 0], nodes_falsenodeids = [2, 0, 4, 0, 0, 2, 0, 0],
    nodes_missing_value_tracks_true = [0, 0, 1, 0, 0, 1, 0, 0]"""
FEATURES = {"x": ("N, 3", np.vstack([normal(20, 3), F([[np.nan, 0.5, 1], [np.nan, np.nan, np.nan]])]))}


def leaves(prefix, ids, weights):
    return (
        f"{prefix}_treeids = [0, 0, 0, 1, 1], {prefix}_nodeids = [1, 3, 4, 1, 2], {prefix}_ids = {ids}, "
        f"{prefix}_weights = {weights}"
    )


def classifier(ids, weights, transform="NONE"):
    labels = [7, 3, 5][: max(2, len(set(ids)))] if len(set(ids)) > 1 else [0, 1]
    settings = (
        f'{TREES}, {leaves("class", ids, weights)}, classlabels_int64s = {labels}, post_transform = "{transform}"'
    )
    return one_node(f"label, y = {ML}TreeEnsembleClassifier <{settings}> (x)", FEATURES, "int64 label, float y")


def grouped_attention(length, past, **settings):
    listed = "".join(f", {name} = {value}" for name, value in settings.items())
    inputs = {
        name: (f"1, S, {width}", normal(1, length, width, seed=seed))
        for seed, (name, width) in enumerate(zip("qkv", (64, 32, 32), strict=True))
    }
    inputs |= {name: ("1, 2, P, 16", normal(1, 2, past, 16, seed=len(name))) for name in ("keys", "values")}
    inputs |= {"last": ("1", I32([past + length - 1])), "total": ("1", I32([past + length]))}
    tables = ", cos, sin" if settings.get("do_rotary") else ""
    call = f"y, a, b = {M}GroupQueryAttention <num_heads = 4, kv_num_heads = 2{listed}> "
    call += f"(q, k, v, keys, values, last, total{tables})"
    return one_node(call, inputs, "float y, float a, float b", **ANGLES if tables else {})


CASES = {
    "ceil_mode": one_node(
        "y = MaxPool <kernel_shape = [3, 2], strides = [3, 4], ceil_mode = 1, pads = [1, 0, 1, 0]> (x)", IMAGE
    ),
    "average": one_node(
        "y = AveragePool <kernel_shape = [3, 4], strides = [2, 3], ceil_mode = 1, pads = [1, 2, 1, 0]> (x)", IMAGE
    ),
    "average with padding": one_node(
        "y = AveragePool <kernel_shape = [4, 4], strides = [3, 3], ceil_mode = 1, count_include_pad = 1, "
        "pads = [1, 1, 1, 1]> (x)",
        IMAGE,
        opset=19,
    ),
    "squeeze": one_node("y = Squeeze (x)", {"x": ("N, 1, 3", normal(2, 1, 3))}),
    **{
        f"RoiAlign {mode} {ratio}": one_node(
            f'y = RoiAlign <mode = "{mode}", sampling_ratio = {ratio}, output_height = 2, output_width = 3> '
            "(x, boxes, at)",
            IMAGE | BOXES,
            opset=16,
        )
        for mode in ("avg", "max")
        for ratio in (0, 2)
    },
    **{
        f"cubic {padding}": one_node(
            f'y = GridSample <mode = "bicubic", padding_mode = "{padding}"> (x, grid)',
            IMAGE | {"grid": ("N, 3, 5, 2", normal(2, 3, 5, 2))},
            opset=16,
        )
        for padding in ("zeros", "border", "reflection")
    },
    "DeformConv": one_node(
        "y = DeformConv <pads = [1, 0, 1, 0], strides = [1, 2], group = 2, offset_group = 2> (x, w, moves, b, mask)",
        IMAGE | {"moves": ("N, 24, H, V", normal(2, 24, 7, 4)), "mask": ("N, 12, H, V", normal(2, 12, 7, 4))},
        opset=19,
        w=normal(6, 2, 3, 2),
        b=normal(6),
    ),
    "Col2Im": one_node(
        "y = Col2Im <strides = [2, 1], pads = [1, 0, 0, 1]> (x, image, block)",
        {"x": ("N, 12, 12", normal(2, 12, 12))},
        image=[7, 4],
        block=[3, 2],
    ),
    "DFT": one_node(
        "y = DFT <inverse = 1> (x, length)", {"x": ("N, 6, 3, 2", normal(2, 6, 3, 2))}, opset=17, length=np.int64(8)
    ),
    "long DFT": one_node("y = DFT <onesided = 1> (x)", {"x": ("N, 1024, 1", normal(2, 1024, 1))}, opset=17),
    "long STFT": one_node(
        "y = STFT (x, step, window)", {"x": ("N, T, 1", normal(2, 2001, 1))}, step=np.int64(160), window=normal(1024)
    ),
    **{
        f"Bitwise{name} {dtype.__name__}": one_node(
            f"y = Bitwise{name} (x, z)",
            {
                "x": ("N", ints(np.iinfo(dtype).max, 9, dtype=dtype, low=np.iinfo(dtype).min)),
                "z": ("N", ints(np.iinfo(dtype).max, 10, dtype=dtype, low=np.iinfo(dtype).min)[1:]),
            },
            f"{_TYPES[dtype.__name__]} y",
        )
        for name in ("And", "Or", "Xor")
        for dtype in (I32, np.int8, U8)
    },
    "BitShift": one_node(
        't = BitShift <direction = "LEFT"> (x, n) u = BitwiseNot (t) y = BitShift <direction = "RIGHT"> (u, n)',
        {"x": STEPS["x"]},
        "uint8 y",
        n=U8([0, 1, 2, 3, 5, 7]),
    ),
    "sequences": one_node(
        "a = SplitToSequence <axis = 2> (x, three) b = SequenceErase (a, one) t = SequenceAt (a, one) c = "
        "SequenceInsert (b, t) y = ConcatFromSequence <axis = 2> (c)",
        ROWS,
        three=np.int64(3),
        one=np.int64(1),
    ),
    "a loop that builds a sequence": one_node(
        """empty = SequenceEmpty ()
        all = Loop <body = b (int64 i, bool c, seq(float[]) s) => (bool d, seq(float[]) t) {
            d = Identity (c) row = Gather <axis = 2> (x, i) t = SequenceInsert (s, row)
        }> (three, yes, empty)
        y = ConcatFromSequence <axis = 0, new_axis = 1> (all)""",
        ROWS,
        three=np.int64(3),
        yes=np.True_,
    ),
    "a loop whose item has another size than its start": one_node(
        """last, y = Loop <body = b (int64 i, bool c, float[] s) => (bool d, float[] t, float[] item) {
            d = Identity (c) t = Concat <axis = 1> (s, s) item = Neg (t)
        }> (one, yes, x)""",
        ROWS,
        one=np.int64(1),
        yes=np.True_,
    ),
    "FusedConv": one_node(
        f'y = {M}FusedConv <activation = "HardSigmoid", activation_params = [0.3, 0.4], pads = [1, 1, 1, 1]> (x, w, b)',
        IMAGE,
        w=normal(3, 4, 3, 3),
        b=normal(3),
    ),
    "FusedGemm": one_node(
        f'y = {M}FusedGemm <activation = "LeakyRelu", activation_alpha = 0.2, transB = 1> (x, w, b)',
        {"x": ("N, 3", normal(2, 3))},
        w=normal(4, 3),
        b=normal(4),
    ),
    "FusedMatMul": one_node(f"y = {M}FusedMatMul <transA = 1, alpha = 0.5> (x, x)", ROWS),
    "GELUs": one_node(
        f"a = {M}Gelu (x) c = {M}BiasGelu (a, b) d = {M}FastGelu (c, b) y = {M}QuickGelu (d)", ROWS, b=normal(8)
    ),
    "norms": one_node(
        f'a, "", "", sum = {M}SkipLayerNormalization (x, x, g, b, b) c = {M}SkipSimplifiedLayerNormalization '
        "(a, sum, g) y = SimplifiedLayerNormalization (c, g)",
        ROWS,
        opset=14,
        g=normal(8),
        b=normal(8, seed=1),
    ),
    "EmbedLayerNormalization": one_node(
        f"y, count = {M}EmbedLayerNormalization (ids, kinds, words, places, two, g, g, mask)",
        {
            "ids": ("N, S", ints(9, 2, 5)),
            "kinds": ("N, S", ints(2, 2, 5)),
            "mask": ("N, S", I32([[1] * 5, [1, 1, 0, 0, 0]])),
        },
        "float y, int32 count",
        words=normal(9, 8),
        places=normal(7, 8),
        two=normal(2, 8),
        g=normal(8),
    ),
    **{
        f"Attention {shape}": one_node(
            f"y = {M}Attention <num_heads = 2, unidirectional = {int(shape == 'N')}> (x, w, b, mask)",
            ROWS | {"mask": (shape, mask)},
            w=normal(8, 24) / 3,
            b=normal(24),
        )
        for shape, mask in (("N", I32([5, 2])), ("N, S", I32([[1] * 5, [1, 0, 1, 0, 0]])))
    },
    "MultiHeadAttention": one_node(
        f"y = {M}MultiHeadAttention <num_heads = 2> (x, z, z, b)",
        ROWS | {"z": ("N, T, 8", normal(2, 3, 8))},
        b=normal(24),
    ),
    "GroupQueryAttention prompt": grouped_attention(5, 0, do_rotary=1),
    "GroupQueryAttention step": grouped_attention(1, 6, do_rotary=1, rotary_interleaved=1),
    "GroupQueryAttention window": grouped_attention(1, 6, local_window_size=3),
    "RotaryEmbedding": one_node(
        f"y = {M}RotaryEmbedding (x, at, cos, sin)",
        {"x": ("N, S, 32", normal(2, 5, 32)), "at": ("N, S", ints(16, 2, 5, dtype=np.int64))},
        **ANGLES,
    ),
    "MatMulNBits": one_node(
        f"y = {M}MatMulNBits <K = 40, N = 3, bits = 4, block_size = 16> (x, w, s, zeros)",
        {"x": ("N, 40", normal(2, 40))},
        w=ints(256, 3, 3, 8, dtype=U8),
        s=normal(9),
        zeros=ints(256, 6, dtype=U8),
    ),
    "DynamicQuantizeMatMul": one_node(
        f"y = {M}DynamicQuantizeMatMul (x, w, s)", ROWS, w=ints(64, 8, 5, dtype=np.int8, low=-63), s=np.abs(normal(5))
    ),
    "scalers and a regression": one_node(
        f"""a = {ML}Imputer <imputed_value_floats = [0.5], replaced_value_float = nan> (x)
        b = {ML}Scaler <offset = [1.0, 2.0, 3.0], scale = [0.5, 2.0, 1.0]> (a) c = {ML}Normalizer <norm = "L2"> (b)
        y = {ML}LinearRegressor <targets = 2, coefficients = [1.0, 2.0, 3.0, -1.0, 0.5, 2.0],
            intercepts = [1.0, 0.0]> (c)""",
        FEATURES,
    ),
    "LinearClassifier": one_node(
        f"""label, y = {ML}LinearClassifier <classlabels_ints = [4, 9], coefficients = [1.0, 2.0, 3.0, -1.0, 0.5, 2.0],
        intercepts = [1.0, 0.0], post_transform = "SOFTMAX"> (x)""",
        {"x": ("N, 3", normal(9, 3))},
        "int64 label, float y",
    ),
    "trees": one_node(
        f"y = {ML}TreeEnsembleRegressor <{TREES}, {leaves('target', [0] * 5, [1.0, 2.0, 4.0, 8.0, 16.0])}, "
        "n_targets = 1, base_values = [0.5]> (x)",
        FEATURES,
    ),
    "trees of three classes": classifier([0, 1, 2, 1, 0], [0.6, 0.5, 0.7, 0.2, 0.3], "SOFTMAX"),
    "a forest of two classes": classifier([0] * 5, [0.1, 0.45, 0.2, 0.1, 0.35]),
    "boosted trees of two classes": classifier([0] * 5, [-1.0, 0.45, 0.2, 0.1, -0.35], "LOGISTIC"),
}
ON_INTEGERS = {
    "QLinearAdd": one_node(f"y = {M}QLinearAdd (x, s, p, z, t, q, t, p)", STEPS, "uint8 y", **SCALES),
    "QLinearMul": one_node(f"y = {M}QLinearMul (x, s, p, z, t, q, t, p)", STEPS, "uint8 y", **SCALES),
    "QLinearConcat": one_node(f"y = {M}QLinearConcat <axis = 1> (t, p, x, s, p, z, t, q)", STEPS, "uint8 y", **SCALES),
    "QLinearLeakyRelu": one_node(
        f"y = {M}QLinearLeakyRelu <alpha = 0.2> (x, s, p, t, q)", {"x": STEPS["x"]}, "uint8 y", **SCALES
    ),
    "QLinearGlobalAveragePool": one_node(
        f"y = {M}QLinearGlobalAveragePool <channels_last = 1> (x, s, p, t, q)",
        {"x": ("N, 3, 3, 2", ints(256, 2, 3, 3, 2, dtype=U8))},
        "uint8 y",
        **SCALES,
    ),
    "QGemm": one_node(
        f"y = {M}QGemm (x, s, p, w, tiny, zero, b, t, q)",
        {"x": STEPS["x"]},
        "uint8 y",
        w=ints(60, 6, 4, dtype=np.int8, low=-60),
        tiny=0.01,
        zero=np.int8(0),
        b=ints(900, 4),
        **SCALES,
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_it_agrees_with_onnx_runtime(case):
    data, feed = CASES[case]
    assert_agrees(data, imported(data), feed)


@pytest.mark.parametrize("case", ON_INTEGERS)
def test_integers_are_within_a_step(case):
    data, feed = ON_INTEGERS[case]
    [[got]], [want] = run(imported(data), [feed]), on_onnx_runtime(data, feed)
    assert np.abs(got.astype(int) - want).max() <= 1


def test_an_integer_product_runs_on_the_hybrid_kernel_and_is_exact():
    data, feed = one_node(
        "y = MatMulInteger (x, w, p)",
        {"x": ("N, 64", ints(90, 5, 64, dtype=U8, low=70))},
        "int32 y",
        w=ints(64, 64, 7, dtype=np.int8, low=-63),
        p=U8(3),
    )
    converted = imported(data)
    [layer] = (op for op in tflite.read_bytes(converted).ops() if op.kind.name == "FULLY_CONNECTED")
    assert layer.inputs[1].data.dtype == np.int8
    assert_agrees(data, converted, feed, within=0)


def squeezing(otherwise="Identity (x)"):
    return model(
        f"""(float[N, 3, T] x) => (float[] y) {{
            length = Shape <start = 2> (x) is_one = Equal (length, one)
            t = If (is_one) <then_branch = a () => (float[] r) {{ r = Squeeze (x, two) }},
                else_branch = b () => (float[] s) {{ s = {otherwise} }}>
            y = Neg (t)
        }}""",
        one=[1],
        two=[2],
        five=normal(5, 1),
    )


@pytest.mark.parametrize(("otherwise", "cause"), [("Identity (x)", "another rank"), ("Gemm (x, five)", "is invalid")])
def test_one_branch_stays_and_the_other_fails_aloud(otherwise, cause, result_of, tmp_path):
    result = result_of(squeezing(otherwise))
    assert any(cause in each.sentence for each in result.findings if each.code == "conversion-narrower")
    assert close(called(tmp_path / "out.tflite", x := normal(2, 3, 1)), [-x[..., 0]])
    assert isinstance(called(tmp_path / "out.tflite", normal(2, 3, 2)), Failed)


def by_rate():
    return model(
        """(float[N] x, int64 sr, float gain) => (float[N] y) {
            is_wide = Equal (sr, wide)
            t = If (is_wide) <then_branch = a () => (float[] r) { r = Neg (x) },
                else_branch = b () => (float[] s) { s = Unique (x) }>
            y = Mul (t, gain)
        }""",
        wide=np.int64(16000),
        gain=2.0,
    )


def test_a_fixed_input_folds_its_branches(result_of, made):
    with pytest.raises(CannotConvert, match=r"Unique .* outputs="):
        result_of(by_rate())
    result = result_of(by_rate(), {"x": normal(2, 5), "sr": np.int64([16000] * 2)}, fix=["sr:16000"])
    assert [name for name, _ in made().signatures[0].inputs] == ["x"]
    assert "IF" not in kinds(made())
    assert result.conversion.compared
    assert "'gain'" in result.conversion.notes[-1]


@pytest.mark.parametrize(
    ("entry", "words"), [("rate:1", "'sr'"), ("sr:0.5", "does not fit int64"), ("sr:[1,2]", "does not fit")]
)
def test_a_value_that_does_not_fit(entry, words, result_of):
    with pytest.raises(InvalidOption, match=words):
        result_of(by_rate(), fix=[entry])


def test_an_input_of_a_tflite_file_is_fixed_too(g, result_of, tmp_path):
    x, gain = g.input(4), g.input(1)
    assert result_of(g.file(g.mul(x, g.exp(gain))), fix=[f"{gain.name}:0"]).verification.status == "verified"
    assert close(called(tmp_path / "out.tflite", normal(4)), [normal(4)])


def noisy():
    return model(
        """(float[N, 4] x) => (float[N, 4] y) {
            a = RandomNormalLike <scale = 0.5, mean = 1.0> (x) b = RandomUniform <shape = [4], high = 3.0> ()
            c = Mul (a, b) d = Transpose (c) e = Transpose (d) y = Add (e, x)
        }"""
    )


def test_both_sides_get_the_same_noise_and_the_result_draws_its_own(result_of, tmp_path):
    result = result_of(noisy(), require="verified")
    assert result.conversion.largest_error < 1e-5
    assert not close(*(called(tmp_path / "out.tflite", normal(2, 4)) for _ in range(2)))


def test_wrong_noise_is_seen(result_of, monkeypatch):
    drawn = TRANSLATIONS["RandomNormalLike"]
    monkeypatch.setitem(TRANSLATIONS, "RandomNormalLike", lambda node: emit.mul(drawn(node), 2))
    with pytest.raises(CannotConvert, match="is off from ONNX Runtime"):
        result_of(noisy())


def test_a_list_sets_the_free_size_of_a_fixed_input(g, result_of, tmp_path):
    x, rows = g.input(2), g.input(None, 2)
    model = g.file(g.add(x, g.sum(rows, [0])))
    result_of(model, fix=[f"{rows.name}:[1,2,3,4,5,6]"])
    assert close(called(tmp_path / "out.tflite", np.float32([0, 0])), [np.float32([9, 12])])
    for entries in (["1"], ["[1,2,3]"], ["[1e99,0]"], ["[1,2]", "[3,4]"]):
        with pytest.raises(InvalidOption, match="fix"):
            result_of(model, fix=[f"{rows.name}:{entry}" for entry in entries])
