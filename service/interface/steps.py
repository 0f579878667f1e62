"""The changes of interface that the options ask for, in their order."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from api_schemas import InspectOptions
from service.interface import embeddings, forms, take
from service.interface.change import Change
from service.interface.channels_last import channels_last
from service.interface.fix import fix
from service.interface.pin import shape_variants
from service.interface.pixels import pixels
from service.interface.sizes.resize import resize
from service.interface.sizes.several import in_each_size
from service.interface.state import state
from service.interface.streaming.stream import Streaming, stream
from service.ir.graph import Model


class Step(NamedTuple):
    option: str
    apply: Callable[[Model], Change | None]
    """It edits the model. None says that the model is as the option wants it already."""


def before_rewriting(options: InspectOptions) -> list[Step]:
    variants = shape_variants(options.shape)
    resizing = partial(resize, variants[0]) if len(variants) == 1 else partial(in_each_size, variants)
    offered = [
        (options.fix, Step("fix", partial(fix, options.fix))),
        (options.drop, Step("drop", partial(take.drop, options.drop))),
        (options.shape, Step("shape", resizing)),
        (options.pool, Step("pool", partial(embeddings.pool, options.pool or "", options.mask))),
        (options.take and not options.stream, Step("take", partial(take.take, options.take))),
        (options.normalize, Step("normalize", partial(embeddings.normalize, options.pool))),
        ("state" in options.io, Step("io=state", state)),
        ("narrow" in options.io, Step("io=narrow", forms.narrow)),
        ("flatten" in options.io, Step("io=flatten", forms.flatten)),
        ("nhwc" in options.io, Step("io=nhwc", channels_last)),
        ("uint8" in options.io, Step("io=uint8", partial(pixels, options.mean, options.std))),
    ]
    return [step for is_asked, step in offered if is_asked]


def after_quantizing(options: InspectOptions, streaming: Streaming) -> list[Step]:
    """`io=quantize` is about an integer graph, and a model is calibrated on whole sequences."""
    offered = [
        ("quantize" in options.io, Step("io=quantize", forms.quantize)),
        (options.stream, Step("stream", partial(stream, streaming))),
        (options.stream and options.take, Step("take", partial(take.take, options.take))),
    ]
    return [step for is_asked, step in offered if is_asked]
