"""Every request and answer of graphopt's HTTP API, as pydantic models."""

from api_schemas.accelerator import AcceleratorReport, ClassicReport, Figure, HalfPrecision, OpAtFault
from api_schemas.arena import Arena, StripedStage
from api_schemas.catalog import Health, Problem, Readiness, RuleInfo, TargetInfo
from api_schemas.conversion import Conversion
from api_schemas.diff import Change, ChangedOp, Diff, GraphNode, OpInfo, TensorInfo, Totals
from api_schemas.finding import Finding
from api_schemas.inspection import Inspection, NearMiss, RefusedOp, SignatureInfo
from api_schemas.jobs import Callback, HookReceipt, Job, JobList, JobResult, JobStatus, ModelEvent
from api_schemas.layers import LayerTime, PlaceToCut
from api_schemas.measurement import Kit, KitModel, KitTensor, MeasureLink, Measurement, Trial
from api_schemas.options import InspectOptions, OptimizeOptions
from api_schemas.placement import DeviceCosts, DeviceProfile, Partition, PlacedOp, Placement, Split
from api_schemas.quantization import Alternative, LayerError, OutputMeasure, Quantization
from api_schemas.result import DroppedRewrite, FileInfo, Hint, Latency, Member, Result, Share, Verification
from api_schemas.streaming import Stream, StreamState, StreamStep
from api_schemas.tuning import Choice, TuningRecipe

__all__ = [
    "AcceleratorReport",
    "Alternative",
    "Arena",
    "Callback",
    "Change",
    "ChangedOp",
    "Choice",
    "ClassicReport",
    "Conversion",
    "DeviceCosts",
    "DeviceProfile",
    "Diff",
    "DroppedRewrite",
    "Figure",
    "FileInfo",
    "Finding",
    "GraphNode",
    "HalfPrecision",
    "Health",
    "Hint",
    "HookReceipt",
    "InspectOptions",
    "Inspection",
    "Job",
    "JobList",
    "JobResult",
    "JobStatus",
    "Kit",
    "KitModel",
    "KitTensor",
    "Latency",
    "LayerError",
    "LayerTime",
    "MeasureLink",
    "Measurement",
    "Member",
    "ModelEvent",
    "NearMiss",
    "OpAtFault",
    "OpInfo",
    "OptimizeOptions",
    "OutputMeasure",
    "Partition",
    "PlaceToCut",
    "PlacedOp",
    "Placement",
    "Problem",
    "Quantization",
    "Readiness",
    "RefusedOp",
    "Result",
    "RuleInfo",
    "Share",
    "SignatureInfo",
    "Split",
    "Stream",
    "StreamState",
    "StreamStep",
    "StripedStage",
    "TargetInfo",
    "TensorInfo",
    "Totals",
    "Trial",
    "TuningRecipe",
    "Verification",
]
