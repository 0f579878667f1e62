"""A report claims only what was observed."""

import errno
import os
import resource
import signal
import subprocess
import sys
import time
from dataclasses import dataclass

import numpy as np
import pytest

from api_schemas import InspectOptions
from service.errors import InvalidOption, RequirementNotMet
from service.inspection import inspect
from service.interface import state
from service.ir.kinds import Kind
from service.report import markdown, summary
from service.report.page import views
from service.rewrite import rule
from service.runtimes.litert import XNNPACK
from service.targets.gpu.backend import Accelerator
from service.verify import backend
from service.verify.metrics.measure import Gauge
from tests.calls import JSON, problem
from tests.conftest import ROOT
from tests.graphs import typed


def test_a_bare_shape_is_run(g, result_of):
    check = result_of(g.file(g.sin(g.input(None, 3))), shape=["4x3"]).verification
    assert (check.status, check.largest_error, "3 seeded inputs" in check.checked[0]) == ("verified", 0, True)


def test_a_bare_shape_that_cannot_run_is_unchecked(g, result_of):
    model = g.file(g.custom("Mine", g.input(None, 3)))
    assert result_of(model, shape=["4x3"]).verification.status == "unchecked"
    with pytest.raises(RequirementNotMet, match="custom op"):
        result_of(model, shape=["4x3"], require="verified")


def test_quantizing_without_the_check_is_skipped(g, result_of):
    model = g.file(g.dense(g.input(1, 32), 32))
    assert result_of(model, quantize="fp16", verify=False).verification.status == "skipped"
    assert result_of(model, quantize="fp16").verification.checked == ["The error of quantizing, for every output."]


def test_a_rule_of_the_whole_model_needs_the_whole_model_to_run(g, result_of):
    x = g.sin(g.input(3))
    assert result_of(g.file(g.cos(x)), strip=True).verification.status == "verified"
    assert result_of(g.file(g.custom("Mine", g.cos(g.neg(x)))), strip=True).verification.status != "verified"


def test_a_memory_plan_is_unchecked_unless_tflite_micro_ran_it(g, result_of, change_target):
    change_target("micro", backend=None)
    result = result_of(
        g.file(g.dense(g.reshape(g.dense(g.input(1, 8), 512), [2, 256]), 4)), target="micro", passes="plan_memory"
    )
    assert [(change.rule, change.checked) for change in result.diff.changes] == [("plan_memory", False)]
    assert result.verification.status == "unchecked"


@pytest.fixture
def with_int64(g):
    return g.file(g.mul(g.input(4, like=typed("int64")), g.constant(3, typed("int64").dtype)))


def test_a_change_of_interface_is_checked(with_int64, result_of):
    check = result_of(with_int64, io="narrow").verification
    assert (check.status, "through the old interface and the new" in check.checked[0]) == ("verified", True)


def test_a_change_of_interface_that_changes_results_is_refused(g, result_of):
    model = g.file(g.mul(g.input(4, like=typed("int64")), g.constant(1 << 40, typed("int64").dtype)))
    with pytest.raises(InvalidOption, match="io=narrow changes this model's results"):
        result_of(model, io="narrow")


def test_state_is_checked_over_several_calls(shared, result_of, monkeypatch):
    model = shared("mww_vad_v2").read_bytes()
    assert "in a row" in result_of(model, io="state").verification.checked[0]
    monkeypatch.setattr(state, "_start", lambda value: 100)
    with pytest.raises(InvalidOption, match="io=state changes"):
        result_of(model, io="state")


def test_a_placeholder_shape_leads_every_form_of_the_report(g, result_of):
    x = g.input(None, None, None, 3)
    x.name = "image"
    model = g.file(g.relu(g.conv(x, 4)))
    result = result_of(model, static=True)
    [caution] = result.cautions
    assert "pinned to 1x1x1x3" in caution
    assert "shape=image:?x?x?x3" in caution
    view = views.of_result("", result)
    assert summary.of_result(result).startswith(f"Check 2 things before you ship it:\n  {caution}\n")
    assert (view.verdict.caveats[0], result.warnings) == (caution, [])
    assert (view.verdict.mood, "before you ship it" in view.verdict.title) == ("warn", True)
    assert markdown.of_result("model", result).splitlines()[4].startswith("- The input 'image' was pinned")
    assert result_of(model, shape=["1x8x8x3"], static=True).cautions == []


def test_a_pinned_batch_is_no_placeholder(wasteful, result_of):
    assert result_of(wasteful, static=True).cautions == []


@rule(Kind.SIN)
def a_fifth_too_large(op, build):
    """Wrong by 20%."""
    return None if build.model.edited else build.op(Kind.MUL, build.copy(op), build.number(1.2))


def test_an_error_that_only_noise_excuses_is_explained_and_is_no_check(g, result_of, change_target, monkeypatch):
    # How far LiteRT's kernels differ depends on the processor, so the test fixes it.
    monkeypatch.setattr(Gauge, "noise", lambda *arrays: 0.1)
    change_target("cpu", pipeline=[[a_fifth_too_large]])
    result = result_of(g.file(g.sin(g.input(64))))
    assert result.verification.status == "unchecked"
    assert "passes because LiteRT's own results for the original differ by 0.1" in summary.of_result(result)
    assert "too noisy to check well" in result.cautions[0]


@rule(Kind.SIN)
def off_by_a_rounding(op, build):
    """Wrong in the sixth digit."""
    return None if build.model.edited else build.op(Kind.MUL, build.copy(op), build.number(1.000005))


def test_a_rewrite_that_holds_is_not_verified_if_the_outputs_are_far_off(g, result_of, change_target, monkeypatch):
    monkeypatch.setattr(Gauge, "noise", lambda *arrays: 1.0)
    change_target("cpu", pipeline=[[off_by_a_rounding]])
    result = result_of(g.file(g.cos(g.mul(g.sin(g.input(64)), 3e4))))
    check = result.verification
    assert (check.status, check.unchecked_rewrites, check.largest_error > 0.05) == ("partial", 0, True)
    assert result.findings[0].code == "noisy-outputs"
    assert "Every rewrite was checked" not in summary.of_result(result)


@dataclass(frozen=True)
class OnTheCpu:
    """The CPU in the accelerator's place, with a fault of the test's choosing in what it returns."""

    fault: object = lambda outputs: outputs
    name = "the stand-in"

    def fingerprint(self):
        return self.name

    def load(self, path):
        session = XNNPACK.load(path)
        read = session.read
        session.read = lambda: self.fault(read())
        return session


@pytest.fixture
def accelerator(change_target):
    return lambda float32=None, fp16=None: change_target(
        "gpu", backend=Accelerator(float32 or OnTheCpu(), fp16 or OnTheCpu())
    )


@pytest.mark.parametrize("score", [1.0, 0.001])
def test_boxes_do_not_hide_that_every_score_is_zero(g, result_of, accelerator, score):
    x = g.input(1, 50, 8)
    boxes, scores = g.mul(g.logistic(g.dense(x, 4, keep_num_dims=True)), 640.0), g.mul(g.logistic(x), score)
    model = g.file(g.concatenation(boxes, scores, axis=2))
    accelerator()
    assert result_of(model, target="gpu").accelerator.verdict == "right"
    accelerator(
        OnTheCpu(lambda outputs: [np.where(each > 1, each, 0) if each.shape[-1] == 12 else each for each in outputs])
    )
    assert result_of(model, target="gpu").accelerator.verdict == "wrong"


def test_a_saturated_output_is_not_called_right(g, saved, accelerator):
    accelerator()
    model = g.file(g.logistic(g.add(g.sin(g.input(2, 4)), np.array([100.0, -200.0, 100.0, 100.0]))))
    report = inspect(saved(model), InspectOptions(target="gpu")).accelerator
    assert (report.verdict, "saturated on every input" in report.sentence) == ("unasked", True)


def test_a_crash_in_fp16_is_not_full(wasteful, result_of, accelerator):
    accelerator(fp16=OnTheCpu(lambda outputs: os.kill(os.getpid(), signal.SIGSEGV)))
    assert "no numbers from fp16" in result_of(wasteful, target="gpu").cautions[0]
    with pytest.raises(RequirementNotMet, match=r"fp16.*SIGSEGV"):
        result_of(wasteful, target="gpu", require="full")


@pytest.mark.parametrize("precision", ["float32", "fp16"])
def test_a_timeout_does_not_blame_the_model(wasteful, result_of, accelerator, monkeypatch, precision):
    monkeypatch.setattr(backend, "time_limit", lambda harness: 2)
    accelerator(**{precision: OnTheCpu(lambda outputs: time.sleep(60))})
    result = result_of(wasteful, target="gpu")
    assert result.accelerator.verdict == {"float32": "unasked", "fp16": "right"}[precision]
    assert (result.reproducible, "A limit on time or memory shaped" in result.cautions[-1]) == (False, True)


def test_a_full_temporary_folder_is_named_and_nothing_is_written(g, saved, tmp_path):
    model = saved(g.file(g.relu(g.add(g.input(100_000), 0.5))))
    ran = subprocess.run(
        [sys.executable, "-m", "service", "optimize", model, "-o", tmp_path / "out"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000)),
        capture_output=True,
        text=True,
    )
    assert (ran.returncode, os.strerror(errno.ENOSPC) in ran.stderr, (tmp_path / "out").exists()) == (2, True, False)


def test_a_listing_takes_a_profile(embedded, wasteful):
    files = {"model": wasteful, "profile": (ROOT / "examples/dsp.toml").read_bytes()}
    assert "CONV_2D" in embedded.post("/v1/inspect?target=profile&format=text", files=files).raise_for_status().text


def test_a_sample_that_does_not_run_is_a_422(g, embedded, tmp_path):
    model = g.file(g.relu(g.add(g.op(Kind.GATHER, g.weights(5, 3), g.input(2, like=typed("int32")), axis=0), 1.0)))
    np.savez(tmp_path / "samples.npz", np.array([[0, 1], [7, 0]]))
    files = {"model": model, "samples": (tmp_path / "samples.npz").read_bytes()}
    assert "sample 1" in problem(embedded.post("/v1/optimize", files=files, headers=JSON), 422, "invalid-samples")


@pytest.mark.parametrize("target", ["cpu", "gpu"])
def test_an_op_without_operands_is_reported_and_asked_nothing(g, result_of, target):
    broken = g.unchecked(Kind.DEQUANTIZE, [], like=(x := g.input(2, 3)))
    result = result_of(g.file(g.relu(g.add(x, broken))), target=target, verify=False)
    assert any("DEQUANTIZE" in warning and "left alone" in warning for warning in result.warnings)
