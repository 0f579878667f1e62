"""Estimated times, in microseconds."""

from collections.abc import Callable, Sequence

from api_schemas import DeviceCosts
from service.ir import cost
from service.ir.graph import ABSENT, Graph, Op, Value
from service.ir.table import Trait
from service.placement.solver import Net, Problem
from service.targets.target import Target


def of_op(op: Op, costs: DeviceCosts) -> float:
    if op.unpacks_weights:
        return 0
    moved = 0 if op.has(Trait.RESHAPES) else sum(value.nbytes for value in {*op.inputs, *op.outputs})
    time = costs.op_us + cost.multiply_adds(op) / costs.multiply_adds_per_us + moved / costs.bytes_per_us
    return time * costs.factors.get(op.kind.name, 1) * costs.factors.get(cost.inference_type(op), 1)


def of_transfer(value: Value, device: Target) -> float:
    costs = device.costs
    requantizing = value.size / costs.requantized_per_us if value.quant and costs.requantized_per_us else 0
    return 0 if device.is_host else costs.transfer_us + value.nbytes / costs.transfer_bytes_per_us + requantizing


def problem(graph: Graph, devices: Sequence[Target], time: Callable[[Op, Target], float]) -> tuple[list[Op], Problem]:
    """The ops that compute, and the choice among their devices. Weights are moved once, before any run."""
    ops = [op for op in graph.schedule() if not op.unpacks_weights]
    touching: dict[Value, list[int]] = {}
    for node, op in enumerate(ops):
        for value in dict.fromkeys(op.inputs + op.outputs):
            if value is not ABSENT and not value.is_weight:
                touching.setdefault(value, []).append(node)
    nets = [
        Net(nodes, value.is_output or value.producer is None, [of_transfer(value, device) for device in devices])
        for value, nodes in touching.items()
    ]
    return ops, Problem([[time(op, device) for device in devices] for op in ops], nets)
