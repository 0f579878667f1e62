"""Giving a batch to a graph that was frozen for one row.

Where a size is 1, an exporter drops the axis or moves it anywhere. So nothing is followed: every tensor that depends on
the inputs gets the batch as its outermost factor, which makes each row what the original gives by construction. That
factor is merged into the first axis, and is an axis of its own where there is room, or an op works along that one.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import partial

from service.analysis import axes
from service.analysis.extents import Undetermined
from service.interface.editor import Editor
from service.ir import shapes
from service.ir.builder import CannotBuild
from service.ir.dims import Dim, Shape
from service.ir.graph import Op, Value
from service.ir.kinds import Kind
from service.ir.table import Trait

_MOST_AXES = 4


def with_batch(edit: Editor, inputs: Collection[Value], size: Dim) -> set[int]:
    """Returns the ids of the outputs that have it. One that does not start with an axis of size 1 gets a new axis."""
    batch = _Batch(edit, size)
    batch.made = {value: Value(value.dtype, batch.merged(value.shape), value.quant) for value in inputs}
    edit.sized_by = [batch.made.get(value, value) for value in edit.graph.inputs]
    for op in (op for op in edit.graph.schedule() if not batch.made.keys().isdisjoint(op.inputs)):
        if op.kind in (Kind.SHAPE, Kind.RANK):
            batch.of_sizes.append(op)
            continue
        try:
            results = batch.results(op)
        except (CannotBuild, shapes.Unknown) as error:
            cause = error if isinstance(error, CannotBuild) else "its axes or sizes are decided only when it runs"
            raise Undetermined(op, f"cannot take a batch: {cause}") from error
        for old, new in zip(op.outputs, results, strict=True):
            batch.made[old] = edit.reshape(new, batch.merged(old.shape))
    stacked = {value: value.shape for value in edit.graph.outputs if value in batch.made and value.shape[:1] != (1,)}
    batched = {value.id for value in edit.graph.outputs if value in batch.made}
    row_shapes = {op.output: op.input.shape for op in batch.of_sizes}
    edit.substitute(batch.made)
    for old, shape in stacked.items():
        [output] = {value for value in edit.graph.outputs if value.id == old.id}
        if shape:
            edit.reform_output(output, partial(edit.reshape, shape=(size, *shape)))
    edit.prune()
    edit.substitute({value: _of_row(edit, value, shape) for value, shape in row_shapes.items() if value.producer})
    return batched


def _of_row(edit: Editor, result: Value, shape: Shape) -> Value:
    """What a SHAPE or a RANK gives for one row."""
    made = edit.sizes(shape) if result.rank else edit.ints(len(shape))
    return made if made.dtype is result.dtype else edit.op(Kind.CAST, made, like=result)


@dataclass
class _Batch:
    edit: Editor
    size: Dim
    made: dict[Value, Value] = field(default_factory=dict)
    of_sizes: list[Op] = field(default_factory=list)

    def merged(self, shape: Shape) -> Shape:
        return (self.size * shape[0], *shape[1:]) if shape else (self.size,)

    def apart(self, value: Value, rank: int = 0) -> Value:
        """With the batch as an axis before its own, which are at least `rank`. What the rows share is repeated."""
        shape = (self.size, *shapes.padded(value.shape, rank))
        if value in self.made:
            return self.edit.reshape(self.made[value], shape)
        return self.edit.broadcast(self.edit.reshape(value, (1, *shape[1:])), shape)

    def together(self, value: Value) -> Value:
        if value not in self.made and value.shape[:1] == (1,):
            return self.edit.broadcast(value, self.merged(value.shape))
        return self.made.get(value) or self.edit.reshape(self.apart(value), self.merged(value.shape))

    def results(self, op: Op) -> Sequence[Value]:
        """In any shape with the batch outermost."""
        if op.graphs or op.defect or op.ordered or not all(value.ranked for value in op.inputs + op.outputs):
            raise CannotBuild("it has state, or is an op whose sizes graphopt cannot work out")
        batched = {index for index, value in enumerate(op.inputs) if value in self.made}
        if op.has(Trait.RESHAPES) and batched == {0}:
            return [self.made[op.input]]
        if op.kind is Kind.FULLY_CONNECTED and batched == {0}:
            return self._rows_of_layer(op)
        if axes.is_elementwise(op) or op.kind in (Kind.BATCH_MATMUL, Kind.BROADCAST_TO):
            return self._broadcasting(op, batched)
        sources = axes.sources(op, 0) if op.output.rank else None
        if sources and batched <= sources.keys() and not any(sources.values()):
            operands = [self.together(value) if index in sources else value for index, value in enumerate(op.inputs)]
            return self._on_first_axis(op, operands)
        return self._on_own_axis(op, batched)

    def _rows_of_layer(self, op: Op) -> Sequence[Value]:
        keeps_rows = op.input.shape[:-1] == op.output.shape[:-1]
        if keeps_rows and op.options["keep_num_dims"] and _suits_own_axis(op.output):
            return self.edit.repeat(op, [self.apart(op.input), *op.inputs[1:]], [(self.size, *op.output.shape)])
        return self.edit.repeat(op, [self.made[op.input], *op.inputs[1:]], [self.merged(op.output.shape)])

    def _broadcasting(self, op: Op, batched: set[int]) -> Sequence[Value]:
        edit, rank = self.edit, op.output.rank
        has_room = rank > 2 * (op.kind is Kind.BATCH_MATMUL)
        sources = axes.sources(op, 0) if has_room else None
        if sources is not None and (
            op.output.shape[0] == 1 or (sources.keys() == batched and not _suits_own_axis(op.output))
        ):
            shape = self.merged(op.output.shape)
            wanted = {index: self.merged(shapes.padded(op.inputs[index].shape, rank)) for index in batched}
        else:
            shape = (self.size, *op.output.shape)
            wanted = {index: (self.size, *shapes.padded(op.inputs[index].shape, rank)) for index in batched}
        operands = [
            edit.reshape(self.made[value], wanted[index]) if index in batched else value
            for index, value in enumerate(op.inputs)
        ]
        if op.kind is Kind.BROADCAST_TO:
            return [edit.broadcast(operands[0], shape)]
        if op.kind is not Kind.BATCH_MATMUL and not op.has(Trait.BROADCASTS):
            operands = [edit.broadcast(value, shape) for value in operands]
        return edit.repeat(op, operands, [shape])

    def _on_first_axis(self, op: Op, operands: list[Value]) -> Sequence[Value]:
        new_shapes = [self.merged(value.shape) for value in op.outputs]
        if op.has(Trait.SLICES):
            return [self.edit.indexed(operands[0], _parts(op, 0), new_shapes[0])]
        if op.kind is Kind.TRANSPOSE_CONV:
            operands[0] = self.edit.sizes(new_shapes[0])
        return self.edit.repeat(op, operands, new_shapes)

    def _on_own_axis(self, op: Op, batched: set[int]) -> Sequence[Value]:
        edit, kind = self.edit, op.kind
        new_shapes = [(self.size, *value.shape) for value in op.outputs]
        if kind is Kind.GATHER:
            return [self._gathered(op, batched)]
        if not batched <= set(data := range(len(op.inputs))[op.spec.data]):
            raise CannotBuild("an operand that is no data would differ from row to row")
        if op.has(Trait.REDUCES) and op.input.shape[:1] == (1,) and op.axes[1:]:
            kept = [size for at, size in enumerate(op.input.shape) if at not in op.axes]
            shape = self.merged(op.output.shape) if op.options["keep_dims"] else (self.size, *kept)
            return edit.repeat(op, [self.made[op.input], edit.ints(op.axes[1:])], [shape])
        operands = [self.apart(value) if index in data else value for index, value in enumerate(op.inputs)]
        if op.has(Trait.SLICES):
            return [edit.indexed(operands[0], _parts(op, 1), new_shapes[0])]
        if isinstance(op.spec.axis, int):
            moved = [axis + 1 for axis in op.axes] if op.input.rank else []
            operands[op.spec.axis] = edit.ints(moved if op.inputs[op.spec.axis].rank else moved[0])
        elif op.spec.axis:
            return edit.repeat(op, operands, new_shapes, axis=op.axis + 1)
        elif kind is Kind.TRANSPOSE:
            operands[1] = edit.ints([0, *(axis + 1 for axis in shapes.permutation(op))])
        elif op.has(Trait.PADS):
            operands[1] = edit.ints([(0, 0), *shapes.pairs(op.inputs[1], op.input.rank)])
        elif kind is Kind.TILE:
            operands[1] = edit.ints([1, *shapes.numbers(op.inputs[1])])
        elif kind not in (*axes.ALONG_LAST_AXIS, Kind.TOPK_V2):
            raise CannotBuild("it works along the first axis")
        return edit.repeat(op, operands, new_shapes)

    def _gathered(self, op: Op, batched: set[int]) -> Value:
        edit, (table, indices), shape = self.edit, op.inputs, (self.size, *op.output.shape)
        if op.options["batch_dims"] or batched == {0, 1}:
            leading = op.options["batch_dims"] + indices.rank * (op.options["batch_dims"] < 0)
            operands = [self.apart(table), self.apart(indices)]
            return edit.repeat(op, operands, [shape], axis=op.axis + 1, batch_dims=leading + 1)[0]
        if batched == {0}:
            return edit.repeat(op, [self.apart(table), indices], [shape], axis=op.axis + 1)[0]
        found = edit.op(Kind.GATHER, table, self.apart(indices), like=op.output, axis=op.axis)
        return edit.transpose(found, [op.axis, *(axis for axis in range(found.rank) if axis != op.axis)])


def _suits_own_axis(value: Value) -> bool:
    """The exporter has often dropped the batch from such a tensor, and the ops around it still have theirs."""
    return value.rank < _MOST_AXES and (value.rank < 2 or value.shape[0] != 1)


def _parts(op: Op, added_axes: int) -> dict[int, slice]:
    entries = zip((entry for entry, _ in axes.sliced_axes(op)), op.input.shape, strict=True)
    return {
        at: entry if isinstance(entry, slice) else slice(entry, entry + 1 or None, 1)
        for at, (entry, size) in enumerate(entries, added_axes)
        if not axes.takes_all(entry, size)
    }
