from service.rules.simplify.logic import absorb_not, decided_logic, simpler_select
from tests.graphs import BOOL, INT


def test_decided_logic(g):
    x = g.input(3, like=BOOL)
    assert g.ops_after(decided_logic, g.logical_not(g.logical_or(x, x)), g.logical_and(x, False)) == ["LOGICAL_NOT"]


def test_a_mixed_constant_decides_nothing(g):
    g.assert_stays(
        decided_logic,
        g.logical_and(g.input(2, like=BOOL), [True, False]),
        unlike=lambda g: g.logical_and(g.input(2, like=BOOL), [False, False]),
    )


def test_absorb_not(g):
    assert g.ops_after(absorb_not, g.logical_not(g.less(g.input(9, like=INT), 1))) == ["GREATER_EQUAL"]


def test_floats_have_no_opposite_comparison(g):
    assert "NaN" in g.refusal(absorb_not, g.logical_not(g.less(g.input(9), 1.0)))


def test_simpler_select(g):
    assert g.ops_after(simpler_select, g.select_v2(g.logical_not(g.input(9, like=BOOL)), g.input(9), 0.0)) == [
        "SELECT_V2"
    ]


def test_a_fixed_choice_may_still_broadcast(g):
    g.assert_stays(
        simpler_select,
        g.select_v2(True, g.input(3), g.input(2, 3)),
        unlike=lambda g: g.select_v2(True, g.input(2, 3), g.input(3)),
    )
