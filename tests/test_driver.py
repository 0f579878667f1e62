from service.ir.kinds import Kind
from service.rewrite import rule
from tests.graphs import rewritten


@rule(Kind.ADD)
def swap_operands(op, build):
    """It never settles."""
    return build.copy(op, op.inputs[::-1])


@rule(Kind.EXP)
def flatten(op, build):
    """It changes the shape."""
    return build.reshape(op.input, [op.input.size])


@rule(Kind.SQUARE)
def needs_new_runtime(op, build):
    """RELU_0_TO_1 came in LiteRT 2.10."""
    return build.op(Kind.RELU_0_TO_1, op.input)


def test_a_cycle_of_rules_is_stopped_and_named(g):
    _, journal = rewritten(g.file(g.add(g.input(2), g.input(2))), swap_operands)
    assert "undo each other: swap_operands" in journal.warnings[0]


def test_a_replacement_must_have_the_same_shape(g):
    model, journal = rewritten(g.file(g.exp(g.input(2, 3))), flatten)
    assert not model.edited
    assert "float32[2,3] by float32[6]" in journal.warnings[0]


def test_a_replacement_must_load_on_the_runtime(g):
    assert g.refusal(needs_new_runtime, g.square(g.input(2)), runtime=(2, 9, 0)) == "it needs runtime=2.10.0"
