"""MediaPipe's .task bundles."""

import io
import struct
import zipfile

import pytest

from api_schemas import InspectOptions
from service.errors import InvalidModel, InvalidOption
from service.formats import bundle, tflite
from service.inspection import inspect
from tests.calls import result_url
from tests.graphs import GraphMaker, assert_same_results, kinds


def packed(members, alignment=1, compression=zipfile.ZIP_STORED):
    file = io.BytesIO()
    file.write(b"\0\0")
    with zipfile.ZipFile(file, "w") as archive:
        for name, data in members.items():
            entry = zipfile.ZipInfo(name)
            padding = -(file.tell() + 34 + len(name)) % alignment
            entry.extra = struct.pack("<HH", 0xD935, padding) + bytes(padding)
            archive.writestr(entry, data, compression)
    return file.getvalue()


def members_of(data):
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


@pytest.fixture
def lean():
    g = GraphMaker()
    return g.file(g.tanh(g.input(1, 4)))


@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_each_model_is_optimized_and_the_rest_is_kept(wasteful, lean, result_of, tmp_path, compression):
    given = {"a.tflite": wasteful, "labels.txt": b"cat\n", "inner.task": packed({"b": wasteful}), "c.tflite": lean}
    result = result_of(packed(given, 64, compression), require=["verified"])
    data = (tmp_path / "out.tflite").read_bytes()
    made = members_of(data)
    assert (data[:4], list(made), made["labels.txt"], made["c.tflite"]) == (b"\0\0PK", list(given), b"cat\n", lean)
    for model in (made["a.tflite"], members_of(made["inner.task"])["b"]):
        assert kinds(tflite.read_bytes(model)) == ["CONV_2D"]
        assert_same_results(wasteful, model)
    if compression == zipfile.ZIP_STORED:
        assert {data.rindex(made["c.tflite"]) % 64, data.index(made["inner.task"]) % 64} == {0}
    assert [(each.name, each.first_subgraph) for each in result.members] == [
        ("a.tflite", 0),
        ("inner.task/b", 1),
        ("c.tflite", 2),
    ]
    assert (result.diff.before.ops, result.diff.after.ops, result.model.bytes) == (7, 3, len(data))
    assert len({node.id for node in result.diff.graph_after}) == len(result.diff.graph_after)


def test_with_nothing_to_gain_it_comes_back_byte_for_byte(lean, result_of):
    result = result_of(packed({"a.tflite": lean}))
    assert (result.verification.status, result.model) == ("unchanged", result.input)


def test_the_verdict_is_that_of_the_worst_model(g, gpu, lean, result_of):
    refused = g.file(g.custom("Mystery", g.input(1, 4)))
    found = result_of(packed({"a.tflite": lean, "b.tflite": refused}), target="gpu").accelerator
    assert (found.verdict, found.classic.verdict, found.classic.ops[0].subgraph) == ("unasked", "partial", 1)
    assert found.sentence.startswith("b.tflite: ")


def test_over_http(embedded, wasteful):
    answer = embedded.post("/v1/optimize", content=packed({"<b>.tflite": wasteful}))
    assert "model.task" in answer.headers["Content-Disposition"]
    page = embedded.get(f"{result_url(answer)}/diff?format=html").text
    assert "&lt;b&gt;.tflite" in page


def test_errors_name_their_cause(wasteful, result_of, saved):
    task = packed({"a.tflite": wasteful})
    with pytest.raises(InvalidModel, match=r"b\.tflite: The file is truncated"):
        result_of(packed({"a.tflite": wasteful, "b.tflite": wasteful[:200]}))
    with pytest.raises(InvalidModel, match="zip that cannot be read"):
        result_of(task[:-30])
    with pytest.raises(InvalidOption, match="quantize is about one model"):
        result_of(task, quantize="fp16")
    with pytest.raises(InvalidModel, match="bundle of models"):
        inspect(saved(task), InspectOptions())
    for _ in range(bundle.MOST_NESTING):
        task = packed({"inner.task": task})
    with pytest.raises(InvalidModel, match="over the limit"):
        result_of(task)
