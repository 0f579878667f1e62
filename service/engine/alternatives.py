"""Finding the ops that tuning could give another form, once for each distinct form."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from api_schemas import Choice
from service.ir.builder import CannotBuild
from service.ir.cost import multiply_adds
from service.ir.form import form
from service.ir.graph import Graph, Model, Op
from service.ir.shapes import Unknown
from service.rewrite import Context, Refusal, Rule, RuleBuilder
from service.verify import regions
from service.verify.budget import Work

_NOTABLE_SHARE = 0.02


class Alike(NamedTuple):
    """Ops of one graph that take the same time."""

    form: str
    graph: Graph
    ops: list[Op]


def alike_ops(model: Model, wanted: Callable[[Op], bool], least_share: float) -> list[Alike]:
    """The wanted ops by form, the dearest first, as far as they have that share of the model's work."""
    found: dict[tuple[str, Graph], list[Op]] = {}
    for graph in model.graphs:
        for op in (op for op in graph.schedule() if op.plain and not op.graphs and wanted(op)):
            found.setdefault((form(op), graph), []).append(op)
    work, least = {key: Work.of(ops).fast for key, ops in found.items()}, least_share * Work.of(model.ops()).fast
    return [Alike(*key, found[key]) for key in sorted(found, key=lambda key: -work[key]) if work[key] >= least]


def choices_for(alike: Alike, rules: Sequence[Rule]) -> Iterator[Choice]:
    fitting = (rule for rule in rules if alike.ops[0].kind in rule.roots)
    return (Choice(rule=rule.name, setting=setting, form=alike.form) for rule in fitting for setting in rule.settings)


def with_neighbours(alike: Alike) -> Model:
    """The first op as a model, with its siblings and the cheap ops around it, which share its XNNPACK partition."""
    op = alike.ops[0]
    operands = [value for value in op.data_inputs if not value.is_weight]
    around = [*(value.producer for value in operands), *(user for value in op.outputs for user in value.users)]
    cheap = [each for each in around if each and each.plain and not each.graphs and not multiply_adds(each)]
    ops = dict.fromkeys([op, *cheap, *(user for value in operands for user in value.users if user in alike.ops)])
    outputs = [v for each in ops for v in each.outputs if v.is_output or any(user not in ops for user in v.users)]
    from_outside = (value for each in ops for value in each.inputs if value.producer and value.producer not in ops)
    return regions.region(alike.graph, outputs, {v.id for v in from_outside if not v.is_weight and v.known is None})


def worth_trying(model: Model, rules: Sequence[Rule]) -> Counter[str]:
    """For each rule that only tuning applies, how many ops with a notable share of the work it has a form for."""
    own = [rule for rule in rules if rule.is_alternative]
    counts: Counter[str] = Counter()
    for alike in alike_ops(model, lambda op: any(op.kind in rule.roots for rule in own), _NOTABLE_SHARE):
        for rule in (rule for rule in own if alike.ops[0].kind in rule.roots):
            if any(
                _applies(rule, RuleBuilder(model, alike.graph, Context(setting=s)), alike.ops[0]) for s in rule.settings
            ):
                counts[rule.name] += len(alike.ops)
    return counts


def _applies(rule: Rule, build: RuleBuilder, op: Op) -> bool:
    assert rule.on_op is not None
    try:
        outcome = rule.on_op(op, build)
    except (CannotBuild, Unknown):
        return False
    return outcome is not None and not isinstance(outcome, Refusal)
