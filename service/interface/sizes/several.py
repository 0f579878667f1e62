"""Several sizes as signatures of one file, which share their weights. A GPU compiles a graph for one size only."""

from collections.abc import Sequence
from dataclasses import replace

from service.errors import InvalidOption
from service.formats.tflite import copies
from service.interface.change import Adapter, Change
from service.interface.pin import Shapes, sizes_text
from service.interface.sizes.resize import resize
from service.ir.graph import Model
from service.ir.text import printable


def in_each_size(variants: Sequence[Shapes], model: Model) -> Change:
    """Each is made and compared as a model of its own. The first is the main graph."""
    if len(model.graphs) > 1 or len(model.signatures) != 1:
        raise InvalidOption("Several sizes need a model with one signature, and without loops or branches. Give one.")
    key, parts = model.signatures[0].key, [model, *(copies.copy(model) for _ in variants[1:])]
    sentences, adapters, samples = [], [], None
    for shapes, part in zip(variants, parts, strict=True):
        change = resize(shapes, part) or Change([], [Adapter("against the original")])
        name = f"{key}_{'_'.join(dict.fromkeys(map(sizes_text, shapes.values())))}"
        sentences.append(
            " ".join([f"The signature {printable(name)!r} takes the place of {printable(key)!r}.", *change.sentences])
        )
        alone = copies.copy(part)
        for each in change.adapters or change.fallbacks():
            adapters.append(
                replace(each, how=f"of {name}, {each.how}", stand_ins=(each.stand_ins[0], each.stand_ins[1] or alone))
            )
        part.signatures[0].key, samples = name, samples or change.samples
    model.next_id = max(part.next_id for part in parts)
    for part in parts[1:]:
        [graph] = part.graphs
        graph.id, model.next_graph_id = model.next_graph_id, model.next_graph_id + 1
        graph.name = part.signatures[0].key
        for op in graph.ops:
            op.id = model.new_id()
        for value in graph.values():
            value.id = model.new_id()
        model.graphs.append(graph)
        model.signatures += part.signatures
    return Change(sentences, adapters, samples=samples, is_same_work=False)
