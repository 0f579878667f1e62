"""The kinds of finding. Their codes are public, and docs/findings.md lists them."""

from typing import Literal

from api_schemas import Finding
from api_schemas.finding import Severity

Code = Literal[
    "accelerator-wrong",
    "accelerator-fails",
    "accelerator-partial",
    "accelerator-unjudged",
    "fp16-unsafe",
    "classic-delegate",
    "check-skipped",
    "rewrites-unchecked",
    "never-ran",
    "noisy-outputs",
    "original-unsteady",
    "samples-unused",
    "large-error-allowed",
    "conversion-uncompared",
    "conversion-gap",
    "conversion-narrower",
    "export-uncompared",
    "limit-hit",
    "quantization-error",
    "quantization-unmeasured",
    "float-ops-left",
    "made-up-inputs",
    "budget-missed",
    "too-few-samples",
    "placeholder-size",
    "input-pinned",
    "interface-changed",
    "resizing-lost",
    "empty-input-lost",
    "flex-ops",
    "newer-runtime",
    "recipe-unfit",
    "slower",
    "device-fails",
    "device-wrong",
    "device-slower",
    "earlier-caution",
]


def finding(code: Code, severity: Severity, sentence: str, cure: str = "", subject: str = "") -> Finding:
    return Finding(code=code, severity=severity, subject=subject, sentence=sentence, cure=cure)
