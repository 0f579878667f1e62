from service.ir.kinds import Kind
from service.rewrite import model_rule, rule
from service.rules.simplify.activation import fuse_activation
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


@rule(Kind.EXP)
def misspelt(op, build):
    """It raises an AttributeError."""
    return op.imput


@model_rule
def half_done(model):
    """It raises after it has changed the model."""
    model.graphs[0].inputs[0].name = "renamed"
    raise RuntimeError("midway")


def test_a_rule_that_raises_costs_only_its_own_rewrites(g, result_of, change_target, made):
    change_target("cpu", pipeline=[[half_done, misspelt, fuse_activation]])
    result = result_of(g.file(g.exp(g.relu(g.add(g.input(2), 1.0)))))
    assert [change.rule for change in result.diff.changes] == ["fuse_activation"]
    assert "misspelt failed on a EXP and left it alone: AttributeError" in result.warnings[0]
    assert "half_done failed and was left out" in result.warnings[1]
    assert made().graphs[0].inputs[0].name != "renamed"


def test_a_layer_keeps_its_name_when_its_result_gets_another_shape(g):
    @rule(Kind.RESHAPE)
    def reshape_first(op, build):
        layer = op.input.made_by(Kind.FULLY_CONNECTED)
        if layer is None:
            return None
        return build.op(Kind.ABS, build.dense(build.reshape(layer.input, (1, 2, 4)), layer.inputs[1]))

    layer = g.dense(g.input(2, 4), 3)
    layer.name = "query"
    model, _ = rewritten(g.file(g.reshape(layer, [1, 2, 3])), reshape_first)
    assert [op.output.name for op in model.ops() if op.kind is Kind.FULLY_CONNECTED and op.output.rank == 3] == [
        "query"
    ]
