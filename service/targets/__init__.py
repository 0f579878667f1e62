"""The targets, and choosing a pipeline for a request."""

import difflib
from collections.abc import Collection

from api_schemas import InspectOptions, RuleInfo, TargetInfo
from service.errors import InvalidOption
from service.rewrite.driver import Pipeline
from service.rewrite.rule import Rule
from service.rules.cleanup import strip_names
from service.targets.cpu import CPU
from service.targets.gpu import GPU
from service.targets.target import Target

TARGETS = {target.name: target for target in (CPU, GPU)}
RULES = {rule.name: rule for target in TARGETS.values() for rule in (*target.rules, strip_names)}


def _unknown(what: str, name: str, known: Collection[str], where: str) -> InvalidOption:
    close = difflib.get_close_matches(name, known, 1)
    hint = f"Did you mean {close[0]!r}? " if close else ""
    return InvalidOption(f"There is no {what} {name!r}. {hint}{where}")


def find(name: str) -> Target:
    if name not in TARGETS:
        raise _unknown("target", name, TARGETS, f"The targets are: {', '.join(TARGETS)}.")
    return TARGETS[name]


def rules_named(name: str) -> list[Rule]:
    """A rule, or all of a family's."""
    found = [rule for rule in RULES.values() if name in (rule.name, rule.family)]
    if not found:
        known = {*RULES, *(rule.family for rule in RULES.values())}
        raise _unknown("rule or family", name, known, "GET /v1/rules and `graphopt rules` list them.")
    return found


def pipeline_for(options: InspectOptions) -> Pipeline:
    """Raises `InvalidOption` for a name that does not exist."""
    disabled = {rule for name in options.disable for rule in rules_named(name)}
    own = find(options.target).pipeline
    stages = [*(map(rules_named, options.passes) if options.passes else own)]
    stages = [[rule for rule in stage if rule is not strip_names] for stage in stages]
    stages += [[strip_names]] if options.strip or strip_names.name in options.passes else []
    return [[rule for rule in stage if rule not in disabled] for stage in stages]


def describe_targets() -> list[TargetInfo]:
    return [
        TargetInfo(name=target.name, description=target.description, rules=[rule.name for rule in target.rules])
        for target in TARGETS.values()
    ]


def describe_rules() -> list[RuleInfo]:
    return [
        RuleInfo(
            name=rule.name,
            family=rule.family,
            sentence=rule.sentence,
            targets=[target.name for target in TARGETS.values() if rule in (*target.rules, strip_names)],
        )
        for rule in sorted(RULES.values(), key=lambda rule: rule.family)
    ]
