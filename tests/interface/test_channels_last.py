"""io=nhwc on a .tflite model."""

import numpy as np
import pytest

from tests.graphs import kinds, run

TO_LAST, TO_FIRST = [0, 2, 3, 1], [0, 3, 1, 2]


@pytest.mark.parametrize("layout", [range(4), TO_LAST])
def test_images_get_their_channels_last_and_samples_may_have_either_layout(g, result_of, made, tmp_path, layout):
    x = g.input(1, 5, 6, 7)
    x.name = "image"
    original = g.file(g.transpose(g.conv(g.transpose(g.mul(x, g.weights(5, 1, 1)), TO_LAST), 2), TO_FIRST))
    image = g.random.standard_normal((1, 5, 6, 7), np.float32)
    result = result_of(original, {"image": image.transpose(layout)}, io="nhwc", require="verified")
    assert ("TRANSPOSE" in kinds(made()), len(result.interface_changes)) == (False, 2)
    [[want]], [[got]] = (
        run(original, [[image]]),
        run((tmp_path / "out.tflite").read_bytes(), [[image.transpose(TO_LAST).copy()]]),
    )
    np.testing.assert_allclose(got.transpose(TO_FIRST), want, atol=1e-4)


def test_an_image_that_has_them_last_is_left_alone(g, result_of):
    assert result_of(g.file(g.conv(g.input(1, 3, 8, 5), 6)), io="nhwc").interface_changes == []


def test_quantizing_does_not_turn_an_image_twice(g, result_of, made):
    pooled = g.mean(g.conv(g.transpose(g.input(1, 3, 8, 8), TO_LAST), 64), [1, 2], keep_dims=True)
    result_of(g.file(g.transpose(pooled, TO_FIRST)), io="nhwc", quantize="fp16")
    assert made().graphs[0].outputs[0].shape == (1, 1, 1, 64)
