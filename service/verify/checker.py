"""Checking a rewritten model against its original: whole, and then at the tensors next to each rewrite."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from service import sandbox
from service.formats import tflite
from service.ir.cost import multiply_adds
from service.ir.graph import Graph, Model, Value
from service.ir.table import RANDOM
from service.ir.types import Array
from service.rewrite.journal import Rewrite
from service.verify import compare, coverage, inputs, regions
from service.verify.inputs import Style
from service.verify.litert import Call
from service.verify.regions import Probe
from service.verify.samples import Samples
from service.verify.trial import Band, Finding, Runner, Trial

_STYLES = (Style.NORMAL, Style.POSITIVE, Style.WIDE)
# An inner tensor may be a small difference of large ones, which magnifies rounding.
_INNER_FLOAT_SLACK = 10
_PROBE_BYTES = 128 << 20
_REGION_ATTEMPTS = 12

Feed = Callable[[Value], Array]


@dataclass
class Verdict:
    mismatch: str | None = None
    largest_error: float | None = None
    checked: list[str] = field(default_factory=list)
    not_checked: list[str] = field(default_factory=list)
    rewrites_checked: list[bool] = field(default_factory=list)
    seen: set[Value] = field(default_factory=set)

    def take(self, finding: Finding) -> None:
        self.mismatch = self.mismatch or finding.mismatch
        self.seen |= finding.informative


@dataclass
class _Session:
    label: str
    feeds: list[Feed]
    trial: Trial


def limits_for(model: Model, file_bytes: int, memory_bytes: int) -> sandbox.Limits:
    """Enough time for a few runs on the slowest kernels."""
    work = sum(map(multiply_adds, model.ops())) / 2e7 + file_bytes / 1e7
    return sandbox.Limits(5 + work + sum(len(graph.ops) for graph in model.graphs) / 500, memory_bytes)


class Checker:
    def __init__(
        self,
        original: Model,
        path: Path,
        scratch: Path,
        samples: Samples,
        tolerance: float | None,
        limits: sandbox.Limits,
        rerounds: bool = False,
    ) -> None:
        self.original, self.scratch, self.samples = original, scratch, samples
        self.runner = Runner(limits)
        quantized = compare.computes_quantized(original)
        usual = compare.REROUNDED_TOLERANCE if rerounds else compare.FLOAT_TOLERANCE
        usual = compare.QUANTIZED_TOLERANCE if quantized else usual
        self.band = Band(usual if tolerance is None else tolerance, quantized)
        self.inner_band = Band(max(self.band.tolerance, usual) * (1 if quantized else _INNER_FLOAT_SLACK), quantized)
        self.sessions: list[_Session] = []
        self.obstacles: list[str] = []
        self._run_original(path)

    def _feeds(self, styles: Sequence[Style], grown: bool) -> list[Feed]:
        def feed(style: Style) -> Feed:
            return lambda value: inputs.generated(value, style, grown)

        return list(map(feed, styles))

    def _sample_feeds(self) -> list[Feed]:
        def feed(turn: int) -> Feed:
            def array(value: Value) -> Array:
                given = self.samples.get(value.id)
                return given[turn % len(given)] if given else inputs.generated(value, Style.NORMAL, False)

            return array

        return list(map(feed, range(max(map(len, self.samples.values())))))

    def _calls(self, model: Model, feeds: Sequence[Feed]) -> tuple[list[Call], list[list[Value]]]:
        """Inputs are made from the original's tensors, so that both models get the same."""
        fed = {value.id: value for graph in self.original.entries() for value in graph.inputs}
        main = model.graphs[0]
        calls, outputs = [], []
        for feed in feeds:
            calls.append(Call([feed(fed[value.id]) for value in main.inputs]))
            outputs.append(main.outputs)
            for signature in (signature for signature in model.signatures if signature.graph is not main):
                arrays = [feed(fed[value.id]) for _, value in signature.inputs]
                calls.append(Call.of(signature, arrays))
                outputs.append([value for _, value in signature.outputs])
        return calls, outputs

    def _run_original(self, path: Path) -> None:
        entry_inputs = [value for graph in self.original.entries() for value in graph.inputs]
        if any(op.kind in RANDOM for op in self.original.ops()):
            self.obstacles.append("The whole model: it draws random numbers.")
            return
        if not inputs.can_feed_all(entry_inputs):
            self.obstacles.append("The whole model: its inputs are too large, or of a type that cannot be made up.")
            return

        def attempt(label: str, feeds: list[Feed]) -> bool:
            trial = Trial(self.runner, path, self._calls(self.original, feeds)[0])
            if trial.failure is None:
                self.sessions.append(_Session(label, feeds, trial))
            else:
                self.obstacles.append(f"The whole model on {label}: the original does not run: {trial.failure}")
            return trial.failure is None

        if self.samples:
            feeds = self._sample_feeds()
            attempt(f"the caller's samples ({len(feeds)})", feeds)
        styles: Sequence[Style] = _STYLES
        if not attempt("3 seeded inputs", self._feeds(styles, False)):
            styles = [Style.ONES]
            if "custom op" in self.obstacles[-1] or not attempt("inputs of ones", self._feeds(styles, False)):
                return
        if not all(value.is_static or not value.ranked for value in entry_inputs):
            attempt("larger dynamic dimensions", self._feeds(styles[:2], True))

    def check(self, result: Model, path: Path, rewrites: Sequence[Rewrite]) -> Verdict:
        verdict = Verdict(not_checked=list(self.obstacles))
        for session in self.sessions:
            finding = session.trial.judge(path, *self._calls(result, session.feeds), self.band)
            verdict.take(finding)
            if verdict.mismatch:
                return verdict
            verdict.largest_error = max(verdict.largest_error or 0, finding.largest_error)
            verdict.checked.append(f"All outputs of every signature on {session.label}, {session.trial.kernels}.")
        affected = {node for rewrite in rewrites for node in rewrite.affected}
        for graph in result.graphs:
            if graph.id < len(self.original.graphs):
                before = self.original.graphs[graph.id]
                probes = [probe for probe in coverage.probes(before, graph, affected) if probe[1] not in verdict.seen]
                self._check_inside(before, graph, probes, verdict)
        verdict.rewrites_checked = coverage.checked(self.original, result, rewrites, verdict.seen, bool(self.sessions))
        if not all(verdict.rewrites_checked):
            verdict.not_checked.append(
                f"{verdict.rewrites_checked.count(False)} rewrites: the tensors that they affect could not be "
                "computed, or were saturated on every input. Samples of real inputs may help."
            )
        return verdict

    def _check_inside(self, before: Graph, after: Graph, probes: list[Probe], verdict: Verdict) -> None:
        compared = 0
        if self.sessions and before in self.original.entries():
            unrun = []
            for batch in _batches(probes):
                ran = [self._probe(before, after, batch, None, session.feeds, verdict) for session in self.sessions]
                unrun += [] if any(ran) else batch
            compared, probes = len(probes) - len(unrun), unrun
        if probes:
            cuts = regions.cut_points(before, after)
            lost = regions.out_of_reach(before, cuts) | regions.out_of_reach(after, cuts)
            pending = _batches([probe for probe in probes if lost.isdisjoint(probe) and probe[1].id not in cuts])
            for _ in range(len(pending) + _REGION_ATTEMPTS):
                if not pending:
                    break
                batch = pending.pop(0)
                if self._probe(before, after, batch, cuts, self._feeds(_STYLES, False), verdict):
                    compared += len(batch)
                    if not all(new.is_static for _, new in batch):
                        self._probe(before, after, batch, cuts, self._feeds(_STYLES[:1], True), verdict)
                elif len(batch) > 1:
                    pending += [batch[: len(batch) // 2], batch[len(batch) // 2 :]]
        if compared:
            verdict.checked.append(f"{compared} inner tensors of subgraph {after.id}, next to the rewrites.")

    def _probe(
        self,
        before: Graph,
        after: Graph,
        probes: list[Probe],
        cuts: Collection[int] | None,
        feeds: list[Feed],
        verdict: Verdict,
    ) -> bool:
        """Compare these tensors. False if the original's cannot be computed."""
        if verdict.mismatch:
            return True
        old_outputs, new_outputs = ([probe[side] for probe in probes] for side in (0, 1))
        old, new = regions.region(before, old_outputs, cuts), regions.region(after, new_outputs, cuts)
        fed = {value.id: value for value in new.graphs[0].inputs + old.graphs[0].inputs}
        if not inputs.can_feed_all(fed.values()):
            return False

        def prepared(model: Model) -> tuple[Path, list[Call]]:
            path = self.scratch / "region.tflite"
            tflite.write(model, path)
            return path, [Call([feed(fed[value.id]) for value in model.graphs[0].inputs]) for feed in feeds]

        trial = Trial(self.runner, *prepared(old))
        if trial.failure is None:
            verdict.take(trial.judge(*prepared(new), [new_outputs] * len(feeds), self.inner_band))
        return trial.failure is None


def _batches(probes: list[Probe]) -> list[list[Probe]]:
    return regions.batches(probes, lambda probe: probe[1].nbytes, _PROBE_BYTES)
