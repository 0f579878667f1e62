"""Timing, tuning and the budget of the check. No test depends on which form really is faster."""

import json
import subprocess
import sys

import pytest

from api_schemas import Result
from service.engine.steps.measure import with_binding_as_noise
from service.errors import InvalidOption
from service.formats import tflite
from service.report import summary, timing
from service.report.page import verdict
from service.runtimes.timing import Speed, Timing, processor
from service.verify.harness import Harness
from tests.calls import JSON, endless_model, problem, result_url
from tests.conftest import slow
from tests.graphs import GraphMaker, kinds


@pytest.mark.parametrize(
    ("after", "noise", "start"),
    [
        (0.01, 0, "1.3x faster: 13 ms"),
        (0.012, 0, "1.08x faster"),
        (0.013, 0.01, "No faster"),
        (0.012, 0.05, "Too noisy to tell"),
        (0.014, 0.05, "Too noisy to tell"),
        (0.005, 0.05, "2.6x faster"),
        (0.02, 0, "Slower here"),
    ],
)
def test_the_verdict_allows_for_noise(after, noise, start):
    assert timing.latency(Speed(Timing(0.013, 0), Timing(after, noise)), True).sentence.startswith(start)


def test_a_checked_result_starts_with_its_speed(wasteful, result_of):
    result = result_of(wasteful)
    assert (result.latency.processor, result.latency.noise >= 0) == (processor(), True)
    assert summary.of_result(result).splitlines()[0] == result.latency.sentence
    assert "on the CPU" in result_of(wasteful, target="gpu").latency.sentence
    assert result_of(wasteful, verify=False).latency is None


@pytest.mark.parametrize(
    ("before_ms", "after_ms", "said"),
    [(0.035, 0.002, "Too noisy"), (0.2, 0.17, "Too noisy"), (2, 1, "2.0x faster"), (0.035, 0.1, "Slower")],
)
def test_the_cost_of_calling_another_framework_is_no_gain(before_ms, after_ms, said):
    speed = with_binding_as_noise(Speed(Timing(before_ms / 1e3, 0), Timing(after_ms / 1e3, 0)))
    assert timing.verdict(speed).startswith(said)


def test_a_noisy_timing_is_stored_as_no_verdict(wasteful, result_of, monkeypatch):
    monkeypatch.setattr(Harness, "time", lambda *_: [Timing(1, 0.2), Timing(1.3, 0)])
    result = Result.model_validate_json(result_of(wasteful, require="clean").model_dump_json())
    assert "benchmark=true" in result.latency.sentence
    for text in (summary.of_result(result), verdict.of_result(result).title):
        assert text.startswith("Too noisy to tell which is faster: 1,000 ms before and 1,300 ms after")


@pytest.mark.parametrize(("second", "grade"), [(1, "ok"), (1.05, "notice"), (1.5, "caution")])
def test_a_loss_of_speed_counts_only_if_a_second_timing_shows_it(wasteful, result_of, monkeypatch, second, grade):
    times = iter([1.5, second])
    monkeypatch.setattr(Harness, "time", lambda *_: [Timing(1, 0), Timing(next(times), 0)])
    assert result_of(wasteful).grade == grade


def convolutions(channels=16, count=2):
    g = GraphMaker()
    x = g.input(1, 8, 8, channels)
    for _ in range(count):
        x = g.tanh(g.conv_2d(x, g.random.standard_normal((channels, 3, 3, channels)) / 20, g.weights(channels)))
    return g.file(x)


@pytest.fixture
def clock(monkeypatch):
    """Replaces timing by a function of the kinds of op in a model."""

    def use(seconds):
        monkeypatch.setattr(
            Harness,
            "time",
            lambda self, runtime, files, *_, **__: [Timing(seconds(kinds(file.model)), 0) for file in files],
        )

    return use


def rows_only_wins(ops):
    return 1 if ops.count("DEPTHWISE_CONV_2D") in (4, 8) and "CONV_2D" in ops else 2


def test_the_fastest_form_is_chosen_once_for_all_ops_like_it(result_of, clock):
    clock(rows_only_wins)
    result = result_of(convolutions(), tune=True, require="verified")
    assert [(choice.rule, choice.setting) for choice in result.recipe.choices] == [("winograd_convolution", "2x1")]
    assert [change.rule for change in result.diff.changes] == ["winograd_convolution"] * 2


def test_without_a_gain_on_the_whole_model_the_usual_result_comes_back(result_of, clock):
    clock(lambda ops: 1 if ops.count("DEPTHWISE_CONV_2D") == 4 else 2)
    result = result_of(convolutions(), tune=True)
    assert (result.recipe.choices, result.model) == ([], result.input)


def test_the_file_grows_to_twice_its_size_at_most(result_of, clock):
    clock(lambda ops: 1 / len(ops))
    result = result_of(convolutions(channels=64), tune=True)
    assert 1.3 * result.input.bytes < result.model.bytes <= 2 * result.input.bytes
    assert "as large" in " ".join(result.warnings)


def test_a_threshold_of_the_target_is_overruled(g, result_of, clock, made):
    model = g.file(g.softmax(g.input(1024, 3)))
    result_of(model, static=True)
    assert "SOFTMAX" not in kinds(made())
    clock(lambda ops: 1 if "SOFTMAX" in ops else 2)
    assert [name for name, _ in result_of(model, static=True, tune=True).recipe.banned] == ["spell_softmax"]
    assert kinds(made()) == ["SOFTMAX"]


def test_a_recipe_gives_the_same_bytes_without_timing(result_of, clock, embedded):
    clock(rows_only_wins)
    tuned = result_of(convolutions(), tune=True, strip=True)
    for document in (tuned.recipe, tuned):
        files = {"model": convolutions(), "recipe": document.model_dump_json()}
        answer = embedded.post("/v1/optimize", files=files, headers=JSON).raise_for_status()
        assert answer.json()["model"]["sha256"] == tuned.model.sha256
    assert embedded.get(f"{result_url(answer)}/recipe").json() == tuned.recipe.model_dump(mode="json")


@pytest.mark.parametrize(
    ("recipe", "cause"),
    [
        ("{", "not JSON"),
        ("[]", "not valid"),
        (json.dumps({"options": {"taget": 1}, "choices": [], "banned": []}), "no option 'taget'"),
        (json.dumps({"options": {}, "choices": [{"rule": "dead_code", "form": ""}], "banned": []}), "Tune again"),
    ],
)
def test_a_bad_recipe_is_named(embedded, wasteful, recipe, cause):
    assert cause in problem(
        embedded.post("/v1/optimize", files={"model": wasteful, "recipe": recipe}), 422, "invalid-option"
    )


def test_tuning_on_the_real_clock_keeps_the_results(result_of):
    result = result_of(convolutions(channels=32), tune=True)
    assert (result.verification.status in ("verified", "unchanged"), result.verification.dropped) == (True, [])


def test_tuning_is_hinted_at_and_is_for_the_cpu(result_of):
    assert result_of(convolutions()).hints[0].rewrites == {"winograd_convolution": 2}
    with pytest.raises(InvalidOption, match="Leave out target"):
        result_of(convolutions(), tune=True, target="gpu")


def test_beyond_the_budget_repeated_blocks_are_compared_once(g, result_of):
    x = g.input(256, 256)
    for _ in range(12):
        x = g.tanh(g.mul(g.dense(x, 256), 0.05))
    model = g.file(x)
    ample, tight = (result_of(model, budget=budget).verification for budget in (200, 2))
    assert (ample.not_checked, ample.checked[-1]) == ([], "12 inner tensors of subgraph 0, next to the rewrites.")
    assert tight.checked[-1].startswith("1 inner tensors")
    assert "11 more repeat" in tight.checked[-1]
    assert ("on XNNPACK." in tight.checked[0], "larger budget" in tight.not_checked[0]) == (True, True)
    assert tight.status == "verified"


@slow
def test_progress_shows_in_a_piped_log_once_the_work_lasts(saved, tmp_path):
    command = [sys.executable, "-m", "service", "optimize", saved(endless_model()), "-o", tmp_path / "out"]
    assert "graphopt: checking on LiteRT: " in subprocess.run(command, capture_output=True, text=True).stderr
    assert kinds(tflite.read(tmp_path / "out"))[0] == "WHILE"
