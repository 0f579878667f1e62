"""quantize=auto. No test depends on which plan the clock favours."""

import numpy as np
import pytest

from api_schemas import OptimizeOptions
from service.errors import InvalidOption, RequirementNotMet
from service.optimize import optimize
from service.quantization.accuracy import worst
from service.quantization.mixed_precision import Trial
from service.runtimes.timing import Speed, Timing
from tests.conftest import slow
from tests.graphs import INT, GraphMaker
from tests.quantization import models
from tests.quantization.models import normal, tokens, true_error

SAMPLES = {"x": normal(32, 8, 128)}


@pytest.fixture
def clock(monkeypatch):
    """It sets the speed-up of each whole model, by the precisions in it. Single ops are not timed."""

    def set_to(speedup):
        def speed(trial):
            return Speed(Timing(1, 0), Timing(1 / speedup(set(trial.plan.values())), 0))

        monkeypatch.setattr(Trial, "speed", property(speed))
        monkeypatch.setattr("service.quantization.costs._LEAST_TIMED_SHARE", 1)

    set_to(lambda precisions: 1)
    return set_to


def replayed(recipe, tmp_path, samples=True):
    (tmp_path / "recipe.json").write_text(recipe.model_dump_json())
    files = [tmp_path / "model.tflite", tmp_path / "again.tflite"]
    samples_file = tmp_path / "samples.npz" if samples else None
    return optimize(*files, OptimizeOptions(), samples_file, recipe_file=tmp_path / "recipe.json")


@slow
def test_a_looser_budget_gives_a_smaller_model_and_each_holds_on_fresh_inputs(g, result_of, tmp_path, clock):
    network, sizes = models.perceptron(g, depth=4), []
    for budget in (0.0001, 0.005, 0.03, 0.15):
        result = result_of(network, SAMPLES, quantize="auto", max_error=budget, runtime="latest")
        assert true_error(network, (tmp_path / "out.tflite").read_bytes(), normal(8, 128, seed=1)) < 1.2 * budget
        assert worst(result.quantization.measures) <= budget
        sizes.append(result.model.bytes / result.input.bytes)
    assert sizes == sorted(set(sizes), reverse=True)
    assert sizes[-1] < 0.26


@slow
def test_on_the_real_clock_it_is_smaller_and_its_recipes_give_their_bytes(g, result_of, tmp_path):
    result = result_of(models.language_model(g), {"ids": tokens(32)}, quantize="auto")
    found = result.quantization
    assert replayed(result.recipe, tmp_path).model == result.model
    assert [each.bytes for each in found.alternatives if each.is_result] == [result.model.bytes]
    assert not result.latency.sentence.startswith("Slower") or found.precisions.keys() == {"float"}
    smallest = found.alternatives[0]
    again = replayed(smallest.recipe, tmp_path)
    assert (again.model.bytes, worst(again.quantization.measures)) == (smallest.bytes, smallest.error)
    assert smallest.bytes < 0.25 * result.input.bytes


def test_agreement_is_a_budget_of_its_own(g, result_of, clock):
    network = models.perceptron(g)
    loose, strict = (
        result_of(network, SAMPLES, quantize="auto", min_agreement=share, runtime="latest") for share in (0.5, 0.98)
    )
    assert 0.5 <= loose.quantization.measures[0].agreement < 0.98 <= strict.quantization.measures[0].agreement
    assert loose.model.bytes < strict.model.bytes


def scaled(places, factor):
    samples = normal(32, 8, 128)
    samples[places] *= factor
    return {"x": samples}


def codes(result):
    return {each.code: each.severity for each in result.findings}


def test_held_out_samples_judge_the_result_and_do_not_shape_it(g, result_of):
    """They are larger than the others, so the plan that looks good does worse on them."""
    network, options = models.perceptron(g), {"quantize": "weights", "max_error": 0.012}
    usual, judged = (result_of(network, samples, **options) for samples in (SAMPLES, scaled(np.s_[1::4], 3)))
    assert judged.model == usual.model
    assert ("budget-missed" in codes(usual), codes(judged)["budget-missed"]) == (False, "caution")
    with pytest.raises(RequirementNotMet, match="not on those held out: logits is off by"):
        result_of(network, scaled(np.s_[1::4], 100), **options)


def test_a_plan_must_hold_on_the_samples_that_fit_too(g, result_of, clock):
    network, options = models.perceptron(g), {"quantize": "auto", "max_error": 0.03}
    usual, wary = (result_of(network, samples, **options) for samples in (SAMPLES, scaled(np.s_[::2], 100)))
    assert wary.model.bytes > usual.model.bytes


@pytest.mark.parametrize(("count", "severity"), [(16, "caution"), (200, "notice"), (400, None)])
def test_it_says_when_the_samples_are_too_few_to_tell(g, result_of, count, severity):
    network = g.file(models.layer(g, models.named(g.input(1, 128), "x"), 32))
    result = result_of(network, {"x": normal(count, 1, 128)}, quantize="fp16", min_agreement=0.95)
    assert (result.quantization.measures[0].agreement, codes(result).get("too-few-samples")) == (1, severity)
    assert any("4 of 4 answers" in each for each in result.cautions) is (count == 16)


def test_a_plan_that_measures_slower_is_not_returned(g, result_of, clock):
    network, options = models.perceptron(g), {"quantize": "auto", "max_error": 0.9, "runtime": "latest"}
    assert "int4" in "".join(result_of(network, SAMPLES, **options).quantization.precisions)
    clock(lambda precisions: 1 if precisions <= {"weights", "fp16", "float"} else 0.8)
    assert result_of(network, SAMPLES, **options).quantization.precisions == {"weights": 4}
    clock(lambda precisions: 1 if precisions == {"float"} else 0.8)
    assert result_of(network, SAMPLES, **options).quantization.precisions == {"float": 4}


def test_the_fastest_on_request(g, result_of, clock):
    clock(lambda precisions: 2 if precisions == {"dynamic"} else 1)
    options = {"quantize": "auto", "max_error": 0.9, "runtime": "latest", "prefer": "speed"}
    assert result_of(models.perceptron(g), SAMPLES, **options).quantization.precisions == {"dynamic": 4}


def test_it_keeps_to_the_usual_runtime_and_hints_at_a_newer_one(g, result_of, clock):
    result = result_of(models.perceptron(g), SAMPLES, quantize="auto", max_error=0.9)
    assert result.diff.after.oldest_runtime in ("2.7.0", "2.9.0", "2.4.0")
    assert result.quantization.alternatives[0].bytes < 0.7 * result.model.bytes
    assert any(hint.option.startswith("runtime=2.") and "int4" in hint.sentence for hint in result.hints)


@pytest.mark.parametrize(
    ("target", "allowed"), [("micro", {"int8"}), ("ethos-u", {"int8"}), ("gpu", {"dynamic", "weights", "fp16"})]
)
def test_it_uses_only_what_the_target_runs(g, result_of, target, allowed):
    options = {"quantize": "auto", "max_error": 0.2, "target": target, "runtime": "latest"}
    result = result_of(models.perceptron(g), SAMPLES, **options)
    assert result.quantization.precisions.keys() <= allowed
    assert result.model.bytes < 0.55 * result.input.bytes


def test_without_samples_it_says_what_its_figures_rest_on(g, result_of, clock):
    result = result_of(models.perceptron(g), quantize="auto")
    assert "made-up inputs" in result.cautions[0]
    assert result.quantization.test_samples == 0
    assert "int8" not in result.quantization.precisions


def test_a_recipe_for_another_model_or_without_its_samples_is_refused(g, result_of, saved, tmp_path):
    recipe = result_of(models.perceptron(g), SAMPLES, quantize="weights", precision=["logits:int8"]).recipe
    del recipe.options["precision"]
    with pytest.raises(InvalidOption, match="Send the samples"):
        replayed(recipe, tmp_path, samples=False)
    saved(models.perceptron(GraphMaker(), depth=2))
    with pytest.raises(InvalidOption, match="differ in the layer 'block2/dense'"):
        replayed(recipe, tmp_path)


def test_with_no_room_for_error_a_model_in_fp16_does_not_grow(g, result_of, clock):
    network = g.file(g.fully_connected(g.input(4, 128), g.half_weights(128, 128), None))
    clock(lambda precisions: 0.5)
    result = result_of(network, quantize="auto", max_error=1e-5)
    assert result.quantization.precisions == {"fp16": 1}
    assert result.model.bytes < 1.05 * result.input.bytes


def test_with_nothing_to_gain_the_model_comes_back_as_it_was(g, result_of):
    result = result_of(g.file(g.tanh(g.input(4, 8))), quantize="auto")
    assert (result.model, result.verification.status) == (result.input, "unchanged")


def test_indices_guide_the_search_too(g, result_of, clock):
    scores = models.layer(g, g.tanh(models.layer(g, models.named(g.input(64, 128), "x"), 128)), 32)
    network = g.file(g.arg_max(scores, 1, like=INT, output_type=2))
    result = result_of(network, {"x": normal(32, 64, 128)}, quantize="auto", min_agreement=0.95, runtime="latest")
    assert result.quantization.measures[0].agreement >= 0.95
    assert result.model.bytes < 0.35 * result.input.bytes


def test_it_works_with_placement(g, result_of):
    result = result_of(models.perceptron(g), SAMPLES, quantize="auto", devices=["nnapi", "cpu"], pin=["TANH:cpu"])
    assert result.placement.partitions
    assert result.model.bytes < 0.55 * result.input.bytes


def test_the_accelerator_runs_all_of_what_it_makes_for_a_gpu(gpu, g, result_of):
    result = result_of(models.perceptron(g), SAMPLES, quantize="auto", max_error=0.1, target="gpu")
    assert (result.accelerator.verdict, result.accelerator.classic.verdict) == ("right", "whole")
