"""TFLITE_METADATA stays true of the interface."""

import io
import zipfile

import numpy as np
import pytest

from service.errors import InvalidOption
from service.formats import tflite
from service.formats.tflite import app_schema
from service.formats.tflite.app_schema import AXIS_CALIBRATION, AXIS_LABELS, BOUNDING_BOX, FEATURE, IMAGE, VALUE_LABELS
from service.formats.tflite.flat import Source
from service.ir.types import Buffer
from tests.conftest import shared_models
from tests.graphs import int8
from tests.interface.calls import called
from tests.interface.test_recurrent import sequence_lstm
from tests.quantization.models import named

LABELS = {"name": "labels.txt", "type": AXIS_LABELS}
FILES = {"readme": "about", "labels.txt": "a\nb\nc\nd\ne", "scales.csv": "1,1,1\n\n3,3,3\n4,4,4\n\n"}


def described(g, *results, content=None, **subgraph):
    model = g.model(*results)
    model.metadata.append(("TFLITE_METADATA", Buffer(content or app_schema.write({"subgraphs": [subgraph]}))))
    with zipfile.ZipFile(file := io.BytesIO(tflite.write_bytes(model)), "a") as archive:
        for name, text in FILES.items():
            archive.writestr(name, text)
    return file.getvalue()


def stored(model):
    return dict(model.metadata)["TFLITE_METADATA"].bytes


@pytest.fixture
def after(result_of, made, tmp_path):
    """The main graph's metadata in the result, and its packed files."""

    def changed(data, **options):
        result_of(data, **options)
        with zipfile.ZipFile(tmp_path / "out.tflite") as archive:
            assert all(entry.compress_type == zipfile.ZIP_STORED for entry in archive.infolist())
            files = {name: archive.read(name).decode() for name in archive.namelist()}
        return app_schema.read(Source(stored(made())))["subgraphs"][0], files

    return changed


def content(kind, axes=None, **properties):
    span = {"range": {"min": axes[0], "max": axes[1]}} if axes else {}
    return {"properties_type": kind, "properties": properties, **span}


def scores(g, name="scores"):
    return named(g.tanh(g.input(1, 3, 5)), name)


def test_a_dropped_output_leaves_the_list_and_its_groups(g, after):
    groups = [{"name": "pair", "tensor_names": ["A", "C"]}, {"name": "alone", "tensor_names": ["A"]}]
    data = described(
        g, *(scores(g, name) for name in "abc"), outputs=[{"name": name} for name in "ABC"], output_groups=groups
    )
    found, files = after(data, drop="a")
    assert found == {"outputs": [{"name": "B"}, {"name": "C"}], "output_groups": [groups[0] | {"tensor_names": ["C"]}]}
    assert files == FILES


def test_new_tensors_get_entries(g, after):
    found, _ = after(described(g, *sequence_lstm(g), inputs=[{"name": "X"}], outputs=[{"name": "Y"}]), io="state")
    assert [each["name"] for each in found["inputs"]] == ["X", "state0_in", "state1_in"]
    assert [each["name"] for each in found["outputs"]] == ["Y", "state0_out", "state1_out"]


@pytest.fixture
def classifier(g):
    tensor = {
        "dimension_names": ["batch", "row", "class"],
        "stats": {"max": [1.0, 2, 3, 4, 5], "min": [0.0]},
        "units": [{"options_type": app_schema.NORMALIZATION, "options": {"mean": [5.0, 6, 7, 8, 9], "std": [2.0]}}],
        "files": [LABELS, {"name": "scales.csv", "type": AXIS_CALIBRATION}],
    }
    return described(g, scores(g), inputs=[{"name": "x"}], outputs=[tensor])


def test_what_is_listed_for_each_class_is_cut_with_the_classes(classifier, after):
    found, files = after(classifier, take=["[:,0,1::2]"])
    [tensor] = found["outputs"]
    assert (tensor["dimension_names"], tensor["stats"]) == (["batch", "class"], {"max": [2, 4], "min": [0]})
    assert tensor["units"][0]["options"] == {"mean": [6, 8], "std": [2]}
    assert list(files.items()) == [("readme", "about"), ("labels.txt", "b\nd\n"), ("scales.csv", "\n4,4,4\n")]


def test_a_cut_along_another_axis_leaves_all_as_it_was(classifier, result_of, made):
    assert len(result_of(classifier, take=["[:,1:]"]).interface_changes) == 1
    assert stored(made()) == stored(tflite.read_bytes(classifier))


def test_a_class_chosen_at_run_time_has_no_label(classifier, after, result_of):
    found, files = after(classifier, take=["[:,:,which]"])
    assert found["inputs"] == [{"name": "x"}, {"name": "which"}]
    assert found["outputs"] == [
        {"dimension_names": ["batch", "row"], "stats": {"max": [5], "min": [0]}, "units": [], "files": []}
    ]
    assert files == FILES
    assert "no longer gives 'scores' its file 'labels.txt'" in str(
        result_of(classifier, take=["[:,:,which]"]).interface_changes
    )


def test_a_file_that_two_outputs_share_is_cut_for_one(g, after):
    data = described(g, scores(g, "a"), scores(g, "b"), outputs=[{"files": [LABELS]}] * 2)
    found, files = after(data, take=["a[...,3:]"])
    assert [files[tensor["files"][0]["name"]] for tensor in found["outputs"]] == ["d\ne", FILES["labels.txt"]]


@pytest.mark.parametrize(
    ("take", "boxes", "is_grouped"),
    [
        (["boxes[:,:2]", "scores[:,:2]"], content(BOUNDING_BOX, (2, 2), type=1), True),
        (["boxes[:,:2]"], content(BOUNDING_BOX, (2, 2), type=1), False),
        (["boxes[0]", "scores[0]"], content(BOUNDING_BOX, (1, 1), type=1), True),
        (["boxes[:,:,:2]"], content(FEATURE, (2, 2)), True),
    ],
)
def test_a_detector_s_boxes_and_groups(g, after, take, boxes, is_grouped):
    files = [{"name": "scales.csv", "type": AXIS_CALIBRATION}, LABELS | {"type": VALUE_LABELS}]
    tensors = [{"name": "B", "content": content(BOUNDING_BOX, (2, 2), type=1)}, {"name": "S", "files": files}]
    results = named(g.tanh(g.input(1, 5, 4)), "boxes"), named(g.tanh(g.input(1, 5)), "scores")
    found, packed = after(
        described(g, *results, outputs=tensors, output_groups=[{"tensor_names": ["B", "S"]}]), take=take
    )
    assert (found["outputs"][0]["content"], bool(found["output_groups"]), packed) == (boxes, is_grouped, FILES)


def test_axes_that_move_take_their_names_and_the_range_along(g, after):
    image = {"dimension_names": list("nchw"), "content": content(IMAGE, (2, 3), color_space=1)}
    clip = {"dimension_names": list("nthwc"), "content": content(IMAGE, (2, 4), color_space=1)}
    results = g.tanh(g.input(1, 3, 6, 8)), g.tanh(g.input(1, 2, 6, 8, 3))
    found, _ = after(described(g, *results, inputs=[image, clip]), io="nhwc,flatten")
    assert found["inputs"] == [
        {"dimension_names": list("nhwc"), "content": content(IMAGE, (1, 2), color_space=1)},
        {"dimension_names": ["n_t", *"hwc"], "content": content(IMAGE, (1, 3), color_space=1)},
    ]


def test_an_image_s_default_size_follows_a_pin_and_a_cut(g, after):
    def image(height, width):
        return [{"content": content(IMAGE, color_space=1, default_size={"width": width, "height": height})}]

    data = described(g, g.tanh(g.input(1, None, None, 3)), inputs=image(32, 32), outputs=image(32, 32))
    assert after(data, shape=["1x6x8x3"])[0] == {"inputs": image(6, 8), "outputs": image(6, 8)}
    assert after(data, take=["[:,::2]"])[0] == {"inputs": image(32, 32), "outputs": image(16, 32)}
    assert after(data, take=["[...,:1]"])[0]["outputs"] == [{"content": content(FEATURE)}]


def test_statistics_are_in_the_stored_numbers_and_a_normalization_in_real_ones(g, after):
    units = [{"options_type": app_schema.NORMALIZATION, "options": {"mean": [127.5], "std": [127.5]}}]
    result = g.relu(g.quantize(g.input(1, 4), like=int8(0.01, 50)), like=int8(0.01, 50))
    data = described(g, result, inputs=[{"units": units, "stats": {"max": [1.0], "min": [-1.0]}}])
    assert after(data, io="quantize")[0]["inputs"] == [{"units": units, "stats": {"max": [127], "min": [-50]}}]


def test_metadata_that_is_newer_is_not_rewritten_with_a_loss(g, result_of, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setitem(app_schema._TABLES["Subgraph"], "novelty", "text")
        data = described(g, scores(g, "a"), scores(g, "b"), outputs=[{}, {}], novelty="kept")
    result_of(data, take=["a[:,1:]"])
    with pytest.raises(InvalidOption, match="fields newer"):
        result_of(data, drop="a")


def test_what_cannot_be_read_stays_and_is_named(g, result_of, made):
    result = result_of(described(g, scores(g), content=b"\xff\xff\0\0M001"), take=["[0]"])
    assert result.interface_changes[-1] == "TFLITE_METADATA cannot be read, and stays as it was."
    assert stored(made()) == b"\xff\xff\0\0M001"


def test_damaged_metadata_never_ends_in_a_crash(classifier, result_of):
    whole, random = bytes(stored(tflite.read_bytes(classifier))), np.random.default_rng(0)
    for _ in range(40):
        damaged = bytearray(whole)
        damaged[random.integers(len(whole))] = random.integers(256)
        try:
            result_of(classifier.replace(whole, damaged), take=["[:,0,1:]"], verify=False)
        except InvalidOption as error:
            assert "fields newer" in str(error)


@pytest.mark.parametrize("path", shared_models("published"))
def test_published_metadata_is_read_whole(path):
    for buffer in (buffer for name, buffer in tflite.read(path).metadata if name == "TFLITE_METADATA"):
        record = app_schema.read(source := Source(buffer.bytes))
        assert not source.newer
        assert app_schema.read(Source(memoryview(app_schema.write(record)))) == record


def test_pixels_take_their_normalization_from_the_metadata_which_then_asks_for_none(g, after, tmp_path):
    def unit(mean, std):
        return {"options_type": app_schema.NORMALIZATION, "options": {"mean": [mean], "std": [std]}}

    image = {"name": "image", "units": [unit(127.5, 127.5)], "stats": {"min": [-1.0], "max": [1.0]}}
    found, _ = after(described(g, g.neg(g.input(1, 2, 2, 3)), inputs=[image]), io="uint8")
    assert found["inputs"] == [image | {"units": [unit(0, 1)], "stats": {"min": [0], "max": [255]}}]
    assert np.allclose(called(tmp_path / "out.tflite", np.full((1, 2, 2, 3), 255, np.uint8)), -1)


def test_a_picture_s_size_follows_and_a_cut_takes_the_old_output_s_entry_away(g, after):
    image = {"name": "image", "content": content(IMAGE, default_size={"height": 6, "width": 6})}
    data = described(g, g.neg(named(g.tanh(g.input(1, 6, 6, 3)), "inner")), inputs=[image], outputs=[{"name": "Y"}])
    found, _ = after(data, shape=["1x8x10x3"], outputs=["inner"])
    assert found["inputs"][0]["content"]["properties"]["default_size"] == {"height": 8, "width": 10}
    assert found["outputs"] == [{"name": "inner"}]
