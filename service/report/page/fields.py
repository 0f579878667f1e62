"""The options as fields of the form, with plain names."""

from typing import NamedTuple

from api_schemas import OptimizeOptions
from api_schemas.options import FILES

LABELS = {
    "target": "Where will it run?",
    "shape": "Inputs",
    "quantize": "Make it smaller",
    "max_error": "Largest error",
    "min_agreement": "Share of answers to keep",
    "prefer": "Aim for",
    "arena": "RAM budget",
    "tune": "Tune it for this CPU",
    "samples": "Real inputs",
    "gpu_backend": "GPU back end",
    "npu": "Ethos-U model",
    "devices": "Share it among devices",
    "pin": "Put ops on a device",
    "profile": "Device profile",
    "runtime": "Oldest LiteRT",
    "io": "Change the interface",
    "mean": "Mean of the pixels",
    "std": "Deviation of the pixels",
    "pool": "Pool the positions",
    "mask": "Mask for pooling",
    "normalize": "Scale to length 1",
    "stream": "Stream an input",
    "chunk": "Positions in one call",
    "take": "Another part of an output",
    "drop": "Outputs to leave out",
    "inputs": "Start at these tensors",
    "outputs": "End at these tensors",
    "fix": "Give an input one value",
    "static": "Fix all sizes",
    "custom_ops": "Custom ops",
    "precision": "Precision of layers",
    "fp16_arithmetic": "Compute in fp16",
    "reround": "Round weights again",
    "unroll": "Unroll loops",
    "strip": "Drop inner names",
    "disable": "Rules to leave out",
    "passes": "Run only these rules",
    "recipe": "Recipe",
    "verify": "Check the result",
    "tolerance": "Tolerance of the check",
    "budget": "Budget of the check",
    "require": "Fail unless",
    "benchmark": "Time it for longer",
    "input_format": "Format of the file",
    "format": "Format of the result",
    "pipeline": "TensorFlow passes",
}
"""Every option and file, in the form's order."""
_CHOICES = {
    "quantize": {
        "": "No, keep the results exact",
        "auto": "Automatic, layer by layer",
        "fp16": "Half the size: fp16 weights",
        "weights": "A quarter: int8 weights",
        "dynamic": "A quarter: int8 weights and products",
        "int4": "An eighth: int4 weights",
        "int8": "All in int8, as NPUs need",
        "int16x8": "int8 weights and int16 activations",
    },
    "prefer": {"": "The smallest file", "speed": "The fastest model"},
    "verify": {"": "Yes", "false": "No"},
}
_HELP = {
    "quantize": "This changes the results, and the report says by how much. Add real inputs to measure that well.",
    "max_error": "Layers get more precision until no output is off by a larger share. Automatic takes 0.05.",
    "min_agreement": "Of answers whose best class stays the same. Automatic takes 0.95.",
    "prefer": "What Automatic seeks within those limits.",
}


class Field(NamedTuple):
    name: str
    label: str
    help: str
    control: str
    """One of `file`, `checkbox`, `select` and `text`."""
    choices: dict[str, str]
    example: str


def _field(name: str, schema: dict[str, object]) -> Field:
    default, variants, examples = (
        OptimizeOptions.model_fields[name].default,
        schema.get("anyOf", [schema]),
        schema["examples"],
    )
    assert isinstance(variants, list)
    assert isinstance(examples, list)
    listed = {"": str(default or "")} | {each: each for each in variants[0].get("enum", ()) if each != default}
    choices = _CHOICES.get(name, listed)
    control = "checkbox" if default is False else "select" if len(choices) > 1 else "text"
    example = ",".join(examples[0]) if isinstance(examples[0], list) else str(examples[0])
    return Field(
        name, LABELS[name], _HELP.get(name, str(schema["description"])).replace("`", ""), control, choices, example
    )


def by_name() -> dict[str, Field]:
    options = {name: _field(name, schema) for name, schema in OptimizeOptions.model_json_schema()["properties"].items()}
    files = {name: Field(name, LABELS[name], text.replace("`", ""), "file", {}, "") for name, text in FILES.items()}
    return {name: (options | files)[name] for name in LABELS}
