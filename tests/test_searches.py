"""The engine's searches against a scripted back end, so that they run on a machine with no accelerator."""

from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np
import pytest

from api_schemas import OptimizeOptions
from service.engine.build import build
from service.engine.flow import optimized
from service.engine.recipe import Recipe
from service.engine.request import Request
from service.ir.kinds import Kind
from service.rewrite import lowering, rule
from service.rewrite.context import no_objection
from service.rules.simplify.activation import fuse_activation
from service.runtimes.runner import Runner
from service.verify.backend import Answer, Backend, RefusedKind, State
from tests.graphs import GraphMaker, kinds


@dataclass
class Scripted(Backend):
    """It refuses some kinds of op, and fails on others."""

    refuses: tuple = ()
    fails_on: tuple = ()
    asked: list = field(default_factory=list)
    title, success, missing = "The script", "The script takes it all.", ""

    def fingerprint(self):
        return "a script"

    def ask(self, harness, file, as_given=None):
        self.asked.append(present := kinds(file.model))
        if set(present) & set(self.fails_on):
            return Answer(State.FAILS, "it is scripted to")
        refusals = [RefusedKind(kind, "it is scripted to") for kind in self.refuses if kind in present]
        return Answer(State.PARTIAL if refusals else State.RIGHT, refusals=refusals)


class Counting(Scripted):
    """Its cost is the number of products."""

    figure_labels: ClassVar = {"products": "Products"}

    def ask(self, harness, file, as_given=None):
        count = kinds(file.model).count("MUL")
        return Answer(State.RIGHT, figures={"products": count}, cost=(count,))


@lowering(Kind.SQUARE)
def square_by_power(op, build):
    """The first alternative."""
    return build.op(Kind.POW, op.input, build.number(2))


@lowering(Kind.SQUARE)
def square_by_product(op, build):
    """The second alternative."""
    return build.op(Kind.MUL, op.input, op.input)


@lowering(Kind.SQUARE)
def square_by_abs(op, build):
    """A wrong alternative."""
    return build.op(Kind.ABS, op.input)


@rule(Kind.NEG)
def negation_by_product(op, build):
    """Right, and nothing asks for it."""
    return build.op(Kind.MUL, op.input, build.number(-1))


@pytest.fixture
def model(g):
    return g.file(g.neg(g.square(g.relu(g.add(g.input(2, 3), 0.5)))))


@pytest.fixture
def script(change_target):
    def use(backend, *rules):
        opinions = dict.fromkeys(("rejects", "refuses", "dislikes"), no_objection)
        change_target("gpu", backend=backend, pipeline=[list(rules)], companion=None, **opinions)
        return backend

    return use


def test_a_refusal_is_learnt_and_the_op_lowered(model, script, result_of, made):
    script(Scripted(refuses=("SQUARE",)), square_by_power, square_by_product)
    report = result_of(model, target="gpu").accelerator
    assert (report.verdict, report.attempts, kinds(made())) == ("right", 2, ["ADD", "RELU", "POW", "NEG"])


def test_a_lowering_that_breaks_the_model_gives_way_to_the_next(model, script, result_of, made):
    script(Scripted(refuses=("SQUARE",), fails_on=("POW",)), square_by_power, square_by_product)
    report = result_of(model, target="gpu").accelerator
    assert (report.verdict, report.attempts, kinds(made())) == ("right", 3, ["ADD", "RELU", "MUL", "NEG"])


def test_the_best_attempt_is_kept_and_not_the_last(model, script, result_of, made):
    script(Scripted(refuses=("SQUARE",), fails_on=("POW",)), fuse_activation, square_by_power)
    report = result_of(model, target="gpu").accelerator
    assert (report.verdict, [fault.op.kind for fault in report.ops]) == ("partial", ["SQUARE"])
    assert kinds(made()) == ["ADD", "SQUARE", "NEG"]


def test_the_verdict_is_about_the_model_that_the_check_leaves(model, script, result_of, made):
    script(Scripted(refuses=("SQUARE",)), fuse_activation, square_by_abs)
    result = result_of(model, target="gpu")
    assert [each.rule for each in result.verification.dropped] == ["square_by_abs"]
    assert (result.accelerator.verdict, kinds(made())) == ("partial", ["ADD", "SQUARE", "NEG"])


def test_a_rule_that_makes_the_figures_worse_is_left_out(model, script, result_of, made):
    script(Counting(), fuse_activation, negation_by_product)
    figure = result_of(model, target="gpu").accelerator.figures["products"]
    assert (figure.before, figure.after, kinds(made())) == (0, 0, ["ADD", "SQUARE", "NEG"])


def test_the_back_end_is_not_asked_without_the_check(model, script, result_of):
    backend = script(Scripted(), fuse_activation)
    assert (result_of(model, target="gpu", verify=False).accelerator.verdict, backend.asked) == ("unasked", [])


def test_a_recipe_gives_the_same_bytes_again_from_its_json(model, script, saved, tmp_path):
    script(Scripted(refuses=("SQUARE",), fails_on=("POW",)), square_by_power, square_by_product)
    request = Request(OptimizeOptions(target="gpu"), tmp_path, Runner())
    found = optimized(request, request.source(saved(model)))
    again = build(request.source(saved(model, "again")), Recipe.model_validate_json(found.recipe.model_dump_json()))
    assert found.recipe.learnt
    assert (again.file.digest, again.check, again.diagnosis) == (found.file.digest, None, None)


def test_the_files_of_discarded_candidates_are_removed(model, script, saved, tmp_path):
    script(Scripted(refuses=("SQUARE",), fails_on=("POW",)), square_by_power, square_by_product)
    (folder := tmp_path / "request").mkdir()
    request = Request(OptimizeOptions(target="gpu"), folder, Runner())
    found = optimized(request, request.source(saved(model)))
    assert list(folder.iterdir()) == [found.file.path]


@rule(Kind.SIN)
def add_a_few_bytes(op, build):
    """Right, since the sine is odd, but it stores a tensor of signs."""
    if op.input.name.startswith("mul"):
        return None
    signs = build.constant(np.random.default_rng(op.id).choice([-1, 1], 40), op.output.dtype)
    return build.op(Kind.MUL, build.op(Kind.SIN, build.op(Kind.MUL, op.input, signs)), signs)


def test_rewrites_that_together_break_the_promise_on_size_are_left_out(result_of, change_target):
    change_target("cpu", pipeline=[[fuse_activation, add_a_few_bytes]])

    def rules_with(count):
        g = GraphMaker()
        x = g.relu(g.add(g.input(40), 0.5))
        for _ in range(count):
            x = g.sin(x)
        return {change.rule for change in result_of(g.file(x), static=True).diff.changes}

    assert rules_with(1) == {"fuse_activation", "add_a_few_bytes"}
    assert rules_with(100) == {"fuse_activation"}
