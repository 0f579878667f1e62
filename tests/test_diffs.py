"""What a diff says of ops, figures and any two models."""

import pytest

from api_schemas import Result
from service import inspection
from service.formats import tflite
from service.ir.types import Buffer
from service.report.diff import render
from tests.calls import JSON, unique_model
from tests.conftest import ROOT


def test_the_graphs_agree_with_the_changes(embedded):
    model = (ROOT / "examples" / "segmenter.tflite").read_bytes()
    diff = Result.model_validate_json(embedded.post("/v1/optimize", content=model, headers=JSON).content).diff
    alive = {node.id for node in diff.graph_before}
    for change in diff.changes:
        alive -= {f"op{op.id}" for op in change.removed + [pair.before for pair in change.changed]}
        alive |= {f"op{op.id}" for op in change.added + [pair.after for pair in change.changed]}
    assert alive == {node.id for node in diff.graph_after}
    assert all(source in alive for node in diff.graph_after for source in node.sources)


def test_ops_that_only_change_layout_keep_their_identity_and_names(g, result_of):
    x = g.transpose(g.input(1, 4, 5, 3), [0, 3, 1, 2])
    for index in range(4):
        x = g.logistic(x)
        x.name = f"gate{index}"
    diff = result_of(g.file(g.sin(g.transpose(x, [0, 2, 3, 1])))).diff
    before = {node.id: node for node in diff.graph_before}
    gates = [node for node in diff.graph_after if node.kind == "LOGISTIC"]
    assert [before[node.was].name for node in gates] == ["gate0", "gate1", "gate2", "gate3"]
    assert [node.name for node in gates[:3]] == ["gate0", "gate1", "gate2"]
    assert {op.kind for change in diff.changes for op in change.removed} == {"TRANSPOSE"}


def test_work_is_compared_at_the_pinned_size(result_of, wasteful):
    one, four = (result_of(wasteful, shape=[f"{batch}x6x6x3"]).diff for batch in (1, 4))
    assert four.before.multiply_adds == four.after.multiply_adds == 4 * one.before.multiply_adds
    assert four.before.peak_activation_bytes == 4 * one.before.peak_activation_bytes


def test_a_loop_counts_for_each_turn(g, result_of):
    _, y = g.loop(
        lambda g, i, x: [g.less(i, g.constant(7))],
        lambda g, i, x: [g.add(i, g.constant(1)), g.tanh(g.dense(x, 4))],
        g.constant(0),
        g.input(1, 4),
    )
    diff = result_of(g.file(y), unroll=True).diff
    assert "WHILE" not in diff.after.ops_by_kind
    assert diff.before.multiply_adds == diff.after.multiply_adds == 7 * 16


def test_work_that_only_one_side_counts_is_not_compared(shared, result_of):
    diff = result_of(shared("mp_selfie_segmentation").read_bytes(), custom_ops="builtin", verify=False).diff
    assert (diff.before.uncounted_ops, diff.after.uncounted_ops) == (1, 0)
    assert "multiply-adds" not in render.as_text(diff)


def test_a_model_that_never_ran_whole_says_so_first(g, result_of):
    result = result_of(g.file(g.custom("Mystery", g.relu(g.dense(g.input(1, 4), 4)))))
    assert result.verification.status == "verified"
    assert "never ran whole" in result.cautions[0]
    assert "Mystery" in result.cautions[0]


def renamed_signature(model):
    model.signatures[0].key = "other"


def renamed_output(model):
    model.signatures[0].outputs[0] = "score", model.signatures[0].outputs[0][1]


def renamed_tensor(model):
    model.graphs[0].outputs[0].name = "logits"


def other_weights(model):
    weights = next(value for value in model.graphs[0].values() if value.buffer is not None and value.rank == 2)
    weights.buffer = Buffer.of(weights.data + 1)


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        (renamed_signature, "The signature 'other' is only in the model after."),
        (renamed_output, "-> (score)"),
        (renamed_tensor, "Output 0 of subgraph 0 is 'logits'"),
        (other_weights, "Ops that differ only in their weights or other constants: 1."),
    ],
)
def test_a_comparison_names_what_differs_beside_the_ops(edit, words, saved, tmp_path):
    before = saved(unique_model(3))
    edit(model := tflite.read(before))
    tflite.write(model, tmp_path / "after.tflite")
    assert words in " ".join(change.note for change in inspection.compare(before, tmp_path / "after.tflite").changes)
    assert not inspection.compare(before, before).changes


def test_metadata_is_compared_apart_from_the_graphs(saved, tmp_path):
    before = saved(unique_model(3))
    model = tflite.read(before)
    model.metadata.append(("labels", Buffer.of(model.graphs[0].schedule()[0].inputs[1].data)))
    tflite.write(model, tmp_path / "after.tflite")
    diff = inspection.compare(before, tmp_path / "after.tflite")
    assert (diff.changes, diff.notes) == ([], ["The metadata 'labels' is only in the model after."])
