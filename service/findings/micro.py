"""Findings about quantizing for a microcontroller, where only integer activations save RAM."""

from collections import Counter
from collections.abc import Iterator

from api_schemas import Finding
from service.engine.build import Candidate
from service.engine.request import Request
from service.findings.codes import finding
from service.ir.kinds import Kind
from service.quantization.precision import STATIC
from service.targets.micro import MICRO


def of_run(request: Request, candidate: Candidate) -> Iterator[Finding]:
    mode = request.options.quantize
    if request.target is not MICRO or mode is None:
        return
    if mode != "auto" and mode not in STATIC:
        sentence = (
            f"quantize={mode} is of no use on TFLite Micro: it computes in float, and needs float weights for that."
        )
        yield finding("float-ops-left", "caution", sentence, "Use quantize=int8 or auto, with samples.")
        return
    computing = (op for op in candidate.model.ops() if op.kind not in (Kind.QUANTIZE, Kind.DEQUANTIZE))
    kinds = Counter(op.kind.name for op in computing if any(value.dtype.is_float for value in op.outputs))
    if not kinds:
        return
    listed = ", ".join(f"{kind} ({count}x)" for kind, count in kinds.most_common())
    sentence = f"These ops still compute in float, which takes four times the RAM: {listed}."
    if mode != "auto":
        yield finding("float-ops-left", "caution", sentence)
    elif request.samples:
        yield finding("float-ops-left", "notice", sentence, "quantize=int8, or a wider budget, leaves fewer.")
    else:
        yield finding("float-ops-left", "caution", sentence, "Integer activations need samples. Send them.")
