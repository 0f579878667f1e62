"""Clamps, and fusing them into the op before."""

import numpy as np

from service.analysis import chains
from service.analysis.bounds import bounds, within
from service.analysis.matching import (
    CLAMP_OPS,
    Interval,
    covers,
    either_order,
    is_float,
    output_range,
    overlap,
    representable,
    uniform,
)
from service.ir.graph import Op, Value
from service.ir.kinds import Kind
from service.ir.table import Trait
from service.ir.types import CLAMPS, DType
from service.rewrite import Outcome, Refusal, RuleBuilder, rule

CLAMP_KINDS = (*CLAMP_OPS, Kind.MAXIMUM, Kind.MINIMUM)
_KIND_FOR = {interval: kind for kind, interval in CLAMP_OPS.items()}
_ACTIVATIONS = {interval: activation for activation, interval in CLAMPS.items()}


def clamp_of(op: Op) -> tuple[Value, Interval] | None:
    if op.kind in CLAMP_OPS:
        return op.input, CLAMP_OPS[op.kind]
    for source, other in either_order(op):
        bound = uniform(other) if is_float(source) and source.shape == op.output.shape else None
        if bound is not None:
            return source, (bound, np.inf) if op.kind is Kind.MAXIMUM else (-np.inf, bound)
    return None


@rule(*CLAMP_KINDS)
def fuse_activation(op: Op, build: RuleBuilder) -> Outcome:
    """A RELU, RELU6 or RELU_N1_TO_1 becomes the fused activation of the op that feeds it."""
    clamp = clamp_of(op)
    if clamp is None:
        return None
    source, interval = clamp
    chain = chains.private_part(chains.before(source)) if source.sole_user else []
    source = chain[0].input if chain else source
    producer = source.made_by(Trait.CLAMPS)
    if producer is None:
        return None
    activation = _ACTIVATIONS.get(overlap(interval, CLAMPS[producer.activation]))
    if activation is None or not (is_float(source) or source.quant):
        return None
    if not source.sole_user:
        return Refusal("other ops read the value before the activation")
    if not source.same_elements(op.output):
        rescales = producer.has(Trait.LINEAR) or (producer.has(Trait.BROADCASTS) and source.dtype is not DType.INT16)
        if not rescales or source.dtype is not op.output.dtype:
            return Refusal(f"the activation changes the scale, which {producer.kind.name} cannot")
        if not covers(output_range(producer), overlap(CLAMPS[activation], representable(op.output)), op.output):
            return Refusal("the quantized value saturates before the activation would")
    return chains.repeated(build, chain, build.copy(producer, like=op.output, fused_activation_function=activation))


@rule(*CLAMP_KINDS)
def merge_clamps(op: Op, build: RuleBuilder) -> Outcome:
    """A clamp that changes nothing is left out, and two in a row become the RELU that does both."""
    clamp = clamp_of(op)
    if clamp is None or not is_float(op.output):
        return None
    source, interval = clamp
    if within(bounds(source), interval):
        return source
    earlier = source.made_only_for_its_user_by(*CLAMP_KINDS)
    first = clamp_of(earlier) if earlier else None
    kind = _KIND_FOR.get(overlap(first[1], interval)) if first else None
    return None if first is None or kind is None else build.op(kind, first[0])
