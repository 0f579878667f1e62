"""A placed model's plan, for its report."""

from collections import Counter
from collections.abc import Sequence

from api_schemas import Partition, PlacedOp, Placement, Split
from service.ir import cost
from service.ir.graph import Model, Op
from service.ir.text import printable
from service.placement import costs
from service.rewrite.context import Opinion
from service.rules.schedule import partitions
from service.targets.target import Target

_CAVEAT = "Costs are estimates, and the runtime's delegate makes the final split."


def predicted(model: Model, device: Target, refuses: Opinion) -> Split:
    """A delegate takes the runs of ops that it supports: the longest ones, if it has a limit."""
    taken: list[int] = []
    for graph in model.graphs:
        supported = {op: not refuses(op) for op in graph.ops}
        sizes = [len(run) for run in partitions.runs(graph, supported.__getitem__) if supported[run[0]]]
        taken += sorted(sizes, reverse=True)[: device.max_partitions]
    return Split(partitions=len(taken), ops=sum(taken))


def describe(model: Model, devices: Sequence[Target], actual: Split | None) -> Placement:
    names = [device.name for device in devices]
    leader, host = devices[0], devices[-1]

    def home(op: Op) -> int:
        return names.index(op.device if op.device in names else host.name)

    def placed(op: Op) -> PlacedOp:
        return PlacedOp(
            id=op.id,
            kind=printable(op.label),
            name=printable(op.output.name) if op.outputs else "",
            inference_type=cost.inference_type(op),
            runs_on=[d.name for d in devices if not (d.refuses(op) or (not d.is_host and d.rejects(op)))],
        )

    found, total = [], 0.0
    for graph in model.graphs:
        ops, problem = costs.problem(graph, devices, lambda op, device: costs.of_op(op, device.costs))
        total += problem.cost(list(map(home, ops)))
        for run in partitions.by_device(graph.schedule()):
            device = devices[home(run[0])]
            time = round(sum(costs.of_op(op, device.costs) for op in run), 1)
            found.append(
                Partition(subgraph=graph.id, device=device.name, estimated_us=time, ops=list(map(placed, run)))
            )
    counts = Counter(partition.device for partition in found for _ in partition.ops)
    shares = ", ".join(f"{counts[name]:,} on {name}" for name in names)
    return Placement(
        sentence=f"Ops are planned in {len(found)} partition{'s' * (len(found) != 1)}: {shares}. {_CAVEAT}",
        devices=names,
        partitions=found,
        estimated_us=round(total, 1),
        predicted=None if leader.is_host else predicted(model, leader, leader.refuses),
        actual=actual,
    )
