"""The figures that a quantized model is judged by."""

import numpy as np
import pytest

from service.formats.tflite import ModelFile, read
from service.quantization.accuracy import FloatReference
from service.quantization.metrics import Budget, least_share, most_mean
from service.runtimes.runner import Runner
from service.verify.harness import Harness
from tests.graphs import FLOAT, INT, MEMORY_BYTES, GraphMaker
from tests.quantization.models import layer, named, normal


@pytest.fixture
def measured(saved, tmp_path):
    """The measures of `network(g, spoil)` against the same network with nothing spoilt."""

    def measure(network, spoil, *samples):
        paths = [saved(network(GraphMaker(), each), f"{at}.tflite") for at, each in enumerate((lambda g, x: x, spoil))]
        old, new = (ModelFile(read(path), path) for path in paths)
        given = {value.id: list(stack) for value, stack in zip(old.model.graphs[0].inputs, samples, strict=True)}
        harness = Harness.of(Runner(MEMORY_BYTES), old, tmp_path, given)
        return FloatReference(harness, harness.inputs.sample_feeds).measure(new)

    return measure


def classifier(g, spoil):
    return g.file(spoil(g, g.add(layer(g, g.input(50, 16), 40), 100.0)))


def test_the_offset_of_logits_neither_counts_nor_hides(measured):
    [shifted] = measured(classifier, lambda g, x: g.add(x, 5.0), normal(4, 50, 16))
    assert (shifted.error < 1e-4, shifted.agreement, shifted.answers) == (True, 1, 200)
    assert shifted.kl_divergence < 1e-6
    [noisy] = measured(classifier, lambda g, x: g.add(x, normal(40) / 2), normal(4, 50, 16))
    assert 0.3 < noisy.error < 0.7
    assert noisy.cosine == pytest.approx(1 / np.hypot(1, noisy.error), abs=0.03)
    assert 0.3 < noisy.agreement < 0.85
    assert 0.05 < noisy.kl_divergence < 0.2


def test_the_offset_of_a_few_coordinates_counts(measured):
    [found] = measured(
        lambda g, f: g.file(f(g, layer(g, g.input(5, 16), 2))), lambda g, x: g.add(x, 1.0), normal(2, 5, 16)
    )
    assert found.error > 0.5


def test_classes_are_found_behind_a_transpose(measured):
    def segmenter(g, spoil):
        return g.file(g.transpose(spoil(g, g.conv(g.input(1, 5, 6, 3), 7)), [0, 3, 1, 2]))

    [found] = measured(segmenter, lambda g, x: g.neg(x), normal(2, 1, 5, 6, 3))
    assert (found.answers, found.agreement) == (60, 0)


@pytest.mark.parametrize(("name", "padded", "counts"), [("attention_mask", 0, False), ("padding_mask", 1, True)])
def test_padded_positions_are_left_out_unless_the_mask_may_mean_the_opposite(measured, name, padded, counts):
    def encoder(g, spoil):
        x, mask = g.input(1, 6, 8), named(g.input(1, 6, like=INT), name)
        return g.file(g.add(spoil(g, g.tanh(x)), g.mul(g.reshape(g.cast(mask, like=FLOAT), [1, 6, 1]), 0.0)))

    masks = np.tile(np.array([1 - padded] * 4 + [padded] * 2, np.int32), (3, 1, 1))
    [found] = measured(
        encoder, lambda g, x: g.add(x, np.array([0, 0, 0, 0, 9, 9.0])[:, None]), normal(3, 1, 6, 8), masks
    )
    assert (found.error > 1) is counts
    assert found.error > 1 or found.error == 0


def test_parts_are_measured_at_other_sizes_too(measured):
    def head(g, spoil):
        x = g.input(1, None, 4)
        return g.file(g.concatenation(g.mul(x, 640.0), spoil(g, g.logistic(x)), axis=2))

    whole, boxes, scores = measured(head, lambda g, x: g.mul(x, 0.0), normal(2, 1, 9, 4))
    assert (whole.error < 0.01, boxes.error, scores.error) == (True, 0, pytest.approx(1))


def test_a_few_strong_rows_are_not_lost_among_weak_ones(measured):
    faint = np.full((1, 1000, 1), 1e-3, np.float32)
    faint[0, :2] = 1
    [found] = measured(lambda g, f: g.file(f(g, g.abs(g.input(1000, 1)))), lambda g, x: g.minimum(x, 0.01), faint)
    assert found.error > 0.9


def test_indices_agree_or_do_not(measured):
    def chooser(g, spoil):
        return g.file(g.arg_max(spoil(g, g.input(4, 2)), 1, like=INT, output_type=2))

    [found] = measured(chooser, lambda g, x: g.mul(x, [[1.0], [1], [1], [-1]]), normal(5, 4, 2))
    assert (found.error, found.agreement, found.answers, found.cosine) == (0.25, 0.75, 20, None)


def test_a_number_that_is_no_longer_finite_loses_all(measured):
    [found] = measured(classifier, lambda g, x: g.log(g.neg(x)), normal(2, 50, 16))
    assert (found.error > 100, found.cosine, found.agreement) == (True, 0, 0)


@pytest.mark.parametrize("order", [[0, 1, 2], [0, 2, 1]])
def test_columns_of_different_sizes_are_parts_without_a_concatenation(measured, order):
    def head(g, spoil):
        scaled = g.mul(g.logistic(g.input(1, 20, 7)), [640.0] * 4 + [1.0] * 3)
        return g.file(g.transpose(spoil(g, scaled), order))

    whole, boxes, scores = measured(head, lambda g, x: g.round(x), normal(2, 1, 20, 7))
    assert (whole.error < 0.01, whole.agreement, boxes.error < 0.01, scores.error > 0.4) == (True, None, True, True)
    assert scores.part == ("[:,:,4:7]" if order[1] == 1 else "[:,4:7]")


def test_the_colours_of_an_image_are_no_classes(measured):
    [found] = measured(
        lambda g, f: g.file(f(g, g.conv(g.input(1, 5, 5, 3), 3))), lambda g, x: g.neg(x), normal(2, 1, 5, 5, 3)
    )
    assert found.agreement is None


@pytest.mark.parametrize("count", [2, 4, 7, 60])
def test_the_bounds_hold_19_times_in_20(count):
    random = np.random.default_rng(0)
    means = [most_mean(each) >= 0 for each in random.standard_normal((1000, count)).tolist()]
    shares = [least_share(hits / count, count) <= 0.91 for hits in random.binomial(count, 0.91, 1000)]
    assert np.mean(means) == pytest.approx(0.95, abs=0.02)
    assert np.mean(shares) >= 0.95


def test_answers_that_change_together_count_as_few(measured):
    def chooser(g, spoil):
        return g.file(g.arg_max(spoil(g, g.input(500, 2)), 1, like=INT, output_type=2))

    samples = np.tile(np.float32([1, 2]), (4, 500, 1))
    samples[0] *= -1
    [found] = measured(chooser, lambda g, x: g.abs(x), samples)
    assert (found.agreement, found.answers, found.agreement_bound < 0.2) == (0.75, 2000, True)


def test_a_search_keeps_further_from_the_budget_where_samples_differ(measured):
    def margin(*sizes):
        samples = np.float32(sizes).reshape(-1, 1, 1) * np.ones((1, 4), np.float32)
        found = measured(lambda g, f: g.file(f(g, g.abs(g.input(1, 4)))), lambda g, x: g.add(x, 0.01), samples)
        return Budget(0.05, None).used(found, with_margin=True) / Budget(0.05, None).used(found)

    assert [margin(1, 1, 1), margin(1, 1, 0.2)] == pytest.approx([1.08, 1.3])
