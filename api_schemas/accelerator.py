from typing import Literal

from pydantic import Field

from api_schemas._base import Schema
from api_schemas.diff import OpInfo


class OpAtFault(Schema):
    subgraph: int
    op: OpInfo
    reason: str = Field(description="In the accelerator's own words, where it gave any.")
    advice: str = Field(description="What you could change.")
    option: str | None = Field(default=None, description="The option that the advice names.", examples=["io=narrow"])


class HalfPrecision(Schema):
    """At fp16, which the accelerator uses unless the app asks for float32."""

    largest_error: float | None = Field(description="Null if an output was not finite, or the run failed.")
    overflows: list[OpAtFault] = Field(description="Where numbers first leave the range of fp16.")
    failure: str | None = Field(default=None, description="Why the run gave no numbers, if it gave none.")
    holds: bool | None = Field(default=None, description="Whether the error is within tolerance, with no overflow.")


class ClassicReport(Schema):
    """What the classic GPU delegate would make of the model. It is never run."""

    verdict: Literal["whole", "partial", "wrong", "fails"] = Field(
        description="`whole`: it would take every op. `partial`: some would stay on the CPU. `wrong`: it would "
        "miscompute one. `fails`: it would not start."
    )
    basis: Literal["static rules"] = "static rules"
    sentence: str
    ops: list[OpAtFault]


class Figure(Schema):
    """Something that the back end itself counted. Null where it could not load the model."""

    label: str
    before: int | None
    after: int | None


class AcceleratorReport(Schema):
    verdict: Literal["right", "partial", "wrong", "fails", "unasked"] = Field(
        description="`right`: wholly on the accelerator, with the CPU's numbers in float32. `partial`: some ops "
        "stay on the CPU. `wrong`: it gives other numbers. `fails`: it does not compile or run. `unasked`: its numbers "
        "were not judged, and the sentence says why."
    )
    basis: Literal["run", "static rules"] | None = Field(
        default=None, description="What the verdict and `ops` rest on."
    )
    sentence: str
    adapter: str | None = Field(description="The device, driver and back end that answered.")
    ops: list[OpAtFault] = Field(description="Those that stay on the CPU, are miscomputed, or make it fail.")
    largest_error: float | None = Field(default=None, description="Against the CPU, with the accelerator in float32.")
    tolerance: float | None = None
    kernel_noise: float | None = Field(
        default=None,
        description="If the largest error is over the tolerance: what LiteRT's own CPU kernels differ by there.",
    )
    fp16: HalfPrecision | None = None
    classic: ClassicReport | None = Field(default=None, description="For `gpu`.")
    attempts: int = Field(default=0, description="How many versions of the model were compiled.")
    figures: dict[str, Figure] = Field(
        default={},
        description="For `micro`: `arena_bytes`. For `ethos-u`: `cpu_ops`, `npu_ops`, `cycles` and `sram_bytes`.",
    )
    op_resolver: list[str] = Field(default=[], description="For `micro`: the MicroMutableOpResolver calls it needs.")
