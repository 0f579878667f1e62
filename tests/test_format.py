import io
import struct
import zipfile
from contextlib import suppress

import flatbuffers
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from api_schemas import OptimizeOptions
from service.errors import InvalidModel
from service.formats import tflite
from service.ir.text import model_text
from service.optimize import optimize
from tests.conftest import shared_models
from tests.graphs import GraphMaker, assert_same_results, kinds
from tests.schema_objects import meaning, packed, record, schema, unpacked, with_metadata


def round_trip(data):
    return tflite.write_bytes(tflite.read_bytes(data))


@pytest.fixture
def optimized(saved, tmp_path):
    def run(data, **options):
        result = optimize(saved(data), tmp_path / "out.tflite", OptimizeOptions(**options))
        return (tmp_path / "out.tflite").read_bytes(), result

    return run


@pytest.mark.parametrize("path", shared_models("published", "exported", "field", "upstream"))
def test_a_real_file_is_written_back_whole(path):
    data = path.read_bytes()
    assert meaning(round_trip(data)) == meaning(data)


def test_weights_are_aligned_to_16_bytes(wasteful):
    data = round_trip(packed(unpacked(wasteful)))
    stored = [buffer.data.tobytes() for buffer in unpacked(data).buffers if buffer.data is not None]
    assert {data.index(content) % 16 for content in stored} == {0}


def test_an_opcode_in_the_old_field_alone(wasteful):
    model = unpacked(wasteful)
    for code in model.operatorCodes:
        code.builtinCode = 0
    assert kinds(tflite.read_bytes(packed(model))) == ["CONV_2D", "MUL", "RELU"]


def test_blockwise_scales_follow_their_tensors(g, optimized):
    x = g.input(1, 32)
    table = g.int8_weights(2, 32)
    table.name = "table"
    model = unpacked(g.file(g.relu(g.add(x, x)), g.custom("Use", table)))
    tensors = model.subgraphs[0].tensors
    quantization = next(tensor for tensor in tensors if tensor.name == b"table").quantization
    quantization.detailsType = schema.QuantizationDetails.BlockwiseQuantization
    quantization.details = record("BlockwiseQuantization", scales=len(tensors), zeroPoints=-1, blockSize=32)
    tensors.append(record("Tensor", name="scales", shape=[2, 1], type=1, buffer=len(model.buffers)))
    model.buffers.append(record("Buffer", data=[1, 2, 3, 4]))
    after = unpacked(optimized(packed(model))[0]).subgraphs[0].tensors
    assert len(after) < len(tensors)
    assert after[next(t for t in after if t.name == b"table").quantization.details.scales].name == b"scales"


def test_buffers_behind_the_flatbuffer_stay_there(wasteful, optimized):
    model, behind, start = unpacked(wasteful), b"", 4096
    for tensor in model.subgraphs[0].tensors:
        if (buffer := model.buffers[tensor.buffer]).data is not None:
            buffer.offset, buffer.size = start + len(behind), len(buffer.data)
            behind, buffer.data = behind + buffer.data.tobytes(), None
    before = packed(model).ljust(start, b"\0") + behind
    assert meaning(round_trip(before)) == meaning(before)
    after, _ = optimized(before)
    assert [buffer.offset % 16 for buffer in unpacked(after).buffers if buffer.size] == [0, 0]
    assert_same_results(before, after)


def with_labels(data):
    file = io.BytesIO(data)
    with zipfile.ZipFile(file, "a") as archive:
        archive.writestr("labels.txt", "cat\ndog\n")
    return file.getvalue()


def test_packed_files_survive_with_offsets_from_the_start_of_the_file(wasteful, optimized):
    after, result = optimized(with_labels(wasteful))
    assert result.diff.after.ops == 1
    assert zipfile.ZipFile(io.BytesIO(after)).read("labels.txt") == b"cat\ndog\n"
    directory = struct.unpack_from("<I", after, after.rindex(b"PK\5\6") + 16)[0]
    assert after[struct.unpack_from("<I", after, directory + 42)[0] :].startswith(b"PK\3\4")


def test_a_cut_off_zip_is_not_dropped_in_silence(wasteful):
    with pytest.raises(InvalidModel, match="zip"):
        tflite.read_bytes(with_labels(wasteful)[:-30])


def metadata_of(data):
    return {entry["name"]: entry["buffer"] for entry in meaning(data)["metadata"]}


def test_metadata_is_kept_and_a_memory_plan_made_true(wasteful, optimized):
    count = len(unpacked(wasteful).subgraphs[0].tensors)
    planned = with_metadata(
        wasteful, "OfflineMemoryAllocation", struct.pack(f"<{3 + count}i", 1, 0, count, *[0] * count)
    )
    after, result = optimized(with_metadata(planned, "mine", b"\1\2\3"))
    count = len(unpacked(after).subgraphs[0].tensors)
    assert metadata_of(after)[b"mine"] == b"\1\2\3"
    assert np.frombuffer(metadata_of(after)[b"OfflineMemoryAllocation"], "<i4").tolist() == [1, 0, count, *[-1] * count]
    assert "memory plan" in result.warnings[0]


def test_control_edges_follow_their_ops(g, optimized):
    x = g.input(4)
    before = g.file(g.relu(g.add(x, x)), g.sin(x), g.cos(x))
    after, _ = optimized(with_metadata(before, "model_control_dependencies", [1, 1, 1, 2 * 2, 2 * 3]))
    assert kinds(tflite.read_bytes(after)) == ["ADD", "SIN", "COS"]
    assert list(metadata_of(after)[b"model_control_dependencies"]) == [1, 1, 1, 2 * 1, 2 * 2]


def test_a_file_with_a_newer_field_comes_back_as_it_is(wasteful, optimized):
    class LaterOptions:
        def Pack(self, builder: flatbuffers.Builder):
            builder.StartObject(20)
            builder.PrependInt32Slot(19, 7, 0)
            return builder.EndObject()

    model = unpacked(wasteful)
    model.subgraphs[0].operators[1].builtinOptions = LaterOptions()
    after, result = optimized(packed(model))
    assert after == packed(model)
    assert "newer" in result.warnings[0]


def test_a_new_op_gets_the_lowest_version_that_serves(g, optimized):
    x = g.space_to_batch_nd(g.input(1, 8, 8, 2), [2, 2], [[0, 0], [0, 0]])
    y = g.depthwise_conv_2d(x, g.weights(1, 3, 3, 2), g.weights(2), padding=1)
    after, result = optimized(g.file(g.batch_to_space_nd(y, [2, 2], [[0, 0], [0, 0]])))
    assert [code.version for code in unpacked(after).operatorCodes] == [2]
    assert metadata_of(after)[b"min_runtime_version"].rstrip(b"\0") == b"1.12.0"
    assert "needs LiteRT 1.12.0" in result.warnings[0]


@pytest.mark.parametrize(
    ("head", "named"),
    [
        (b"", "empty"),
        (b"\x08\x01\x12\x8a\x05", "saved_model.pb"),
        (b"\x89HDF\r\n\x1a\n\0\0", "Keras"),
        (b"PK\3\4" + bytes(26) + b"metadata.json{", "Keras"),
        (b"\xef\xbb\xbf\n<!DOCTYPE html><html>", "HTML"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00", "Git LFS"),
        (b"model.tflite", "put @"),
    ],
)
def test_other_files_are_called_what_they_are(head, named):
    with pytest.raises(InvalidModel, match=named):
        tflite.read_bytes(head)


def test_every_truncation_is_refused_or_loses_nothing(wasteful):
    for length in range(len(wasteful)):
        with suppress(InvalidModel):
            assert round_trip(wasteful[:length]) == round_trip(wasteful)


def varied_model():
    g = GraphMaker()
    x = g.relu(g.add(g.conv(g.pad(g.input(1, 4, 4, 1), [[0, 0], [1, 1], [1, 1], [0, 0]]), 2, padding=1), 1.0))
    y = g.transpose(g.pack(g.unpack(g.squeeze(x), 2), 0), [1, 2, 0])
    return g.file(g.mean(g.concatenation(*g.split(y, 2, 0), axis=0), [1]))


VARIED = varied_model()


@settings(max_examples=300)
@given(st.dictionaries(st.integers(0, len(VARIED) - 1), st.sampled_from([0, 1, 2, 3, 7, 128, 255]), max_size=4))
def test_a_damaged_file_is_refused_or_optimized(tmp_path_factory, damage):
    path = tmp_path_factory.getbasetemp() / "damaged.tflite"
    path.write_bytes(bytes(damage.get(at, byte) for at, byte in enumerate(VARIED)))
    with suppress(InvalidModel):
        optimize(path, path.with_suffix(".out"), OptimizeOptions(verify=False))
        assert model_text(tflite.read(path.with_suffix(".out")))


def test_a_copy_is_written_alike_and_edited_apart(g):
    def body(g, turn, x):
        return g.add(turn, 1), g.dense(x, 4)

    data = g.file(g.loop(lambda g, turn, x: [g.less(turn, 3)], body, 0, g.input(1, 4))[1])
    model = tflite.read_bytes(data)
    twin = tflite.copy(model)
    assert tflite.write_bytes(twin) == data
    for graph in twin.graphs:
        for op in list(graph.ops):
            graph.remove(op)
    assert tflite.write_bytes(model) == data
