"""Every request and answer of graphopt's HTTP API, as pydantic models. Later releases only add to them."""

from api_schemas.accelerator import AcceleratorReport, HalfPrecision, OpAtFault
from api_schemas.catalog import Health, Problem, RuleInfo, TargetInfo
from api_schemas.diff import Change, ChangedOp, Diff, OpInfo, TensorInfo, Totals
from api_schemas.inspection import Inspection, NearMiss, RefusedOp, SignatureInfo
from api_schemas.options import InspectOptions, OptimizeOptions
from api_schemas.result import DroppedRewrite, FileInfo, Hint, Latency, Result, Verification

__all__ = [
    "AcceleratorReport",
    "Change",
    "ChangedOp",
    "Diff",
    "DroppedRewrite",
    "FileInfo",
    "HalfPrecision",
    "Health",
    "Hint",
    "InspectOptions",
    "Inspection",
    "Latency",
    "NearMiss",
    "OpAtFault",
    "OpInfo",
    "OptimizeOptions",
    "Problem",
    "RefusedOp",
    "Result",
    "RuleInfo",
    "SignatureInfo",
    "TargetInfo",
    "TensorInfo",
    "Totals",
    "Verification",
]
