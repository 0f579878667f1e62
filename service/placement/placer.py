"""The stages of rewriting when devices share a model: simplify, try each device's forms, choose, lower."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

from service.errors import InvalidOption
from service.ir.graph import Graph, Model, Op
from service.ir.text import printable
from service.placement import costs, solver
from service.rewrite import Context, driver
from service.rewrite.driver import Pipeline, Stage
from service.rules.schedule import partitions
from service.targets.target import Target

Forms = dict[int, list[Op]]
"""For an op's id, what the op becomes on one device."""
_PASSED_OVER = "cpu"


class Placer:
    def __init__(
        self,
        load: Callable[[], Model],
        devices: Sequence[Target],
        contexts: dict[str, Context],
        pipeline: Pipeline,
        pins: Sequence[str],
        unrolls_first: bool,
    ) -> None:
        """`pipeline` is the leading device's. Without `unrolls_first`, a loop is unrolled only once it is placed."""
        self.load, self.pins, self.devices, self.contexts = load, pins, devices, contexts
        self.leader, self.host = devices[0], devices[solver.HOST]
        self.context, self.pipeline = contexts[self.leader.name], pipeline
        self.first_context = replace(self.context, unroll=unrolls_first, trades_rejected=not self.leader.is_host)

    def gainful_stages(self, model: Model) -> Iterator[Stage]:
        """For one target: lower only the ops that it then takes."""
        yield self.pipeline[0], self.first_context
        forms = self._forms(self.leader)
        for op in model.ops():
            op.device = _PASSED_OVER if any(map(self.context.rejects, forms.get(op.id, [op]))) else ""
        yield self._lowering(self.leader, "")
        for op in model.ops():
            op.device = ""
        yield from ((stage, self.context) for stage in self.pipeline[2:])

    def stages(self, model: Model) -> Iterator[Stage]:
        matched = self._pin(model)
        yield self.pipeline[0], self.first_context
        matched |= self._pin(model)
        for pin in (pin for pin in self.pins if pin not in matched):
            raise InvalidOption(f"pin={pin} matches no op's kind or result. `inspect` with format=text lists them.")
        forms = {device.name: self._forms(device) for device in self.devices}
        for graph in model.graphs:
            self._place(graph, forms)
        for device in self.devices:
            yield self._lowering(device, device.name)
        if not self.leader.is_host and any(op.device == self.leader.name for op in model.ops()):
            # A delegate takes what it supports, whatever the plan says, so nothing may stay that it miscomputes.
            yield self._safeguard()
        self._settle(model)
        yield [partitions.group_by_device], self.context
        yield from ((stage, self.context) for stage in self.pipeline[2:])

    def _pin(self, model: Model) -> set[str]:
        """The pins that match. Of several for one op, the last holds."""
        named: dict[str, list[Op]] = {}
        for op in model.ops():
            for name in {op.kind.name, op.label, *(value.name for value in op.outputs)}:
                named.setdefault(name, []).append(op)
        matched = set()
        for pin in self.pins:
            pattern, _, device = pin.rpartition(":")
            names = [pattern] if pattern in named else [name for name in named if fnmatchcase(name, pattern)]
            for op in (op for name in names for op in named[name]):
                op.device = device
                matched.add(pin)
        return matched

    def _lowering(self, device: Target, only: str | None) -> Stage:
        return device.lowering_stage, replace(self.contexts[device.name], device=only)

    def _safeguard(self) -> Stage:
        rules, context = self._lowering(self.leader, None)

        def miscomputes(op: Op) -> str | None:
            return None if self.leader.refuses(op) else context.rejects(op)

        return [rule for rule in rules if rule.lowers], replace(context, rejects=miscomputes)

    def _forms(self, device: Target) -> Forms:
        """Lower a copy of the model for the device. Ops keep their position through rewrites, which traces them."""
        copy = self.load()
        self._pin(copy)
        driver.run(copy, self.pipeline[:1], replace(self.first_context, limit=None))
        order = [op for graph in copy.graphs for op in graph.schedule()]
        traced = set(copy.graphs)
        for position, op in enumerate(order):
            op.position, op.device = position, ""
        rules, context = self._lowering(device, None)
        driver.run(copy, [rules], replace(context, limit=None))
        forms: Forms = {op.id: [] for op in order}
        for op in (op for graph in copy.graphs if graph in traced for op in graph.ops):
            forms[order[op.position].id].append(op)
        return forms

    def _obstacle(self, ops: Sequence[Op], device: Target) -> str | None:
        rejects = self.contexts[device.name].rejects
        return None if device.is_host else next(filter(None, map(rejects, ops)), None)

    def _place(self, graph: Graph, forms: dict[str, Forms]) -> None:
        def time(op: Op, device: Target) -> float:
            form = forms[device.name].get(op.id, [op])
            obstacle = self._obstacle(form, device)
            if obstacle and op.device == device.name:
                name = printable(op.output.name) if op.outputs else ""
                raise InvalidOption(f"The {op.label} {name!r} is pinned to {device.name}, and {obstacle}.")
            if obstacle or (op.device in self.contexts and op.device != device.name):
                return math.inf
            if any(each.graphs for each in form):
                # What a loop costs shows only where it is unrolled.
                form = max((each.get(op.id, [op]) for each in forms.values()), key=len)
            return sum(costs.of_op(each, device.costs) for each in form)

        ops, problem = costs.problem(graph, self.devices, time)
        compute = dict(zip(ops, problem.compute, strict=True))
        while True:
            for op, choice in zip(ops, solver.solve(problem), strict=True):
                op.device = self.devices[choice].name
            surplus = [(op, at) for op, at in self._surplus(graph) if math.isfinite(compute[op][solver.HOST])]
            if not surplus:
                break
            for op, index in surplus:
                compute[op][index] = math.inf
        self._place_weights(graph)

    def _surplus(self, graph: Graph) -> Iterator[tuple[Op, int]]:
        """The ops in partitions beyond a device's limit. Delegates keep those with the most ops."""
        runs = [[op for op in run if not op.unpacks_weights] for run in self._runs(graph)]
        for index, device in enumerate(self.devices):
            own = sorted((run for run in runs if run and run[0].device == device.name), key=len, reverse=True)
            yield from ((op, index) for run in own[device.max_partitions or len(own) :] for op in run)

    def _runs(self, graph: Graph) -> list[list[Op]]:
        self._place_weights(graph)
        return partitions.fewest_runs(graph)

    def _place_weights(self, graph: Graph) -> None:
        order = graph.schedule()
        turn = {op: index for index, op in enumerate(order)}
        for op in (op for op in reversed(order) if op.unpacks_weights):
            reader = min(op.output.users, key=turn.__getitem__, default=None)
            op.device = reader.device if reader else self.host.name

    def _settle(self, model: Model) -> None:
        """An op that only a rewrite across a border could have lowered goes to the host."""
        named = {device.name: device for device in self.devices}
        for graph in model.graphs:
            for op in graph.ops:
                if op.device not in named or self._obstacle([op], named[op.device]):
                    op.device = self.host.name
            self._place_weights(graph)
