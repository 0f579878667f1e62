import re
import subprocess
import sys

import numpy as np
import pytest

from service.convert.tensorflow.passes import PASSES, PIPELINES
from service.errors import CannotConvert, InvalidModel, InvalidOption, UnsafeGraph
from tests.calls import result_url
from tests.conftest import ROOT, need_extra
from tests.extras import exports
from tests.graphs import kinds, run

EXAMPLES = ROOT / "examples/tensorflow"


@pytest.fixture(scope="module", autouse=True)
def _extra():
    need_extra("tensorflow")


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    return exports.export("tensorflow", tmp_path_factory.mktemp("exports"))


@pytest.fixture
def out(tmp_path):
    return (tmp_path / "out.tflite").read_bytes


def test_a_keras_model_comes_back_wholly_on_the_gpu(gpu, exported, result_of, made, out):
    result = result_of((exported / "keras.zip").read_bytes(), target="gpu", require=["full", "verified"])
    assert (result.conversion.compared, result.pinned[0].type) == (True, "float32[1,16,16,3]")
    assert not {"SPACE_TO_BATCH_ND", "SHAPE"} & set(kinds(made()))
    truth = np.load(exported / "keras.npz")
    np.testing.assert_allclose(run(out(), [[truth["x"]]])[0][0], truth["y"], atol=1e-4)


@pytest.mark.parametrize(
    ("name", "options"), [("frozen.pb", {"inputs": "x", "outputs": "y"}), ("frozen.pbtxt", {}), ("v1.zip", {})]
)
def test_tensorflow_1_formats(exported, result_of, made, name, options):
    data = (exported / name).read_bytes()
    data = b"\xef\xbb\xbf# A comment\r\n" + data.replace(b"\n", b"\r\n") if name.endswith("txt") else data
    assert result_of(data, **options).conversion.compared
    assert kinds(made()) == ["FULLY_CONNECTED"]
    assert not made().graphs[0].inputs[0].is_static


def test_each_signature_is_converted_and_compared(exported, result_of, made):
    assert result_of((exported / "two.zip").read_bytes()).conversion.compared
    assert {each.key: [name for name, _ in each.outputs] for each in made().signatures} == {
        "scale": ["output_0"],
        "split": ["high", "low"],
    }


def test_a_graphdef_through_a_pipeline(exported, result_of, out):
    result = result_of((exported / "frozen.pb").read_bytes(), pipeline="functional")
    assert result.diff.before.ops_by_kind["tf_executor.island"] > 3
    assert "tf_executor" not in out().decode()
    assert {"tf.MatMul", "tf.Relu"} <= set(result.diff.after.ops_by_kind)


@pytest.mark.parametrize(("name", "op"), [("writer", "WriteFile"), ("restorer", "RestoreV2")])
def test_a_saved_model_that_touches_files_is_refused_unrun(exported, result_of, name, op):
    with pytest.raises(UnsafeGraph, match=op):
        result_of((exported / f"{name}.zip").read_bytes())
    assert not (exported / "written").exists()


def test_a_graphdef_that_reaches_outside_is_refused(result_of):
    ops = [
        "ReadFile",
        "PyFuncStateless",
        "EagerPyFunc",
        "ImmutableConst",
        "MatchingFiles",
        "TextLineDataset",
        "SaveV2",
        "Novel",
    ]
    text = "".join(f'node {{ name: "n{index}" op: "{op}" }}' for index, op in enumerate(ops))
    with pytest.raises(UnsafeGraph) as refusal:
        result_of(text.encode())
    assert [op for op in ops if op not in str(refusal.value)] == ["SaveV2"]


def test_mlir_that_reaches_outside_is_refused(result_of):
    text = b"""func.func @main(%p: tensor<!tf_type.string>) {
        %0 = "tf.MatchingFiles"(%p) : (tensor<!tf_type.string>) -> tensor<?x!tf_type.string>
        func.return
    }"""
    with pytest.raises(UnsafeGraph, match="MatchingFiles"):
        result_of(text)


@pytest.mark.parametrize(
    ("text", "options", "error", "cause"),
    [
        (b'node { name: "x" op: "Placeholder" }\nnode { nam: "y" }', {}, InvalidModel, "line 2, column 8"),
        (b'node { name: "x" op: "Abs" }', {"outputs": "y"}, InvalidOption, "no node 'y'. It ends in: 'x'"),
        (
            b'func.func @main() {\n  %0 = "tf.Abs"(%x) : (tensor<f32>) -> tensor<f32>\n}',
            {},
            InvalidModel,
            "line 2, column 17",
        ),
        (
            b"""node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } } }
            node { name: "y" op: "Cholesky" input: "x" attr { key: "T" value { type: DT_FLOAT } } }""",
            {"shape": ["3x3"]},
            CannotConvert,
            "no form of tf.Cholesky",
        ),
    ],
    ids=["graphdef syntax", "output", "mlir syntax", "op"],
)
def test_faults_are_named(result_of, text, options, error, cause):
    with pytest.raises(error, match=cause):
        result_of(text, **options)


def ops_in(text):
    return re.findall(r'(?:= "?|^ +"?)(?:tf\.|(?=tf_))([\w.]+)', text, re.MULTILINE)


def hoisted(text):
    before, inside = map(ops_in, text.split("tf_device.replicate"))
    return before == ["Shape", "Shape", "Cast", "Const", "Fill"] and inside == ["AddV2", "RealDiv", "tf_device.return"]


EXPECTED = {
    "hoist": hoisted,
    "standard": lambda text: ops_in(text) == ["Const", "Tanh", "AddV2", "Mul"] and "4.0" in text,
    "functional": lambda text: ops_in(text) == ["Tanh", "Sigmoid", "Mul"],
    "replicas": lambda text: "replicate" not in text and re.findall(r'Tanh"\((%\w+)', text) == ["%arg0", "%arg1"],
    "tensors": lambda text: not re.search("resource|variant|TensorList|Stack|Variable", text) and "AddV2" in text,
    "layout": lambda text: ops_in(text) == ["Conv2D", "Relu"] and "NHWC" in text,
    "clusters": lambda text: ops_in(text) == ["tf_device.launch", "Tanh", "Mul", "tf_device.return", "Exp"],
    "partitions": lambda text: ops_in(text) == ["TPUReplicatedInput", "TPUReplicatedInput", "TPUPartitionedInputV2"],
}


@pytest.mark.parametrize("name", [name for name in PIPELINES if name != "tpu"])
def test_each_pipeline_on_its_example(result_of, out, name):
    result = result_of((EXAMPLES / f"{name}.mlir").read_bytes(), pipeline=name)
    assert EXPECTED[name](out().decode()), out().decode()
    assert [change.rule for change in result.diff.changes] == [each.name for each in PIPELINES[name]]
    assert (
        sum(sum(change.op_counts.values()) for change in result.diff.changes)
        == result.diff.after.ops - result.diff.before.ops
    )
    assert (result.conversion.compared, result.verification.status) == (False, "unchecked")


def test_the_wheel_has_every_allowed_pass():
    program = (
        "import sys, tensorflow as tf; [tf.mlir.experimental.run_pass_pipeline('module {}', p) for p in sys.argv[1:]]"
    )
    spellings = [each.spelling for each in PASSES.values() if not each.for_tpu and "promote" not in each.name]
    done = subprocess.run([sys.executable, "-c", program, *spellings], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr


def test_the_diff_by_pass_over_http(embedded):
    answer = embedded.post("/v1/optimize?pipeline=layout", content=(EXAMPLES / "layout.mlir").read_bytes())
    text = embedded.get(f"{result_url(answer)}/diff?format=text").text
    assert re.search(r"canonicalize @@.*\n -\d tf.Const", text)
    assert re.search(r'\n\+.*"tf.Conv2D".*NHWC', text)
    assert "results were not compared" in embedded.get(f"{result_url(answer)}?format=markdown").text
