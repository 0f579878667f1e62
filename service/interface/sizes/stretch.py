"""Making the ops of a graph again for other sizes of the axes that were followed."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

import numpy as np

from service.analysis import axes, extents, factors
from service.analysis.extents import Cut, Undetermined
from service.analysis.factors import Boundary, InputAxis
from service.analysis.following import Following
from service.analysis.matching import uniform
from service.interface.editor import Editor
from service.interface.sizes.constants import Remaker
from service.ir import dims
from service.ir.builder import CannotBuild
from service.ir.dims import Dim, Shape
from service.ir.graph import Op, Value
from service.ir.kinds import Kind
from service.ir.table import Trait

_AS_REDUCTION = {Kind.AVERAGE_POOL_2D: Kind.MEAN, Kind.MAX_POOL_2D: Kind.REDUCE_MAX}
PICTURE_RANK = 4


@dataclass
class Stretched:
    """The new tensors, which are not yet in the graph."""

    edit: Editor
    found: Following
    made: dict[Value, Value] = field(default_factory=dict)
    longest: dict[InputAxis, int] = field(default_factory=dict)
    """The input axes that cannot grow, each with its size in the file."""
    has_stored_sizes: bool = False
    """Whether any op or constant held the old size. If none did, LiteRT can resize the original by itself."""

    def __post_init__(self) -> None:
        edit, found = self.edit, self.found
        for value in (value for value in edit.graph.inputs if value in found.layouts):
            self.made[value] = Value(value.dtype, factors.new_shape(found.of(value)), value.quant)
        edit.sized_by = [self.made.get(value, value) for value in edit.graph.inputs]
        self._remaker = Remaker(edit, _sequences(found.sizes), self.longest)
        for op in edit.graph.schedule():
            if any(found.places(op)) or any(value in found.layouts for value in op.outputs):
                try:
                    self.made.update(zip(op.outputs, self._results(op), strict=True))
                except CannotBuild as error:
                    raise Undetermined(op, f"cannot be made again: {error}") from error

    def _operand(self, op: Op, index: int) -> Value:
        value = op.inputs[index]
        if layout := self.found.constants.get((op, index)):
            self.has_stored_sizes = True
            return self._remaker.remade(op, value, layout)
        return self.made.get(value, value)

    def _results(self, op: Op) -> Sequence[Value]:
        edit, operands = self.edit, [self._operand(op, index) for index in range(len(op.inputs))]
        new_shapes = [factors.new_shape(self.found.of(value)) for value in op.outputs]
        if op.kind in (Kind.EXPAND_DIMS, Kind.SQUEEZE) and (op.kind is Kind.EXPAND_DIMS or op.options["squeeze_dims"]):
            return edit.repeat(op, operands, new_shapes)
        if (results := self._with_new_sizes(op, operands, new_shapes)) is None:
            return edit.repeat(op, operands, new_shapes)
        self.has_stored_sizes = True
        return results

    def _with_new_sizes(self, op: Op, operands: list[Value], new_shapes: list[Shape]) -> Sequence[Value] | None:
        """None for an op that holds no size."""
        edit, kind, shape = self.edit, op.kind, new_shapes[0]
        along = [at for index, at in self.found.places(op) if op.inputs[index] is op.input]
        if results := edit.resized(op, operands, new_shapes):
            return results
        if op.has(Trait.SLICES) or (op.has(Trait.SPLITS) and op.axis in along):
            source = operands[op.inputs.index(op.input)]
            return [self._part(op, source, value, own) for value, own in zip(op.outputs, new_shapes, strict=True)]
        if pooled := [at for at in along if 0 < at < 3 and extents.is_global(op, at)]:
            return self._global_pool(op, operands[0], pooled, shape)
        if kind is Kind.SUM and not set(along).isdisjoint(op.axes) and self._is_a_mean(op):
            return [self._scaled_mean(op, operands, shape)]
        return None

    def _part(self, op: Op, source: Value, result: Value, shape: Shape) -> Value:
        entries = (
            [entry for entry, _ in axes.sliced_axes(op)]
            if op.has(Trait.SLICES)
            else [slice(None, None, 1)] * source.rank
        )
        parts = {}
        for at, (entry, axis) in enumerate(
            zip(entries, self.found.of_operand(op, op.inputs.index(op.input)), strict=True)
        ):
            if axes.takes_all(entry, op.input.shape[at]) and (op.has(Trait.SLICES) or at != op.axis):
                continue
            if factors.follows(axis):
                parts[at] = _as_slice(extents.cut(op, result, at, axis), source.shape[at])
            else:
                parts[at] = entry if isinstance(entry, slice) else slice(entry, entry + 1 or None, 1)
        return self.edit.indexed(source, parts, shape)

    def _global_pool(self, op: Op, source: Value, pooled: list[int], shape: Shape) -> Sequence[Value]:
        others = (each for each in self.edit.graph.ops if (each.kind, each.options) == (op.kind, op.options))
        if any(each.input.shape[at] != op.input.shape[at] for each in others for at in pooled):
            raise Undetermined(op, "may pool the whole picture, or slide as the pools before it do")
        sizes = dims.static(source.shape[at] for at in pooled)
        if sizes is not None:
            names = (("filter_height", "stride_h") if at == 1 else ("filter_width", "stride_w") for at in pooled)
            options = {name: size for own, size in zip(names, sizes, strict=True) for name in own}
            return self.edit.repeat(op, [source], [shape], **options)
        is_plain = not op.activation and all(at in pooled or op.input.shape[at] == shape[at] == 1 for at in (1, 2))
        if op.kind not in _AS_REDUCTION or not is_plain:
            raise CannotBuild("its window needs a number")
        return [self.edit.op(_AS_REDUCTION[op.kind], source, self.edit.ints(pooled), like=op.output, keep_dims=True)]

    def _is_a_mean(self, op: Op) -> bool:
        """Exporters write a mean as a sum and a factor, and may then fold that factor into a layer's weights."""
        value, count = op.output, op.input.size // op.output.size
        while value.sole_user and value.sole_user.has(Trait.RESHAPES):
            value = value.sole_user.output
        user = value.sole_user
        if user and user.kind in (Kind.MUL, Kind.DIV) and (number := uniform(user.inputs[user.inputs[0] is value])):
            is_count = np.isclose(number * count if user.kind is Kind.MUL else number / count, 1, 1e-3)
            if is_count and (user.kind is Kind.MUL or user.inputs[0] is value):
                return True
        summed = (factor for at in op.axes for factor in factors.followed(self.found.of(op.input)[at]))
        is_of_picture = any(factor.source.value.rank >= PICTURE_RANK for factor in summed)
        if is_of_picture and any(each.has(Trait.LINEAR) for each in value.users):
            raise Undetermined(op, "may be a sum, or a mean whose divisor is in the weights of the layer after it")
        return False

    def _scaled_mean(self, op: Op, operands: list[Value], shape: Shape) -> Value:
        if not op.input.dtype.is_float:
            raise CannotBuild("it is a quantized mean that is written as a sum")
        mean = self.edit.op(Kind.MEAN, *operands, keep_dims=op.options["keep_dims"])
        return self.edit.op(Kind.MUL, mean, self.edit.constant(op.input.size // op.output.size, mean.dtype))


def _sequences(sizes: Collection[InputAxis]) -> list[InputAxis]:
    """Tokens, frames or samples: the one axis that changes, apart from a batch, of an input that is no picture."""
    behind_the_first = [each.value for each in sizes if each.axis]
    return [
        each
        for each in sizes
        if each.value.rank < PICTURE_RANK and behind_the_first.count(each.value) == bool(each.axis)
    ]


def _as_slice(cut: Cut, size: Dim) -> slice:
    def index(place: Boundary) -> int | None:
        if isinstance(place.anchor, int):
            return place.anchor + place.offset
        rest = size - place.anchor if place.anchor != size else 0
        behind = dims.example([rest]) == dims.example([rest], grown=True)
        if not behind:
            raise CannotBuild("it cuts between two parts whose sizes are both free")
        return place.offset - dims.example([rest])[0] or None

    return slice(index(cut.start), index(cut.stop), cut.step)
