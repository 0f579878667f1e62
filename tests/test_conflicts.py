"""Each option takes effect or is refused."""

import pytest

from api_schemas import OptimizeOptions
from service import cli
from service.client import Client
from service.errors import InvalidOption
from service.formats import tflite
from service.ir.types import Buffer
from service.registries.mlflow import options_of
from tests.calls import JSON, problem
from tests.graphs import int8


@pytest.fixture
def dense(g):
    x = g.input(None, 64)
    x.name = "x"
    return g.file(g.dense(x, 64))


@pytest.mark.parametrize(
    ("route", "cause"),
    [
        ("optimize?target=gpu&target=cpu", "target is given twice, as 'gpu' and as 'cpu'"),
        ("jobs?static=true&static=false", "static is given twice"),
        ("inspect?target=gpu&target=cpu", "target is given twice"),
        ("diff?format=text&format=dot", "format is given twice"),
        ("diff?target=gpu", "no option 'target'"),
        ("hooks/mlflow?target=gpu", "Options go in GRAPHOPT_MLFLOW_TARGETS"),
        ("optimize?npu=ethos-u55-256", "Add target=ethos-u"),
        ("inspect?npu=ethos-u55-256", "Add target=ethos-u"),
        ("inspect?format=text&io=narrow", "io does not apply"),
        ("inspect?io=quantize", "no integer graph behind 'x'"),
    ],
)
def test_every_route_refuses_what_it_would_pass_over(embedded, dense, route, cause):
    assert cause in problem(embedded.post(f"/v1/{route}", content=dense), 422, "invalid-option")


def test_lists_and_equal_values_may_repeat(embedded, dense):
    answer = embedded.post(
        "/v1/optimize?target=cpu&target=CPU&disable=fold&disable=layout", content=dense, headers=JSON
    )
    assert answer.raise_for_status().json()["options"]["disable"] == ["fold", "layout"]


def test_a_file_may_not_repeat(embedded, dense):
    answer = embedded.post("/v1/optimize", files=[("model", dense), ("model", dense)])
    assert "'model' too many" in problem(answer, 422, "invalid-option")


def test_a_registry_s_entry_has_one_target():
    with pytest.raises(InvalidOption, match="given twice"):
        options_of("gpu?target=cpu")


@pytest.mark.parametrize(
    "flags", ["--target gpu --target cpu", "--verify --no-verify", "-o other", "--samples a --samples b"]
)
def test_a_flag_may_not_have_two_values(capsys, flags):
    with pytest.raises(SystemExit, match="2"):
        cli.main(["optimize", "model", "-o", "out", *flags.split()])
    assert "given twice" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"io": "quantize"}, "add quantize=int8"),
        ({"io": "quantize", "quantize": "fp16"}, "needs integer activations"),
        ({"io": "quantize", "quantize": "auto"}, "at least 2 samples"),
        ({"quantize": "weights", "precision": ["*:int8"]}, "at least 2 samples"),
        ({"verify": False, "tolerance": 0.1}, "tolerance is about the check"),
        ({"verify": False, "budget": 5}, "budget is about the check"),
        ({"passes": "fold", "disable": "fold"}, "disable leaves it out"),
        ({"unroll": True, "passes": "fold"}, "needs the rule unroll_loop"),
        ({"strip": True, "disable": "strip_names"}, "needs the rule strip_names"),
        ({"reround": True, "disable": "linear"}, "needs the rule affine_after_linear"),
        ({"custom_ops": "builtin", "passes": "fold"}, "needs the rule mediapipe_convolution"),
    ],
)
def test_an_option_that_cannot_act_is_refused(result_of, dense, options, cause):
    with pytest.raises(InvalidOption, match=cause):
        result_of(dense, **options)


def test_a_state_that_the_model_has_is_no_error(g, result_of):
    model = g.file(g.relu(g.input(1, 4, like=int8()), like=int8()))
    result = result_of(model, io="narrow,flatten,state,nhwc,quantize", static=True, shape=["1x4"], unroll=True)
    assert (result.interface_changes, result.pinned) == ([], [])


def test_an_end_that_stays_float_is_named(g, result_of):
    x = g.input(1, 4)
    other = g.exp(g.input(1, 4))
    other.name = "other"
    changes = result_of(g.file(g.relu(g.quantize(x, like=int8()), like=int8()), other), io="quantize").interface_changes
    assert ("is int8" in changes[0], changes[-1].startswith("'other' stays float")) == (True, True)


def test_a_model_that_cannot_be_written_back_takes_no_edits(g, result_of):
    model = g.model(g.relu(g.input(None, 2, 2, 2, 2)))
    data = tflite.write_bytes(model)
    unreadable = tflite.read_bytes(data)
    unreadable.metadata.append(("model_control_dependencies", Buffer(b"\x09")))
    data = tflite.write_bytes(unreadable)
    for options in ({"static": True}, {"shape": ["1x2x2x2x2"]}, {"strip": True}, {"tune": True}, {"io": "flatten"}):
        with pytest.raises(InvalidOption, match=f"{next(iter(options))}(=flatten)? cannot change this model"):
            result_of(data, **options)
    result = result_of(data, io="narrow", unroll=True)
    assert result.model == result.input


@pytest.fixture
def recipe(result_of, dense):
    return result_of(dense, quantize="weights", static=True).recipe.model_dump_json()


@pytest.mark.parametrize("query", ["quantize=fp16", "tune=true", "prefer=speed"])
def test_a_recipe_and_an_option_do_not_decide_one_thing_in_two_ways(embedded, dense, recipe, query):
    answer = embedded.post(f"/v1/optimize?{query}", files={"model": dense, "recipe": recipe})
    assert f"already decided what {query} asks" in problem(answer, 422, "invalid-option")


def test_even_a_default_replaces_the_recipe_s_option(embedded, dense, recipe, saved, tmp_path):
    def pinned(query):
        answer = embedded.post(f"/v1/optimize?{query}", files={"model": dense, "recipe": recipe}, headers=JSON)
        return len(answer.raise_for_status().json()["pinned"])

    assert [pinned(query) for query in ("", "static=false", "quantize=weights")] == [1, 0, 1]
    with Client(embedded.api.url) as client:
        given = saved(dense), tmp_path / "out.tflite", OptimizeOptions(static=False)
        assert client.optimize(*given, recipe=saved(recipe.encode(), "recipe.json")).pinned == []
