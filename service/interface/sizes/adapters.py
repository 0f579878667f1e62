"""Calling a model of one size as one of another, so that the two can be compared."""

from collections.abc import Collection, Mapping

import numpy as np

from service.analysis import factors
from service.analysis.factors import Layout
from service.interface.change import Run, Tensors, Wrap
from service.ir import dims
from service.ir.types import Array


def by_rows(batched: Collection[int]) -> Wrap:
    """A model for one row takes a batch in those inputs that are among these ids, and gives one in those outputs."""

    def wrap(run: Run) -> Run:
        def call(entry: int, given: Tensors) -> Tensors:
            count = max((len(array) for key, array in given.items() if key in batched), default=1)
            inputs = (
                {key: array[row : row + 1] if key in batched else array for key, array in given.items()}
                for row in range(count)
            )
            rows = [run(entry, each) for each in inputs]
            return {
                key: _joined([row[key] for row in rows]) if key in batched else array for key, array in rows[0].items()
            }

        return call

    return wrap


def _joined(rows: list[Array]) -> Array:
    return np.concatenate(rows) if rows[0].shape[:1] == (1,) else np.stack(rows)


def padded(layouts: Mapping[int, Layout], with_zeros: bool) -> Wrap:
    """The larger model takes the smaller one's inputs, and gives only the places that they have.

    Without `with_zeros` an input is padded with its own contents, unless those are all 0 and 1, as a mask's are.
    """

    def pad(array: Array, layout: Layout) -> Array:
        old, new = (dims.example(map(size, layout)) for size in (factors.old_size, factors.new_size))
        widths = [(0, abs(a - b)) for a, b in zip(old, new, strict=True)]
        return np.pad(array, widths, "constant" if with_zeros or np.isin(array, (0, 1)).all() else "wrap")

    def crop(array: Array, layout: Layout) -> Array:
        for at, axis in enumerate(layout):
            array = array.take(factors.shared_places(axis), at) if factors.follows(axis) else array
        return array

    def wrap(run: Run) -> Run:
        def call(entry: int, given: Tensors) -> Tensors:
            outputs = run(
                entry, {key: pad(array, layouts[key]) if key in layouts else array for key, array in given.items()}
            )
            return {key: crop(array, layouts[key]) if key in layouts else array for key, array in outputs.items()}

        return call

    return wrap
