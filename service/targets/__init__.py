"""The targets, and choosing a pipeline for a request."""

import difflib
from collections.abc import Collection

from api_schemas import DeviceProfile, InspectOptions, RuleInfo, TargetInfo
from service.errors import InvalidOption
from service.formats.tflite import FIRST_TO_READ_BEHIND
from service.ir.releases import parse_release
from service.queries import require_npu_target
from service.rewrite.driver import Pipeline
from service.rewrite.rule import Rule
from service.rules.schedule.partitions import group_by_device
from service.rules.simplify.cleanup import strip_names, weights_inside
from service.targets import ethos_u, profiles
from service.targets.cpu import CPU
from service.targets.gpu import FOR_BACKEND, GPU
from service.targets.micro import MICRO
from service.targets.nnapi import NNAPI
from service.targets.pipelines import TRANSLATIONS
from service.targets.target import Target

_ALL = (CPU, GPU, MICRO, ethos_u.for_npu(InspectOptions().npu), NNAPI, profiles.own(None))
TARGETS = {target.name: target for target in _ALL}
_MOST_OPS_LISTED = 8
_OF_EVERY_TARGET = (*TRANSLATIONS, strip_names, weights_inside, group_by_device)
RULES = {rule.name: rule for target in TARGETS.values() for rule in (*target.rules, *_OF_EVERY_TARGET)}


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


def device(name: str, npu: str, gpu_backend: str, profile: DeviceProfile | None) -> Target:
    """The target of that name, as the request shapes it: by `npu`, `gpu_backend` or the file `profile`."""
    if name == "gpu" and gpu_backend != "both":
        return FOR_BACKEND[gpu_backend]
    if name == "ethos-u":
        return ethos_u.for_npu(npu)
    return profiles.own(profile) if name == "profile" else find(name)


def devices_for(options: InspectOptions, profile: DeviceProfile | None = None) -> list[Target]:
    """The target alone or, for placement, all devices: the leading one first, and the host last."""
    asked = dict.fromkeys(options.devices or [options.target])
    devices = [device(name, options.npu, options.gpu_backend, profile) for name in asked]
    if options.gpu_backend != "both" and GPU.name not in asked:
        raise InvalidOption("gpu_backend is about the GPU. Add target=gpu.")
    if options.npu != InspectOptions.model_fields["npu"].default:
        require_npu_target(options)
    if not options.devices:
        if options.pin:
            raise InvalidOption("pin chooses among devices. Add devices=, such as devices=gpu,cpu.")
        return devices
    if options.target not in (CPU.name, *options.devices) or options.passes:
        raise InvalidOption("devices chooses the targets and their rules. Leave out target and passes.")
    hosts = [each for each in devices if each.is_host] or [CPU]
    if len(hosts) > 1:
        raise InvalidOption("cpu and micro are two runtimes for one processor. List one of them in devices.")
    devices = [each for each in devices if not each.is_host] + hosts
    names = [each.name for each in devices]
    for name in (name for pin in options.pin if (name := pin.rpartition(":")[2]) not in names):
        raise _unknown("device to pin to", name, names, f"The devices are: {', '.join(names)}.")
    return devices


def validate(options: InspectOptions) -> None:
    """Raise `InvalidOption` for a target, rule or family that does not exist, or devices that do not go together."""
    devices_for(options)
    for name in (*options.passes, *options.disable):
        rules_named(name)


def pipeline_for(options: InspectOptions, target: Target) -> Pipeline:
    """The target's own stages or those in `passes`, and after them what `runtime` and `strip` ask for."""
    stages = [*(map(rules_named, options.passes) if options.passes else target.pipeline)]
    stages = [[rule for rule in stage if rule not in (strip_names, *TRANSLATIONS)] for stage in stages]
    if options.runtime and options.runtime[0].isdigit() and parse_release(options.runtime) < FIRST_TO_READ_BEHIND:
        stages.append([weights_inside])
    return [*stages, [strip_names]] if options.strip or strip_names.name in options.passes else stages


def describe_targets() -> list[TargetInfo]:
    return [
        TargetInfo(
            name=target.name,
            description=target.description,
            rules=[rule.name for rule in dict.fromkeys((*TRANSLATIONS, *target.rules))],
        )
        for target in TARGETS.values()
    ]


def describe_rules() -> list[RuleInfo]:
    return [
        RuleInfo(
            name=rule.name,
            family=rule.family,
            sentence=rule.sentence,
            targets=[target.name for target in TARGETS.values() if rule in (*target.rules, *_OF_EVERY_TARGET)],
            ops=sorted(kind.name for kind in rule.roots) if len(rule.roots) <= _MOST_OPS_LISTED else [],
        )
        for rule in sorted(RULES.values(), key=lambda rule: rule.family)
    ]
