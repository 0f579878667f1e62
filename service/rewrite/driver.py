"""Applying rules until none fires."""

from collections import Counter, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from service.ir.builder import CannotBuild
from service.ir.graph import Graph, Model, Op, Value
from service.ir.infer import infer
from service.ir.kinds import Kind
from service.ir.shapes import Unknown
from service.rewrite import judge
from service.rewrite.context import EVERYWHERE, Context, Site
from service.rewrite.edit import Edit
from service.rewrite.journal import Journal, NearMiss, Rewrite
from service.rewrite.rule import Outcome, Refusal, Rule, RuleBuilder

Pipeline = Sequence[Sequence[Rule]]
"""Stages, each run until it has nothing left to do. Within a stage, earlier rules get the first try at an op."""
Stage = tuple[Sequence[Rule], Context]

_REWRITES_PER_OP = 30
_SPARE_REWRITES = 5000
_REWRITES_AT_ONE_SITE = 2000


class RuleCrashed(Exception):
    """A rule raised an error while it was changing the model, which may now be half changed."""

    def __init__(self, rule: Rule, error: Exception) -> None:
        super().__init__(f"The rule {rule.name} failed and was left out: {error!r}.")
        self.rule = rule


@contextmanager
def _changing(rule: Rule) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:
        raise RuleCrashed(rule, error) from error


class _Stop(Exception):
    pass


def run(model: Model, pipeline: Pipeline, context: Context) -> Journal:
    return run_stages(model, ((stage, context) for stage in pipeline))


def run_stages(model: Model, stages: Iterable[Stage]) -> Journal:
    """Each stage is asked for when the one before it is done."""
    driver = _Driver(model, Context())
    try:
        for rules, driver.context in stages:
            driver.run_stage(rules)
    except _Stop:
        pass
    journal = driver.journal
    alive = set(model.ops())
    journal.near_misses = {site: miss for site, miss in journal.near_misses.items() if miss.op in alive}
    return journal


class _Driver:
    def __init__(self, model: Model, context: Context) -> None:
        self.model, self.context = model, context
        self.journal = Journal()
        self.visits: Counter[Site] = Counter()
        self.budget = _SPARE_REWRITES + _REWRITES_PER_OP * sum(len(graph.ops) for graph in model.graphs)

    def run_stage(self, rules: Sequence[Rule]) -> None:
        by_root: dict[Kind, list[Rule]] = {}
        for rule in rules:
            for kind in rule.roots:
                by_root.setdefault(kind, []).append(rule)
        while True:
            done = len(self.journal.rewrites)
            for rule in rules:
                self._try_on_model(rule)
            _mark_shared_buffers(self.model)
            # A sweep may replace subgraphs, so a graph's callees are looked up after it.
            graphs = self.model.entries()
            for graph in graphs:
                self._sweep(graph, by_root)
                graphs += {callee: None for op in graph.ops for callee in op.graphs if callee not in graphs}
            if len(self.journal.rewrites) == done:
                return
            if len(self.model.graphs) > 1 or not all(v.is_static for op in self.model.ops() for v in op.outputs):
                infer(self.model)

    def _try_on_model(self, rule: Rule) -> None:
        if rule.on_model is not None and (rule.name, EVERYWHERE) not in self.context.banned:
            self._spend()
            with _changing(rule):
                note = rule.on_model(self.model)
            if note:
                self.journal.rewrites.append(Rewrite(rule, note=note))
                self.model.edited = True

    def _sweep(self, graph: Graph, by_root: Mapping[Kind, list[Rule]]) -> None:
        build = RuleBuilder(self.model, graph, self.context)
        pending = deque(graph.schedule())
        queued = set(pending)
        while pending:
            op = pending.popleft()
            queued.discard(op)
            if op not in graph.ops or op.defect or self.context.device not in (None, op.device):
                continue
            for rule in by_root.get(op.kind, ()):
                if rule.starts_from(op) and (touched := self._try_on_op(rule, op, build)) is not None:
                    fresh = [other for other in dict.fromkeys(touched) if other not in queued]
                    pending.extendleft(reversed(fresh))
                    queued.update(fresh)
                    break

    def _try_on_op(self, rule: Rule, op: Op, build: RuleBuilder) -> list[Op] | None:
        assert rule.on_op is not None
        site = rule.name, op.outputs[0].id if op.outputs else op.id
        if self.context.banned and not self.context.banned.isdisjoint((site, (rule.name, EVERYWHERE))):
            return None
        if rule.lowers and not judge.is_rejected(op, self.context):
            return None
        try:
            outcome = rule.on_op(op, build)
            if outcome is None:
                return None
            if not isinstance(outcome, Refusal):
                edit = Edit(build.graph, op, _replacements(op, outcome))
                if not edit.replacements and not edit.removed:
                    return None
                outcome = judge.objection(rule, edit, self.context)
        except Unknown:
            return None
        except CannotBuild as error:
            outcome = Refusal(error.reason, error.option)
        except MemoryError:
            raise
        except Exception as error:
            # Nothing has changed yet, so a fault in one rule need not cost the caller the others.
            self.journal.warn(f"The rule {rule.name} failed on a {op.kind.name} and left it alone: {error!r}.")
            return None
        if outcome is not None:
            if outcome.reason:
                self.journal.near_misses[site] = NearMiss(rule, build.graph.id, op, outcome.reason, outcome.option)
            return None
        self.visits[site] += 1
        self._spend(goes_in_circles=self.visits[site] > _REWRITES_AT_ONE_SITE)
        record = Rewrite(rule, build.graph.id, site[1])
        self.journal.rewrites.append(record)
        self.model.edited = True
        if rule.repairs:
            self.journal.warn(f"LiteRT cannot run the original reliably, so it was repaired. {rule.sentence}")
        self.budget += _REWRITES_PER_OP * sum(op.is_clone for op in edit.added)
        with _changing(rule):
            return edit.commit(self.model, record)

    def _spend(self, goes_in_circles: bool = False) -> None:
        rewrites = self.journal.rewrites
        if len(rewrites) == self.context.limit:
            raise _Stop
        if goes_in_circles or len(rewrites) >= self.budget:
            names = ", ".join(sorted({rewrite.rule.name for rewrite in rewrites[-100:]}))
            self.journal.warn(f"Rewriting stopped after {len(rewrites)} steps: these rules undo each other: {names}.")
            raise _Stop


def _replacements(root: Op, outcome: Outcome) -> Mapping[Value, Value]:
    if isinstance(outcome, Mapping):
        return outcome
    assert isinstance(outcome, Value | Sequence)
    return dict(zip(root.outputs, [outcome] if isinstance(outcome, Value) else outcome, strict=True))


def _mark_shared_buffers(model: Model) -> None:
    holders = Counter(value.buffer for graph in model.graphs for value in graph.values())
    for buffer, count in holders.items():
        if buffer is not None:
            buffer.shared = count > 1
