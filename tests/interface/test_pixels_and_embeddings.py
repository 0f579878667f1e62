import numpy as np
import pytest

from service.errors import InvalidOption
from tests.graphs import FLOAT, GraphMaker, int8
from tests.interface import sources
from tests.interface.calls import called, close, normal

MEAN, STD = np.float32([123.7, 116.3, 103.5]), np.float32([58.4, 57.1, 57.4])
NORM = {"mean": "123.7,116.3,103.5", "std": "58.4,57.1,57.4"}
PIXELS = np.random.default_rng(0).integers(0, 256, (4, 1, 6, 6, 3), np.uint8)


def picture_model(channels_first=False):
    g = GraphMaker()
    x = g.transpose(g.input(1, 3, 6, 6), [0, 2, 3, 1]) if channels_first else g.input(1, 6, 6, 3)
    g.inputs[0].name = "image"
    return g.file(g.mean(g.conv(x, 4), [1, 2]))


@pytest.mark.parametrize(("channels_first", "io"), [(False, "uint8"), (True, "uint8"), (True, "uint8,nhwc")])
def test_pixels_give_what_the_normalized_picture_did(channels_first, io, result_of, tmp_path):
    result_of(picture_model(channels_first), io=io, require=["verified"], **NORM)
    pixels, normalized = PIXELS[0], (PIXELS[0] - MEAN) / STD
    given = pixels.transpose(0, 3, 1, 2).copy() if channels_first and "nhwc" not in io else pixels
    normalized = normalized.transpose(0, 3, 1, 2).copy() if channels_first else normalized
    assert close(called(tmp_path / "out.tflite", given), called(tmp_path / "model.tflite", normalized))


def test_an_integer_model_takes_pixels(g, result_of, tmp_path):
    x = g.input(1, 6, 6, 3, like=int8(1 / 128))
    result_of(g.file(g.dequantize(g.int8_conv(x, 4, int8(0.01)), like=FLOAT)), io="uint8", mean="128", std="128")
    before = called(tmp_path / "model.tflite", (PIXELS[0] - np.int16(128)).astype(np.int8))
    assert close(called(tmp_path / "out.tflite", PIXELS[0]), before, 0.011)


@pytest.mark.parametrize("samples", [PIXELS, (PIXELS - MEAN) / STD], ids=["pixels", "normalized"])
def test_samples_of_either_form_calibrate(samples, result_of, made):
    result = result_of(picture_model(), {"image": samples}, io="uint8", quantize="int8", **NORM)
    assert (made().graphs[0].inputs[0].dtype.label, result.quantization.measures[0].error < 0.1) == ("uint8", True)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"io": "uint8"}, "Give mean and std"),
        ({"io": "uint8", "mean": "1,2"}, "one for each channel"),
        ({"io": "uint8", "std": "0"}, "no 0"),
        ({"std": "255"}, "Add io=uint8"),
        ({"pool": "mean"}, "batch, positions and features"),
        ({"mask": "image"}, "Add pool=mean"),
    ],
)
def test_what_cannot_be_known_is_asked_for(options, cause, result_of):
    with pytest.raises(InvalidOption, match=cause):
        result_of(picture_model(), **options)


@pytest.mark.parametrize("pool", ["mean", "first"])
@pytest.mark.parametrize("shape", ["input_ids:2x8", "input_ids:?x?"])
def test_an_embedding_leaves_out_the_padding_and_has_length_one(pool, shape, result_of, saved, tmp_path):
    result_of(sources.exported(sources.decoder, 1, 12), pool=pool, normalize=True, shape=[shape], require=["verified"])
    ids, mask = np.arange(16, dtype=np.int32).reshape(2, 8), (np.arange(8) < np.array([[3], [8]])).astype(np.int32)
    [rows] = called(saved(sources.exported(sources.decoder, 2, 8), "again.tflite"), ids, mask)
    pooled = rows[:, 0] if pool == "first" else np.stack([rows[0, :3].mean(0), rows[1].mean(0)])
    assert close(called(tmp_path / "out.tflite", ids, mask), [pooled / np.linalg.norm(pooled, axis=1, keepdims=True)])


def test_a_mask_without_a_telling_name_is_asked_for(g, result_of, tmp_path):
    rows = g.mul(g.reshape(g.add(g.input(1, 4), g.input(1, 4)), [1, 4, 1]), g.weights(3))
    with pytest.raises(InvalidOption, match="Give mask=NAME"):
        result_of(g.file(rows), pool="mean")
    result_of(g.file(rows), pool="mean", mask="t1")
    feed = normal(1, 4), np.float32([[1, 1, 0, 0]])
    assert close(called(tmp_path / "out.tflite", *feed), [called(tmp_path / "model.tflite", *feed)[0][:, :2].mean(1)])
