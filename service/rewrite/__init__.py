"""Rules as data, and the one driver that applies them."""

from service.rewrite.context import Context
from service.rewrite.rule import (
    Outcome,
    Refusal,
    Rule,
    RuleBuilder,
    alternative,
    ignored_by_litert,
    lowering,
    model_rule,
    repair,
    rule,
    safeguard,
    translation,
)

__all__ = [
    "Context",
    "Outcome",
    "Refusal",
    "Rule",
    "RuleBuilder",
    "alternative",
    "ignored_by_litert",
    "lowering",
    "model_rule",
    "repair",
    "rule",
    "safeguard",
    "translation",
]
