import json

from service.formats import tflite
from service.formats.tflite.metadata import PLACEMENT
from service.rewrite import Context, driver
from service.rules.schedule.partitions import group_by_device
from tests.graphs import assert_same_results, kinds


def test_ops_of_one_device_follow_one_another(g):
    x = g.input(4)
    before = g.file(g.add(g.sin(g.tanh(x)), g.sin(g.tanh(g.mul(x, g.half_weights(4))))))
    model = tflite.read_bytes(before)
    for op in model.ops():
        op.device = "cpu" if op.kind.name in ("SIN", "ADD") else "gpu"
    assert driver.run(model, [[group_by_device]], Context()).rewrites
    assert_same_results(before, after := tflite.write_bytes(model))
    assert kinds(tflite.read_bytes(after)) == ["TANH", "DEQUANTIZE", "MUL", "TANH", "SIN", "SIN", "ADD"]
    assert json.loads(bytes(dict(tflite.read_bytes(after).metadata)[PLACEMENT].bytes))["subgraphs"] == [
        [{"device": "gpu", "first_op": 0, "ops": 4}, {"device": "cpu", "first_op": 4, "ops": 3}]
    ]


def test_a_model_without_a_plan_keeps_its_order(g):
    model = tflite.read_bytes(g.file(g.sin(g.tanh(g.input(4)))))
    for op in model.ops():
        assert not driver.run(model, [[group_by_device]], Context()).rewrites
        op.device = "cpu"
    assert driver.run(model, [[group_by_device]], Context()).rewrites
