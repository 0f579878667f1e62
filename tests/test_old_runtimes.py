"""runtime= holds on the real old releases, also for what op versions do not tell."""

import pytest

from service.errors import RequirementNotMet
from service.formats import tflite
from service.formats.tflite.extras import ModelExtras
from tests.conftest import ROOT
from tests.graphs import FLOAT, GraphMaker, int8
from tests.peers.old_runtime import RELEASES, error_on
from tests.rules.test_kernels import per_channel_layer


def unread_part(g):
    _, middle, last = g.split(g.conv(g.input(1, 4, 4, 3), 6), 3, 3)
    return g.file(g.mul(middle, g.abs(last)))


def weights_behind(g):
    model = g.model(g.dense(g.input(1, 40), 40))
    model.extras = ModelExtras(buffers_behind=True)
    return tflite.write_bytes(model)


TOO_NEW_FOR_2_9 = {
    "integer channels": lambda g: g.file(per_channel_layer(g, int8(0.1))),
    "hybrid channels": lambda g: g.file(per_channel_layer(g, FLOAT)),
    "an unread part of a split": unread_part,
    "weights behind the flatbuffer": weights_behind,
}


@pytest.mark.parametrize("case", TOO_NEW_FOR_2_9)
def test_what_fails_on_an_old_release_is_rewritten_for_it(case, result_of, saved, tmp_path):
    data = TOO_NEW_FOR_2_9[case](GraphMaker())
    assert error_on("2.9", saved(data)) > 0.1
    for release in RELEASES:
        diff = result_of(data, runtime=release, require=["verified"]).diff
        assert diff.before.oldest_runtime not in ("2.9.0", "1.5.0")
        assert error_on(release, tmp_path / "out.tflite") < 0.05


def test_slices_with_a_gap_do_not_become_a_split(g, result_of, tmp_path):
    x = g.conv(g.input(1, 4, 4, 3), 8)
    a, b, c = (g.slice(x, [0, 0, 0, start], [1, 4, 4, 2]) for start in (2, 4, 6))
    result_of(g.file(g.mul(g.mul(a, g.abs(b)), g.neg(c))))
    assert error_on("2.9", tmp_path / "out.tflite") < 1e-4


@pytest.mark.parametrize("release", RELEASES)
@pytest.mark.parametrize("name", ["decoder", "segmenter"])
def test_the_examples(name, release, result_of, tmp_path):
    result_of((ROOT / f"examples/{name}.tflite").read_bytes(), runtime=release, verify=False)
    assert error_on(release, tmp_path / "out.tflite") < 1e-4


def test_a_feature_without_an_older_form_is_named(g, result_of):
    with pytest.raises(RequirementNotMet, match=r"a scale for each channel needs 2\.11"):
        result_of(g.file(per_channel_layer(g, int8(0.1))), runtime="2.9", disable=["channel_scales_by_convolution"])
