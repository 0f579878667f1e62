"""Recognizing an LSTM by what it computes, however its gates are ordered, joined and split.

c = sigmoid(f) * previous c + sigmoid(i) * tanh(g), and h = sigmoid(o) * tanh(c). Each of i, f, g and o is the same
affine function of that step's input and of the previous h.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from service.analysis import linear_layers
from service.analysis.elements import Elements, Tracer
from service.analysis.matching import is_float, real
from service.ir import dims
from service.ir.graph import Op
from service.ir.kinds import Kind
from service.ir.types import Array

_GATES = "ifgo"
"""In the order of the fused op's operands."""
_ROUNDING = 1e-6


class NotAnLstm(Exception):
    """The cell is there, and something around it is not an LSTM's. The text says what."""


class Cell(NamedTuple):
    """One step. Each entry has the shape [batch, units]. A first step may have lost its forget gate to folding."""

    hidden: Elements
    cell: Elements
    previous_cell: Elements | None
    gates: dict[str, Elements]
    """Before their activations."""


class Gate(NamedTuple):
    of_input: Array
    of_hidden: Array
    bias: Array


class Lstm(NamedTuple):
    gates: list[Gate]
    inputs: list[list[Elements]]
    """For each step: the parts of its input, which lie side by side. Each has the shape [batch, depth]."""
    outputs: list[Elements]


class _Term(NamedTuple):
    source: Elements
    weights: Array


@dataclass(frozen=True)
class Recognizer:
    tracer: Tracer

    def _made_by(self, elements: Elements, kind: Kind) -> list[Elements]:
        """The operands' elements, if an elementwise op of that kind makes these."""
        source = self.tracer.origin(elements)
        op = source.value.made_by(kind)
        if op is None or op.activation or not is_float(source.value) or not source.value.is_static:
            return []
        return [source.of_operand(op, index) for index in range(len(op.inputs))]

    def _gated(self, product: Elements) -> tuple[Elements, Elements] | None:
        """For sigmoid(a) * b: a and b."""
        factors = self._made_by(product, Kind.MUL)
        pairs = zip(factors, factors[::-1], strict=True)
        return next(((a[0], other) for one, other in pairs if (a := self._made_by(one, Kind.LOGISTIC))), None)

    def cell_of(self, hidden: Elements) -> Cell | None:
        output = self._gated(hidden)
        if output is None or not (squashed := self._made_by(output[1], Kind.TANH)):
            return None
        cell, gates, previous = self.tracer.origin(squashed[0]), {"o": output[0]}, None
        for term in map(self._gated, self._made_by(cell, Kind.ADD) or [cell]):
            if term is None:
                return None
            if "g" not in gates and (candidate := self._made_by(term[1], Kind.TANH)):
                gates |= {"i": term[0], "g": candidate[0]}
            else:
                gates["f"], previous = term[0], self.tracer.origin(term[1])
        return Cell(self.tracer.origin(hidden), cell, previous, gates) if "g" in gates else None

    def ending_in(self, last: Cell) -> Lstm:
        """Raises `NotAnLstm`."""
        inputs, outputs, gates = [], [], dict[str, Gate]()
        cell: Cell | None = last
        while cell is not None:
            sums = {name: self._affine(elements) for name, elements in cell.gates.items()}
            earlier = self._before(cell, sums["o"][1])
            sources = []
            for name, (bias, terms) in sums.items():
                own = [term for term in terms if not (earlier and term.source.are(earlier.hidden))]
                recurrent = [term.weights for term in terms if earlier and term.source.are(earlier.hidden)]
                if not own or len(recurrent) != bool(earlier) or not (earlier or gates):
                    raise NotAnLstm("its gates do not read an input and the step before")
                of_input = np.hstack([term.weights for term in own])
                usual = gates.setdefault(name, Gate(of_input, recurrent[0], bias)) if earlier else gates[name]
                if not all(map(_are_close, usual, (of_input, *(recurrent or [usual.of_hidden]), bias))):
                    raise NotAnLstm("its steps have different weights, or it does not start from zeros")
                sources.append([term.source for term in own])
            if not all(len(own) == len(sources[0]) and all(map(Elements.are, own, sources[0])) for own in sources):
                raise NotAnLstm("its gates read different inputs")
            inputs.append(sources[0])
            outputs.append(cell.hidden)
            cell = earlier
        return Lstm([gates[name] for name in _GATES], inputs[::-1], outputs[::-1])

    def _before(self, cell: Cell, terms: list[_Term]) -> Cell | None:
        previous = cell.previous_cell
        if previous is None or ((numbers := real(previous.value)) is not None and not numbers.any()):
            return None
        cells = (self.cell_of(term.source) for term in terms)
        if (found := next((each for each in cells if each and each.cell.are(previous)), None)) is None:
            raise NotAnLstm("it does not start from zeros, or changes its state between steps")
        return found

    def _affine(self, wanted: Elements) -> tuple[Array, list[_Term]]:
        """The bias of each unit, and the products that are added to it."""
        bias, terms, pending = np.zeros(wanted.indices.shape), [], [wanted]
        while pending:
            source = self.tracer.origin(pending.pop())
            if (numbers := real(source.value)) is not None:
                bias += numbers.flat[source.indices]
            elif addends := self._made_by(source, Kind.ADD):
                pending += addends
            elif (layer := source.value.made_by(Kind.FULLY_CONNECTED)) and _is_plain_product(layer):
                bias += linear_layers.real_bias(layer)[source.indices % linear_layers.channels(layer)]
                for term in self._products(layer, source):
                    if (numbers := real(term.source.value)) is None:
                        terms.append(term)
                    else:
                        bias += numbers.flat[term.source.indices] @ term.weights.T
            else:
                raise NotAnLstm("its gates are more than sums of products")
        if (bias != bias[0]).any():
            raise NotAnLstm("its bias differs within the batch")
        return bias[0], terms

    def _products(self, layer: Op, result: Elements) -> Iterator[_Term]:
        """One for each tensor that was joined to make the layer's input."""
        weights, (units, depth) = real(layer.inputs[1]), dims.example(layer.inputs[1].shape)
        assert weights is not None
        rows, columns = np.divmod(result.indices, units)
        if (rows != rows[:, :1]).any() or (columns != columns[0]).any():
            raise NotAnLstm("its gates mix the rows of a batch")
        read = Elements(layer.input, rows[:, :1] * depth + np.arange(depth), result.turn)
        for places, source in self.tracer.origins(read):
            own = places[places < depth]
            if not np.array_equal(places, (np.arange(len(rows))[:, None] * depth + own).ravel()):
                raise NotAnLstm("its gates mix the rows of a batch")
            yield _Term(
                source._replace(indices=source.indices.reshape(len(rows), -1)), weights[np.ix_(columns[0], own)]
            )


def _is_plain_product(layer: Op) -> bool:
    """With integer weights, LiteRT rounds the layer's input too."""
    bias = linear_layers.bias_operand(layer)
    is_constant = all(real(value) is not None for value in filter(None, (layer.inputs[1], bias)))
    return is_constant and is_float(layer.inputs[1]) and layer.input.is_static and not layer.activation


def _are_close(a: Array, b: Array) -> bool:
    return a.shape == b.shape and np.allclose(a, b, _ROUNDING, _ROUNDING * np.abs(a).max())
