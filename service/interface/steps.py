"""The changes of interface that the options ask for, in their order."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from api_schemas import InspectOptions
from service.interface import embeddings, forms, take
from service.interface.change import Change
from service.interface.channels_last import channels_last
from service.interface.pin import shape_variants
from service.interface.pixels import pixels
from service.interface.sizes.resize import resize
from service.interface.sizes.several import in_each_size
from service.interface.state import state
from service.ir.graph import Model


class Step(NamedTuple):
    option: str
    apply: Callable[[Model], Change | None]
    """It edits the model. None says that the model is as the option wants it already."""


def before_rewriting(options: InspectOptions) -> list[Step]:
    variants = shape_variants(options.shape)
    resizing = partial(resize, variants[0]) if len(variants) == 1 else partial(in_each_size, variants)
    offered = [
        (options.drop, Step("drop", partial(take.drop, options.drop))),
        (options.shape, Step("shape", resizing)),
        (options.pool, Step("pool", partial(embeddings.pool, options.pool or "", options.mask))),
        (options.take, Step("take", partial(take.take, options.take))),
        (options.normalize, Step("normalize", partial(embeddings.normalize, options.pool))),
        ("state" in options.io, Step("io=state", state)),
        ("narrow" in options.io, Step("io=narrow", forms.narrow)),
        ("flatten" in options.io, Step("io=flatten", forms.flatten)),
        ("nhwc" in options.io, Step("io=nhwc", channels_last)),
        ("uint8" in options.io, Step("io=uint8", partial(pixels, options.mean, options.std))),
    ]
    return [step for is_asked, step in offered if is_asked]


def on_integers(options: InspectOptions) -> list[Step]:
    """These are about an integer graph, so they wait for any quantizing."""
    return [Step("io=quantize", forms.quantize)] if "quantize" in options.io else []
