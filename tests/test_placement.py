import json
import math
from itertools import product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from api_schemas import OptimizeOptions
from service import cli, targets
from service.client import Client
from service.errors import InvalidOption, InvalidProfile
from service.formats import tflite
from service.formats.tflite.metadata import PLACEMENT
from service.placement import plan, solver
from service.runtimes.runner import Runner
from service.targets.gpu import GPU
from service.verify.harness import Harness
from tests.calls import JSON, problem
from tests.conftest import ROOT
from tests.graphs import int8, kinds, typed

DSP = (ROOT / "examples/dsp.toml").read_bytes()


@st.composite
def problems(draw):
    devices, count = draw(st.integers(2, 3)), draw(st.integers(1, 7))
    time = st.integers(0, 30)
    compute = [[*(draw(time | st.just(math.inf)) for _ in range(devices - 1)), draw(time)] for _ in range(count)]
    nodes = st.sets(st.integers(0, count - 1), min_size=1, max_size=4).map(sorted)
    transfers = st.lists(time, min_size=devices - 1, max_size=devices - 1).map(lambda costs: [*costs, 0])
    return solver.Problem(compute, draw(st.lists(st.builds(solver.Net, nodes, st.booleans(), transfers), max_size=12)))


@settings(max_examples=200)
@given(problems())
def test_placement_is_the_optimum_of_brute_force(task):
    def cost(choice):
        total = sum(times[device] for times, device in zip(task.compute, choice, strict=True))
        for net in task.nets:
            places = {choice[node] for node in net.nodes} | ({len(net.transfer) - 1} if net.on_host else set())
            total += sum(net.transfer[device] for device in places) if len(places) > 1 else 0
        return total

    assert cost(solver.solve(task)) == min(map(cost, product(range(len(task.compute[0])), repeat=len(task.compute))))


def partitions(result):
    return [(each.device, [op.kind for op in each.ops]) for each in result.placement.partitions]


@pytest.fixture
def heavy(g):
    """Convolutions and a PACK, then an op that no accelerator has, then a small PACK."""
    x = g.conv(g.conv(g.input(1, 48, 48, 32), 32), 32)
    x.name = "body/features"
    peaks = g.reshape(g.reduce_max(g.pack([x, g.tanh(x)], 0), [2, 3]), [1, 1, 2, 32])
    norm = g.local_response_normalization(peaks, radius=1, bias=1.0, alpha=1.0, beta=0.5)
    return g.file(g.pack([g.sin(norm), g.cos(norm)], 4))


def test_heavy_ops_are_lowered_for_the_gpu_and_a_small_island_is_not(heavy, result_of, made):
    result = result_of(heavy, devices="gpu,cpu", verify=False)
    (first, on_gpu), (second, on_cpu) = partitions(result)
    assert (first, second) == ("gpu", "cpu")
    assert on_gpu[:2] == ["CONV_2D", "CONV_2D"]
    assert "PACK" not in on_gpu
    assert {"LOCAL_RESPONSE_NORMALIZATION", "SIN", "COS"} <= set(on_cpu)
    assert made().graphs[0].outputs[0].producer.output.rank == 5
    assert "estimates" in result.placement.sentence
    stored = json.loads(bytes(dict(made().metadata)[PLACEMENT].bytes))["subgraphs"][0]
    assert [(each["device"], each["ops"]) for each in stored] == [("gpu", len(on_gpu)), ("cpu", len(on_cpu))]
    assert [node.device for node in result.diff.graph_after if not node.border] == ["gpu"] * len(on_gpu) + [
        "cpu"
    ] * len(on_cpu)
    ops = {op.kind: op for each in result.placement.partitions for op in each.ops}
    assert (ops["CONV_2D"].runs_on, ops["CONV_2D"].inference_type) == (["gpu", "cpu"], "float")
    assert ops["LOCAL_RESPONSE_NORMALIZATION"].runs_on == ["cpu"]


def test_the_accelerator_takes_what_was_predicted(gpu, heavy, result_of):
    result = result_of(heavy, devices="gpu,cpu")
    assert (result.verification.status, result.accelerator.verdict) == ("verified", "partial")
    assert result.placement.actual == result.placement.predicted


@pytest.mark.parametrize("name", ["mww_vad_v2", "tf_unet_int16x8", "einsum_16x8", "seanet_conv_16x8"])
def test_predicted_partitions_of_shared_models(gpu, shared, result_of, made, tmp_path, name):
    result_of(shared(name).read_bytes(), target="gpu", verify=False)
    file = tflite.ModelFile(made(), tmp_path / "out.tflite")
    actual = GPU.backend.ask(Harness.of(Runner(), file, tmp_path), file).split
    assert plan.predicted(made(), GPU, GPU.refuses) == actual


def test_a_model_too_small_for_its_transfers_stays_on_the_cpu(g, result_of):
    result = result_of(g.file(g.pack([g.input(3), g.input(3)], 1)), devices="gpu,cpu")
    assert partitions(result) == [("cpu", ["PACK"])]
    assert "without its delegate" in result.accelerator.sentence


def test_pins_by_kind_and_by_name(heavy, result_of):
    by_name = result_of(heavy, devices="gpu,cpu", pin=["body/*:cpu"], verify=False)
    assert [each.device for each in by_name.placement.partitions for op in each.ops if op.name == "body/features"] == [
        "cpu"
    ]
    assert partitions(result_of(heavy, devices="gpu,cpu", pin=["CONV_2D:cpu"], verify=False))[0][0] == "cpu"


def test_no_rewrite_merges_ops_that_are_pinned_apart(g, result_of):
    model = g.file(g.relu(g.conv(g.input(1, 4, 4, 4), 4)))
    result = result_of(model, devices="nnapi,cpu", pin=["CONV_2D:nnapi", "RELU:cpu"])
    assert partitions(result) == [("nnapi", ["CONV_2D"]), ("cpu", ["RELU"])]


def test_a_device_gets_no_more_partitions_than_it_can_take(g, result_of):
    x = g.input(1, 48, 48, 32)
    model = g.file(g.conv(g.conv(g.sin(g.conv(x, 32)), 32), 32))
    profile = {"ops": ["CONV_2D"]}
    assert [
        device for device, _ in partitions(result_of(model, profile=json.dumps(profile).encode(), devices="profile"))
    ] == ["profile", "cpu", "profile"]
    limited = result_of(model, profile=json.dumps(profile | {"max_partitions": 1}).encode(), devices="profile")
    assert partitions(limited) == [("cpu", ["CONV_2D", "SIN"]), ("profile", ["CONV_2D", "CONV_2D"])]


def test_a_stale_plan_leaves_the_metadata(heavy, result_of, made, tmp_path):
    result_of(heavy, devices="gpu,cpu", verify=False)
    result_of((tmp_path / "out.tflite").read_bytes(), strip=True, verify=False)
    assert PLACEMENT not in dict(made().metadata)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"devices": "gpu,cpu", "pin": ["LOCAL_*:gpu"]}, "is pinned to gpu, and the accelerator has no such op"),
        ({"devices": "gpu,cpu", "pin": ["nothing:cpu"]}, "matches no op"),
        ({"devices": "gpu,cpu", "pin": ["SIN:nnapi"]}, "The devices are: gpu, cpu"),
        ({"pin": ["SIN:cpu"]}, "Add devices="),
        ({"devices": "gpus"}, "Did you mean 'gpu'"),
        ({"devices": "cpu,micro"}, "List one"),
        ({"target": "profile"}, "Send it"),
        ({"profile": DSP}, "target=profile"),
    ],
)
def test_wrong_options_are_explained(heavy, result_of, options, cause):
    with pytest.raises(InvalidOption, match=cause):
        result_of(heavy, **options)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (b'ops = ["conv2d"]', "Did you mean 'CONV_2D'"),
        (b'ops = ["ADD"]\ntypes = ["float"]', "type 'float'"),
        (b'ops = ["ADD"]\nrank = 4', "rank: Extra inputs"),
        (b'ops = ["ADD"]\n[costs]\nbytes_per_us = 0', "costs.bytes_per_us"),
        (b'ops = ["ADD"]\n[costs]\nop_us = nan', "costs.op_us"),
        (b'\nops = ["ADD"', "not TOML or JSON"),
        (b'{"ops":\n [,]}', "line 2"),
        (b"{" + b'"a":[' * 9000, "not TOML or JSON"),
        (b"#" * 70_000, "limit"),
    ],
    ids=lambda given: given if isinstance(given, str) else "",
)
def test_a_bad_profile_is_explained(heavy, result_of, text, cause):
    with pytest.raises(InvalidProfile, match=cause):
        result_of(heavy, profile=text, target="profile")


@pytest.mark.parametrize("text", [DSP, b"\xef\xbb\xbf" + DSP.replace(b"\n", b"\r\n")], ids=["plain", "windows"])
def test_a_profile_gets_the_forms_that_it_lists_and_leaves_the_rest(g, result_of, made, text):
    y = g.sub(g.dense(g.input(2, 8), 4, bias=False), g.input(2, 4))
    result = result_of(g.file(g.log_softmax(y)), profile=text, target="profile")
    assert [kind for kind in kinds(made()) if kind != "RESHAPE"] == ["CONV_2D", "MUL", "ADD", "LOG_SOFTMAX"]
    assert [(fault.op.kind, fault.reason) for fault in result.accelerator.ops] == [
        ("LOG_SOFTMAX", "the DSP has no such op")
    ]
    assert result.verification.status == "verified"


def test_nnapi(g, result_of, made):
    a, b = g.input(2, 3), g.input(2, 3)
    mean = g.mean(g.input(1, 4, 4, 8, like=int8(0.05, 3)), [1, 2], like=int8(0.04), keep_dims=True)
    result = result_of(g.file(g.pack([a, b], 0), g.squared_difference(a, b), mean), target="nnapi")
    assert kinds(made()) == ["AVERAGE_POOL_2D", "QUANTIZE", "CONCATENATION", "RESHAPE", "SUB", "MUL"]
    assert (result.accelerator.verdict, result.accelerator.ops, result.verification.status) == (
        "unasked",
        [],
        "verified",
    )
    assert "not run on a device" in result.accelerator.sentence


def test_a_profile_goes_through_the_api_the_client_and_the_command(embedded, heavy, saved, tmp_path, capsys):
    def post(profile):
        files = {"model": heavy, "profile": profile}
        return embedded.post("/v1/optimize?devices=profile,cpu", files=files, headers=JSON)

    first, other = post(DSP), post(b'ops = ["SIN"]')
    assert first.json()["placement"]["partitions"][0]["device"] == "profile"
    assert [each["device"] for each in other.json()["placement"]["partitions"]] == ["cpu"]
    assert "CONV_2D" in problem(post(b'ops = ["CONV2D"]'), 422, "invalid-profile")
    inspected = embedded.post("/v1/inspect?target=profile", files={"model": heavy, "profile": DSP}).json()
    assert "SIN" in {each["op"]["kind"] for each in inspected["refused"]}
    model, profile, out = saved(heavy), saved(DSP, "dsp.toml"), tmp_path / "out.tflite"
    with Client(str(embedded.base_url)) as client:
        assert (
            client.optimize(model, out, OptimizeOptions(devices="profile,cpu"), profile=profile).key
            == first.json()["key"]
        )
    assert cli.main(["optimize", str(model), "-o", str(out), "--devices", "profile", "--profile", str(profile)]) == 0
    assert "profile: " in capsys.readouterr().out
    assert PLACEMENT in dict(tflite.read(out).metadata)


def test_a_rewrite_may_pass_through_an_op_that_the_device_lacks(result_of):
    """A dilated convolution is made with a PAD, which the next rule folds into it."""
    result = result_of((ROOT / "examples/segmenter.tflite").read_bytes(), profile=DSP, devices="profile", verify=False)
    on_device = [kind for device, ops in partitions(result) if device == "profile" for kind in ops]
    assert on_device.count("CONV_2D") >= 8


def test_nnapi_has_its_delegates_limits(g):
    gate = g.logistic(g.input(1, 4, like=typed("int32")))
    sliced = g.strided_slice(g.input(2, 4), [0, 0], [2, 4], [1, 1], new_axis_mask=1)
    refusals = [targets.find("nnapi").refuses(value.producer) for value in (gate, sliced, g.tanh(g.input(1, 4)))]
    assert refusals == [
        "NNAPI does not take this op on int32 tensors",
        "NNAPI's delegate takes this op up to version 2",
        None,
    ]
