"""The options `inputs` and `outputs`, and what an inspection says about cutting and time."""

import numpy as np
import pytest

from api_schemas import InspectOptions
from service import inspection
from service.errors import InvalidOption
from tests.graphs import GraphMaker, int8, kinds
from tests.interface import sources
from tests.interface.calls import called, close, normal
from tests.quantization.models import named


def network(head=lambda g, x: g.softmax(x)):
    g = GraphMaker()
    features = named(g.relu(g.conv(named(g.input(1, 8, 8, 3), "image"), 4)), "backbone/features")
    embedding = named(g.mean(g.conv(features, 6), [1, 2]), "backbone/embedding")
    return g.file(named(head(g, named(g.dense(embedding, 5), "logits")), "scores"))


def ends(model):
    [signature] = model.signatures
    return [name for name, _ in signature.inputs], [name for name, _ in signature.outputs]


def test_two_halves_give_what_the_whole_does(result_of, made, tmp_path):
    x, out = normal(1, 8, 8, 3), tmp_path / "out.tflite"
    result_of(network(), outputs=["backbone/features"], require=["verified"])
    assert (ends(made()), kinds(made())) == ((["image"], ["backbone/features"]), ["CONV_2D"])
    features = called(out, x)
    result = result_of(network(), inputs=["backbone/features"], require=["verified"])
    assert ends(made()) == (["backbone/features"], ["scores"])
    assert "'image' is gone" in result.interface_changes[-1]
    assert close(called(out, *features), called(tmp_path / "model.tflite", x))


def test_an_embedding_is_shown_beside_an_old_output(result_of, made):
    result_of(network(), outputs=["backbone/embedding", "scores"], require=["verified"])
    assert [value.name for value in made().graphs[0].outputs] == ["backbone/embedding", "scores"]


def test_a_head_that_cannot_run_here_is_cut_off_and_the_rest_is_checked(result_of, made):
    result_of(network(lambda g, x: g.custom("PostProcess", x)), outputs=["logits"], require=["clean"])
    assert not made().custom_ops()


def test_a_new_input_takes_another_size_and_the_samples_of_the_old_one(result_of, made):
    result_of(network(), inputs=["backbone/features"], shape=["backbone/features:2x4x4x4"], require=["verified"])
    assert made().graphs[0].outputs[0].shape == (2, 5)
    result = result_of(network(), {"image": normal(8, 8, 8, 3)}, inputs=["backbone/features"], quantize="int8")
    assert result.quantization.test_samples


def test_one_result_of_a_split_becomes_an_input_with_its_scale(g, result_of, made):
    first, second = g.split(g.input(2, 4, like=int8(0.25)), 2, 1)
    result_of(g.file(g.add(named(first, "first"), second)), inputs=["first"], require=["verified"])
    assert [value.quant.scales for value in made().graphs[0].inputs] == [(0.25,)] * 2


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"outputs": ["embeding"]}, "The nearest: 'backbone/embedding'"),
        ({"outputs": ["features"]}, "The nearest: 'backbone/features'"),
        ({"inputs": ["logits"], "outputs": ["backbone/embedding"]}, "no output needs"),
        ({"inputs": ["scores"]}, "an output too"),
    ],
)
def test_a_wrong_cut_is_refused_with_its_cause(options, cause, result_of):
    with pytest.raises(InvalidOption, match=cause):
        result_of(network(), **options)


def test_inspecting_lists_places_to_cut_that_work(saved, result_of):
    cuts = inspection.inspect(saved(network()), InspectOptions()).cuts
    assert [each.option for each in cuts] == ["backbone/features", "backbone/embedding", "logits"]
    assert [each.work_before for each in cuts] == sorted(each.work_before for each in cuts)
    detector = sources.exported(sources.detector, 1, 16, 12)
    for cut in inspection.inspect(saved(detector), InspectOptions()).cuts:
        assert result_of(detector, outputs=cut.option).verification.status == "verified"


def test_a_tensor_without_a_name_is_cut_by_its_number(saved, result_of, made, tmp_path):
    result_of(network(), strip=True)
    stripped = (tmp_path / "out.tflite").read_bytes()
    cut = inspection.inspect(saved(stripped), InspectOptions()).cuts[1]
    assert cut.option.isdigit()
    result_of(stripped, outputs=[cut.option])
    assert made().graphs[0].outputs[0].shape == (1, 6)


def test_time_is_given_for_each_layer_of_the_graph(saved, result_of):
    result = result_of(network())
    for times, nodes in (
        (inspection.inspect(saved(network()), InspectOptions()).layer_times, None),
        (result.layer_times, result.diff.graph_after),
    ):
        assert [each.kind for each in times].count("CONV_2D") == 2
        assert np.isclose(sum(each.share for each in times), 1, 1e-3)
        assert nodes is None or {each.node for each in times} <= {node.id for node in nodes}


def test_a_listing_shows_the_cut(saved):
    assert "SOFTMAX" not in inspection.listing(saved(network()), InspectOptions(outputs=["logits"]))
    assert "SOFTMAX" in inspection.listing(saved(network()), InspectOptions())
