"""Targets that are only a description, such as the caller's own."""

import difflib
import json
import tomllib
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import get_args

from pydantic import ValidationError

from api_schemas import DeviceProfile
from api_schemas.placement import InferenceType
from service.analysis import linear_layers
from service.errors import InvalidProfile
from service.ir import cost
from service.ir.graph import ABSENT, Op
from service.ir.kinds import Kind
from service.ir.table import Trait
from service.ir.types import DType
from service.rewrite.context import Opinion, no_objection
from service.rules.lower import substitutes
from service.targets import gpu
from service.targets.pipelines import LAST, SIMPLIFY
from service.targets.target import Target

MOST_BYTES = 1 << 16
_LOWERINGS = [
    substitutes.explicit_bias,
    substitutes.fully_connected_as_convolution,
    substitutes.expand_squared_difference,
    substitutes.mean_as_pool,
    substitutes.sub_as_add,
    substitutes.depth_by_transpose,
    substitutes.bilinear_by_convolution,
    *gpu.LOWERINGS,
]


def read(path: Path) -> DeviceProfile:
    if path.stat().st_size > MOST_BYTES:
        raise InvalidProfile(f"The profile is over {MOST_BYTES:,} bytes, which is the limit.")
    try:
        text = path.read_text("utf-8-sig")
        profile = DeviceProfile.model_validate((json if text.lstrip().startswith("{") else tomllib).loads(text))
    except ValidationError as error:
        causes = (f"{'.'.join(map(str, each['loc']))}: {each['msg']}." for each in error.errors())
        raise InvalidProfile(f"The profile is not valid. {' '.join(causes)}") from error
    except (ValueError, RecursionError) as error:
        raise InvalidProfile(f"The profile is not TOML or JSON in UTF-8: {error}.") from error
    kinds = list(Kind.__members__)
    _require_known("op", (name for name in profile.ops if not name.startswith("CUSTOM:")), kinds)
    _require_known("type", profile.types, [dtype.label for dtype in DType])
    _require_known("op or inference type", profile.costs.factors, [*kinds, *get_args(InferenceType)])
    return profile


def _require_known(what: str, names: Iterable[str], known: Collection[str]) -> None:
    for name in (name for name in names if name not in known):
        spellings = {each.upper(): each for each in known}
        hint = "".join(
            f" Did you mean {spellings[each]!r}?" for each in difflib.get_close_matches(name.upper(), spellings, 1)
        )
        raise InvalidProfile(f"The profile lists the {what} {name!r}, which LiteRT does not have.{hint}")


def _refuses(profile: DeviceProfile, ops: set[str], op: Op) -> str | None:
    if op.label not in ops:
        return f"{profile.name} has no such op"
    tensors = [value for value in op.inputs + op.outputs if value is not ABSENT]
    for value in tensors:
        carries_data = value in op.data_inputs or value in op.outputs
        if value.dtype.label not in profile.types and (value.buffer is None or (carries_data and value.dtype.is_float)):
            return f"{profile.name} does not take {value.dtype.label} tensors"
    if cost.inference_type(op) == "hybrid" and not profile.hybrid:
        return f"{profile.name} has no hybrid kernels"
    if any(value.rank > profile.max_rank for value in tensors):
        return f"{profile.name} takes tensors of rank {profile.max_rank} at most"
    if profile.explicit_bias and op.has(Trait.LINEAR) and linear_layers.bias_operand(op) is None:
        return f"{profile.name} needs a bias"
    return None


def target(name: str, description: str, profile: DeviceProfile, limits: Opinion = no_objection) -> Target:
    """`limits` are those of the device that a profile cannot state."""
    kinds = set(profile.ops)

    def refuses(op: Op) -> str | None:
        return _refuses(profile, kinds, op) or limits(op)

    return Target(
        name,
        description,
        [SIMPLIFY, [*SIMPLIFY, *_LOWERINGS], LAST],
        refuses,
        rejects=refuses,
        is_accelerator=True,
        unrolls="WHILE" not in profile.ops,
        lowers_only_to_gain=True,
        max_rank=profile.max_rank,
        max_partitions=profile.max_partitions,
        costs=profile.costs,
    )


def own(profile: DeviceProfile | None) -> Target:
    description = "A device of your own, described in the file `profile`. Not run on a device."
    return target("profile", description, profile or DeviceProfile(ops=list(Kind.__members__)))
