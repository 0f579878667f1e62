import pytest

from service.ir import dims
from service.ir.graph import Value
from service.ir.kinds import Kind
from service.ir.types import DType
from service.rules.lower.spectra import fourier_by_products
from tests.graphs import FLOAT


def spectrum(g, shape, lengths):
    like = Value(DType.COMPLEX64, (*shape[:-2], lengths[0], lengths[1] // 2 + 1))
    return g.unchecked(Kind.RFFT2D, [g.input(*shape), lengths], like)


def part(g, kind, numbers):
    return g.unchecked(kind, [numbers], Value(FLOAT.dtype, numbers.shape))


@pytest.mark.parametrize("kind", [Kind.COMPLEX_ABS, Kind.REAL, Kind.IMAG])
@pytest.mark.parametrize(
    ("shape", "lengths"),
    [
        ((3, 1, 16), [1, 16]),
        ((2, 3, 1, 25), [1, 32]),
        ((1, 20), [1, 16]),
        ((2, 6, 8), [8, 8]),
        ((2, 1, 1024), [1, 1024]),
        ((2, 1500), [2, 2048]),
    ],
)
def test_fourier_by_products(g, kind, shape, lengths):
    model = g.after(fourier_by_products, part(g, kind, spectrum(g, shape, lengths)))
    assert DType.COMPLEX64 not in {op.output.dtype for op in model.ops()}
    assert sum(value.size for op in model.ops() for value in op.inputs if value.is_weight) < 20_000


def test_a_reshape_of_the_spectrum_comes_afterwards(g):
    y = part(g, Kind.COMPLEX_ABS, g.reshape(spectrum(g, (3, 1, 16), [1, 16]), [3, 9]))
    assert "RFFT2D" not in g.ops_after(fourier_by_products, y)


def test_long_columns(g):
    assert "columns" in g.refusal(fourier_by_products, part(g, Kind.REAL, spectrum(g, (1024, 2), [1024, 2])))


def test_a_cast_takes_the_real_part(g):
    y = g.cast(spectrum(g, (3, 1, 16), [1, 16]), like=FLOAT)
    assert "RFFT2D" not in g.ops_after(fourier_by_products, y)


def test_a_spectrum_that_is_marked_as_dynamic(g):
    numbers = spectrum(g, (3, 1, 16), [1, 16])
    numbers.shape = (dims.unknown(3), *numbers.shape[1:])
    y = part(g, Kind.COMPLEX_ABS, g.squeeze(numbers, squeeze_dims=(1,)))
    assert all(op.output.is_static for op in g.after(fourier_by_products, y).ops())
