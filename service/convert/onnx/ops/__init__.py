"""The translations, by family. Importing this fills the table. An op that ONNX defines as a function needs none."""

from service.convert.onnx.node import TRANSLATIONS
from service.convert.onnx.ops import (
    convolutions,
    detection,
    elementwise,
    flow,
    indexing,
    movement,
    pools,
    products,
    quantized,
    recurrent,
    reductions,
    resize,
)

__all__ = [
    "TRANSLATIONS",
    "convolutions",
    "detection",
    "elementwise",
    "flow",
    "indexing",
    "movement",
    "pools",
    "products",
    "quantized",
    "recurrent",
    "reductions",
    "resize",
]
