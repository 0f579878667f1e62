import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from api_schemas import OptimizeOptions
from service.errors import InvalidOption
from service.interface import take
from tests.graphs import INT, GraphMaker, run

IDS = np.array([[3, 1, 4, 1, 5, 2]], np.int32)


def language_model(length=6):
    g = GraphMaker()
    hidden = g.tanh(g.dense(g.gather(g.weights(8, 4), g.input(1, length, like=INT), axis=0), 4, keep_num_dims=True))
    logits = g.dense(hidden, 50, keep_num_dims=True)
    logits.name, hidden.name = "logits", "hidden"
    return g.file(logits, hidden)


@pytest.fixture
def outputs(tmp_path):
    return lambda *inputs: run((tmp_path / "out.tflite").read_bytes(), [list(inputs)])[0]


bounds = st.none() | st.integers(-7, 7)
entries = st.integers(-4, 3) | st.builds(slice, bounds, bounds, st.none() | st.integers(1, 3))


def text_of(entry):
    if isinstance(entry, int):
        return str(entry)
    return ":".join("" if each is None else str(each) for each in (entry.start, entry.stop, entry.step))


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=20)
@given(entries, entries, st.sampled_from([6, None]))
def test_an_output_becomes_the_part_that_numpy_would_take(result_of, outputs, rows, columns, length):
    model = language_model(length)
    [[whole, _]] = run(model, [[IDS]])
    if (wanted := whole[:, rows, columns]).size:
        result_of(model, take=[f"logits[:, {text_of(rows)}, {text_of(columns)}]"], verify=False)
        np.testing.assert_allclose(outputs(IDS)[0], wanted, rtol=1e-5, atol=1e-6)


def test_the_change_is_reported_and_checked_against_the_slice(result_of):
    result = result_of(language_model(), take=["logits[:,-1:]"], require="verified")
    assert result.interface_changes == [
        "Output 'logits' is its part [:,-1:], float32[1,1,50], and was float32[1,6,50]."
    ]
    assert "through the old interface and the new" in result.verification.checked[0]


def test_the_last_position_stays_the_last_when_the_app_resizes_a_fixed_length(result_of, outputs):
    model, longer = language_model(), np.tile(IDS, 2)[:, :9]
    result_of(model, take=["logits[:,-1:]"])
    np.testing.assert_allclose(outputs(longer)[0], run(model, [[longer]])[0][0][:, -1:], rtol=1e-5, atol=1e-6)


def test_a_wrong_cut_is_caught(result_of, monkeypatch):
    monkeypatch.setattr(take, "_as_slice", lambda entry, size: slice(0, 1, 1) if size == 6 else slice(None, None, 1))
    with pytest.raises(InvalidOption, match="take changes this model's results"):
        result_of(language_model(), take=["logits[:,-1:]"])


def test_a_name_becomes_one_input_for_all_outputs(result_of, outputs):
    model = language_model()
    result = result_of(model, take=["logits[:,position]", "hidden[...,position,:2]"], require="verified")
    assert sum("Input 'position' is new, int32[1]" in note for note in result.interface_changes) == 1
    [[logits, hidden]] = run(model, [[IDS]])
    for got, want in zip(outputs(IDS, np.array([4], np.int32)), (logits[:, 4], hidden[:, 4, :2]), strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-5, atol=1e-6)


def test_a_dropped_output_takes_its_ops_with_it(result_of, made):
    result = result_of(language_model(), drop="logits", require="verified")
    assert (result.diff.after.ops_by_kind["FULLY_CONNECTED"], [name for name, _ in made().signatures[0].outputs]) == (
        1,
        ["hidden"],
    )


def test_a_wide_head_is_hinted_at(result_of):
    assert "take=logits[:,-1:]" in [hint.option for hint in result_of(language_model()).hints]
    assert not [hint for hint in result_of(language_model(), take=["logits[:,-1:]"]).hints if "take" in hint.option]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"take": ["scores[0]"]}, "Its outputs: 'logits', 'hidden'"),
        ({"take": ["logits[0,0,0,0]"]}, "more entries than"),
        ({"take": ["logits[:,6]"]}, "nothing along axis 1"),
        ({"take": ["logits[:,0]", "logits[:,1]"]}, "twice"),
        ({"take": ["logits[:,t0]"]}, "another input's name"),
        ({"drop": "logits,hidden"}, "leave no output"),
    ],
)
def test_what_does_not_fit_is_named(result_of, options, cause):
    with pytest.raises(InvalidOption, match=cause):
        result_of(language_model(), **options)


@pytest.mark.parametrize(
    "text", ["logits", "logits[]", "logits[::-1]", "logits[1.5]", "logits[a b]", "logits[1:2:3:4]"]
)
def test_an_index_that_is_none(text):
    with pytest.raises(ValidationError, match="should look like"):
        OptimizeOptions(take=[text])
