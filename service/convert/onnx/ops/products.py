"""Matrix products."""

from functools import reduce
from typing import NamedTuple

from service.convert.onnx import selections, shaping
from service.convert.onnx.emit import FLOAT, add, mul, op, reduced, several
from service.convert.onnx.node import Misfit, Node, translates
from service.convert.onnx.shaping import reshape, sizes, squeeze, transpose, unsqueeze
from service.ir.builder import CannotBuild
from service.ir.graph import ABSENT, Value
from service.ir.kinds import Kind

_UNNAMED_AXES = "0123456789"


def dense(x: Value, weights: Value, bias: Value | None = None) -> Value:
    """`weights` has a row for each unit."""
    if 0 in weights.shape:
        raise CannotBuild("its weights are empty")
    if weights.is_weight and weights.rank == 2 and not x.is_weight:
        operands = [x, weights, bias or ABSENT]
        return several(Kind.FULLY_CONNECTED, operands, [Value(FLOAT)], keep_num_dims=x.rank != 2)[0]
    result: Value = add(op(Kind.BATCH_MATMUL, x, weights, adj_y=True), bias or 0)
    return result


def matmul(a: Value, b: Value, may_be_empty: bool = False) -> Value:
    if a.dtype is not FLOAT:
        raise CannotBuild(f"LiteRT has no matrix product for {a.dtype.label}")
    if a.rank == 1:
        return squeeze(matmul(unsqueeze(a, [0]), b, may_be_empty), [-1 if b.rank == 1 else -2])
    if b.rank == 1:
        return squeeze(matmul(a, unsqueeze(b, [1]), may_be_empty), [-1])
    if b.is_weight and b.rank == 2:
        return dense(a, transpose(b, [1, 0]))
    return selections.multiplied(a, b, matmul) if may_be_empty else op(Kind.BATCH_MATMUL, a, b)


translates("MatMul")(lambda node: matmul(node.x, node.input(1), node.follows_selection))


@translates("Gemm")
def gemm(node: Node) -> Value:
    a, b, c = shaping.move_axis(node.x, -1, -2) if node["transA"] else node.x, node.input(1), node.optional(2)
    if (a.rank, b.rank) != (2, 2):
        raise Misfit("its operands are no matrices")
    if a.dtype is not FLOAT:
        raise CannotBuild(f"LiteRT has no matrix product for {a.dtype.label}")
    weights, shift = b if node["transB"] else shaping.move_axis(b, -1, -2), c and mul(c, node["beta"])
    if shift and shift.is_weight and shift.shape in (weights.shape[:1], (1, weights.shape[0])) and node["alpha"] == 1:
        return dense(a, weights, reshape(shift, [-1]))
    may_be_empty = node.follows_selection and not weights.is_weight
    y = matmul(a, transpose(weights, [1, 0]), may_be_empty) if may_be_empty else dense(a, weights)
    result: Value = add(mul(y, node["alpha"]), shift or 0)
    return result


class _Term(NamedTuple):
    """An operand of an Einsum, with a letter for each axis."""

    value: Value
    letters: str

    def keeping(self, wanted: str) -> "_Term":
        """The axes in the order of `wanted`, and the others summed."""
        summed = [axis for axis, letter in enumerate(self.letters) if letter not in wanted]
        left = [letter for letter in self.letters if letter in wanted]
        order = "".join(letter for letter in dict.fromkeys(wanted) if letter in left)
        value = reduced(Kind.SUM, self.value, summed, keep_dims=False)
        return _Term(transpose(value, [left.index(letter) for letter in order]), order)


def _contracted(a: _Term, b: _Term, later: str, may_be_empty: bool) -> _Term:
    """The product of two terms, summed over the letters that nothing later has."""
    a, b = a.keeping(later + b.letters), b.keeping(later + a.letters)
    shared = [letter for letter in a.letters if letter in b.letters]
    batch, depth = ("".join(letter for letter in shared if (letter in later) == kept) for kept in (True, False))
    rows, columns = ("".join(letter for letter in term.letters if letter not in shared) for term in (a, b))
    left, right = a.keeping(batch + rows + depth).value, b.keeping(batch + depth + columns).value
    each = [1] * len(batch)
    result = matmul(
        shaping.merged(left, *each, len(rows), len(depth)),
        shaping.merged(right, *each, len(depth), len(columns)),
        may_be_empty,
    )
    parts = [*sizes(result)[:-2], *sizes(left)[len(batch) :][: len(rows)], *sizes(right)[len(batch + depth) :]]
    return _Term(reshape(result, parts), batch + rows + columns)


@translates("Einsum")
def einsum(node: Node) -> Value:
    given, arrow, wanted = node["equation"].replace(" ", "").partition("->")
    terms = []
    for index, letters in enumerate(given.split(",")):
        unnamed = node.input(index).rank - len(letters.replace("...", ""))
        terms.append(_Term(node.input(index), letters.replace("...", _UNNAMED_AXES[len(_UNNAMED_AXES) - unnamed :])))
    if any(len(set(term.letters)) < len(term.letters) for term in terms):
        raise CannotBuild("it takes a diagonal")
    used = "".join(term.letters for term in terms)
    wanted = wanted if arrow else "..." + "".join(sorted(c for c in used if c.isalpha() and used.count(c) == 1))
    wanted = wanted.replace("...", "".join(digit for digit in _UNNAMED_AXES if digit in used))

    def joined(so_far: _Term, index: int) -> _Term:
        later = wanted + "".join(term.letters for term in terms[index + 1 :])
        return _contracted(so_far, terms[index], later, node.follows_selection)

    return reduce(joined, range(1, len(terms)), terms[0]).keeping(wanted).value
