import os
import re

import pytest

from service import extras
from service.convert.tensorflow.passes import PIPELINES
from service.errors import CannotConvert, InvalidModel, InvalidOption, UnsafeGraph
from tests.calls import JSON
from tests.conftest import ROOT, need_extra

REPLICAS, CORES = ((ROOT / f"examples/tensorflow/tpu_{name}.mlir").read_bytes() for name in ("replicas", "cores"))


@pytest.fixture(scope="module", autouse=True)
def _extra():
    need_extra("tpu")


def test_two_replicas_through_the_service(serve):
    with serve(tpu_python=os.environ[extras.TPU_PYTHON]) as client:
        result = client.post("/v1/optimize?pipeline=tpu", content=REPLICAS, headers=JSON).raise_for_status().json()
    changes = result["diff"]["changes"]
    assert [each["rule"] for each in changes] == [each.name for each in PIPELINES["tpu"]]
    assert all(each["text"] for each in changes)
    assert changes[0]["op_counts"]["tf_device.replicate"] == changes[-1]["op_counts"]["tf.TPUExecute"] == 1
    assert result["conversion"]["tool"] == extras.release("tpu") == "tensorflow-cpu 2.15.1"


def test_a_batch_is_split_over_two_cores(result_of):
    kinds = result_of(CORES, pipeline="tpu").diff.after.ops_by_kind
    assert (kinds["tf._TPUCompileMlir"], kinds["tf.Split"], kinds["tf.TPUExecute"]) == (1, 1, 2)


def test_the_passes_one_at_a_time_give_what_the_pipeline_gives(result_of, tmp_path):
    whole, text = result_of(CORES, pipeline="tpu").diff.after.ops_by_kind, CORES
    for names in (["tf-tpu-cluster-formation", "tf-device-cluster-outlining"], ["tf-tpu-sharding-identification"]):
        result_of(text, pipeline=names)
        text = (tmp_path / "out.tflite").read_bytes()
    assert result_of(text, pipeline="tf-tpu-rewrite").diff.after.ops_by_kind == whole


def test_what_is_missing_is_named(result_of):
    bare = re.sub(rb'tf\.devices = \[.*?\],|topology = "[^\n]*', b"", REPLICAS, flags=re.DOTALL)
    with pytest.raises(InvalidModel, match=r"missing: tf.devices on the module, topology on tf.TPUReplicateMetadata\."):
        result_of(bare, pipeline="tpu")


@pytest.mark.parametrize(
    ("old", "new", "error", "words"),
    [
        (b"[0, 0, 0, 0, 0, 0, 0, 1]", b"[0, 0, 0, 0]", CannotConvert, "tf-tpu-rewrite fails.*device_assignment"),
        (b"func.return", b"func.retrun", InvalidModel, "line 2[0-9]"),
        (b"tf.Relu", b"tf.PyFunc", UnsafeGraph, "PyFunc"),
    ],
)
def test_a_faulty_module_is_refused(result_of, old, new, error, words):
    with pytest.raises(error, match=words):
        result_of(REPLICAS.replace(old, new), pipeline="tpu")


def test_a_graphdef_is_refused(result_of):
    with pytest.raises(InvalidOption, match="take tf-dialect MLIR"):
        result_of(b'node { name: "x" op: "Placeholder" }', pipeline="tpu")
