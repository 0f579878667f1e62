import pytest

from service.ir.kinds import Kind
from service.ir.types import Activation
from service.rules.lower import tables
from service.rules.lower.tables import row_scales_afterwards, table_in_blocks
from service.rules.simplify.linear import affine_before_linear
from tests.graphs import FLOAT, INT, kinds, rewritten

RELU = {"fused_activation_function": Activation.RELU}


@pytest.fixture(autouse=True)
def buffers_of_64_rows_and_8_columns(monkeypatch):
    monkeypatch.setattr(tables, "MOST_ENTRIES", 64 * 8)


STORED = {
    "float32": lambda g: g.weights(50, 18),
    "fp16": lambda g: g.half_weights(50, 18),
    "int8": lambda g: g.dequantize(g.int8_weights(50, 18), like=FLOAT),
}
READERS = {
    "EMBEDDING_LOOKUP": lambda g, table: g.embedding_lookup(g.input(5, like=INT), table),
    "GATHER": lambda g, table: g.gather(table, g.input(None, 5, like=INT), axis=0),
    "FULLY_CONNECTED": lambda g, table: g.fully_connected(g.input(None, 2, 18), table, g.weights(50), **RELU),
}


@pytest.mark.parametrize("storage", STORED)
@pytest.mark.parametrize("reader", READERS)
def test_table_in_blocks(g, reader, storage):
    model = g.after(table_in_blocks, READERS[reader](g, STORED[storage](g)))
    assert kinds(model).count(reader) == 3
    assert not any(tables.exceeds_a_buffer(op) for op in model.ops() if op.kind.name == reader)


def test_a_table_that_embeds_and_scores_is_still_stored_once(g):
    table = g.weights(64, 16)
    scaled = g.mul(g.tanh(g.embedding_lookup(g.input(5, like=INT), table)), g.weights(16))
    model = g.after([table_in_blocks, affine_before_linear], g.fully_connected(scaled, table, None))
    readers = [op for op in model.ops() if op.kind in (Kind.EMBEDDING_LOOKUP, Kind.FULLY_CONNECTED)]
    assert (len(readers), len({id(op.inputs[1].buffer) for op in readers})) == (4, 2)


def test_a_table_that_fits_stays_whole(g):
    def lookup(g, columns):
        return g.embedding_lookup(g.input(5, like=INT), g.weights(64, columns))

    g.assert_stays(table_in_blocks, lookup(g, 8), unlike=lambda g: lookup(g, 9))


def test_blocks_of_columns_cannot_shorten_a_table(g):
    assert "too many rows" in g.refusal(table_in_blocks, g.embedding_lookup(g.input(5, like=INT), g.weights(200, 8)))


def test_rows_across_axes_have_no_columns_to_cut(g):
    assert "across axes" in g.refusal(table_in_blocks, g.fully_connected(g.input(2, 3, 6), g.weights(50, 18), None))


def looked_up(g, axis):
    return g.embedding_lookup(g.input(5, like=INT), g.int8_weights(50, 18, axis=axis), like=FLOAT)


def test_a_scale_for_each_row_is_looked_up_for_an_old_runtime(g):
    made = g.after(row_scales_afterwards, looked_up(g, 0), runtime=(2, 9, 0))
    assert [(op.kind.name, op.version) for op in made.ops()] == [*[("EMBEDDING_LOOKUP", 1)] * 2, ("MUL", 1)]


def test_a_table_with_one_scale_stays(g):
    assert "MUL" not in kinds(rewritten(g.file(looked_up(g, None)), row_scales_afterwards, runtime=(2, 9, 0))[0])
