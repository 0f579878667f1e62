"""The sizes that a target fixes, and those that it asks for."""

import pytest

from service.errors import InvalidOption
from service.formats import tflite
from service.ir.graph import Declared


def image_model(g, *shape):
    x = g.input(*shape)
    x.name = "image"
    return g.file(g.relu(x))


@pytest.mark.parametrize("options", [{"target": "gpu"}, {"target": "micro"}, {"devices": "nnapi,cpu"}])
def test_a_size_that_only_the_caller_knows_is_asked_for(g, result_of, options):
    with pytest.raises(InvalidOption, match=r"Send shape=image:1xSIZExSIZEx3 with .* or static=true"):
        result_of(image_model(g, None, None, None, 3), **options)


def test_the_length_of_a_vector_is_no_batch(g, result_of):
    with pytest.raises(InvalidOption, match="Send shape=image:SIZE with"):
        result_of(image_model(g, None), target="nnapi")


@pytest.mark.parametrize(
    ("options", "pinned"), [({"static": True}, "float32[1,1,3]"), ({"shape": ["image:1x8x3"]}, "float32[1,8,3]")]
)
def test_shape_or_static_answers(g, result_of, options, pinned):
    assert [each.type for each in result_of(image_model(g, None, None, 3), target="nnapi", **options).pinned] == [
        pinned
    ]


def test_a_batch_and_a_real_stored_size_are_pinned_unasked(g, result_of, tmp_path):
    model = tflite.read_bytes(image_model(g, None, None, 3))
    model.graphs[0].inputs[0].declared = Declared((1, 16, 3), (-1, -1, 3))
    tflite.write(model, path := tmp_path / "stored.tflite")
    assert [each.type for each in result_of(path.read_bytes(), target="nnapi").pinned] == ["float32[1,16,3]"]


@pytest.mark.parametrize("shapes", [["image:1x3", "image:2x3"], ["1x3", "image:2x3"]])
def test_an_input_takes_one_shape(g, result_of, shapes):
    with pytest.raises(InvalidOption, match="two different shapes"):
        result_of(image_model(g, None, 3), shape=shapes)
