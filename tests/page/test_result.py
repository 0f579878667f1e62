import io
import subprocess

import numpy as np
import pytest

from service.formats import tflite
from tests.calls import result_url, unique_model
from tests.conftest import ROOT
from tests.page.steps import choose, download, give_key, hostile_model, mood, open_result, verdict_after_optimizing
from tests.quantization import models
from tests.servers import GRAPHOPT, serving
from tests.test_diffs import other_weights, renamed_output
from tests.test_gpu import faulty_in_the_middle, with_int64_output


def tile(page, label):
    return page.locator(".tiles div", has_text=label).inner_text()


def find(page, text):
    page.wait_for_selector(".canvas .node")
    page.get_by_label("Search the graph").fill(text)
    page.keyboard.press("Enter")
    return page.inner_text(".selected")


def is_inside(inner, outer):
    return all(
        outer[start] - 1 <= inner[start] and inner[start] + inner[size] <= outer[start] + outer[size] + 1
        for start, size in (("x", "width"), ("y", "height"))
    )


def test_a_faster_result_with_nothing_to_know_is_green(page, embedded, g):
    x = g.input(1, 64, 64, 8)
    for _ in range(6):
        x = g.transpose(g.relu(g.transpose(x, [0, 3, 1, 2])), [0, 2, 3, 1])
    open_result(page, embedded, g.file(x))
    assert "x faster" in page.inner_text(".report h1")
    assert (mood(page), page.locator(".caveats").count()) == ("good", 0)


CAVEATS = {
    "cannot be resized": (lambda g: g.file(g.relu(g.dense(g.input(None, 4), 4))), "shape=4x4"),
    "never ran whole": (lambda g: g.file(g.custom("Mystery", g.relu(g.dense(g.input(1, 4), 4)))), ""),
    "int32[?], and was int64[?]": (with_int64_output, "io=narrow"),
    "Not checked, as asked": (lambda g: unique_model(50), "verify=false"),
    "off by 0.": (models.perceptron, "quantize=int4&runtime=latest"),
    "made-up inputs only": (models.perceptron, "quantize=weights"),
}


@pytest.mark.parametrize("caveat", CAVEATS)
def test_what_the_app_must_know_is_in_the_verdict_and_is_not_green(page, embedded, g, caveat):
    make, query = CAVEATS[caveat]
    open_result(page, embedded, make(g), query)
    assert caveat in page.inner_text(".caveats")
    assert "before you ship it" in page.inner_text(".report h1")
    assert mood(page) == ("note" if query in ("shape=4x4", "io=narrow") else "warn")
    assert "+" not in tile(page, "Multiply-adds")


def test_a_gpu_result_that_is_whole_has_no_op_left_to_visit(home, gpu):
    choose(home, (ROOT / "examples" / "decoder.tflite").read_bytes())
    home.check("[name=target][value=gpu]")
    assert "The whole model runs on the GPU" in verdict_after_optimizing(home)
    assert "100%" in tile(home, "on the accelerator")
    home.wait_for_selector(".canvas .node")
    assert not home.get_by_text("Next refused op").count()
    home.select_option("[data-part=colour]", "device")
    assert "on gpu" in home.text_content(".canvas")


def test_an_op_at_fault_links_to_the_graph_and_its_advice_applies_by_a_click(page, embedded, gpu, g):
    open_result(page, embedded, with_int64_output(g), "target=gpu")
    page.wait_for_selector(".canvas .node")
    advice = page.locator(".advice li", has_text="io=narrow").first
    advice.get_by_text("Show in the graph").click()
    assert page.inner_text(".selected").startswith("CAST")
    assert is_inside(page.locator(".node.found").bounding_box(), {"x": 0, "y": 0} | page.viewport_size)
    for _ in range(2):
        page.get_by_text("Next refused op").click()
        assert (page.inner_text("[data-part=matches]"), page.inner_text(".selected b")) == ("1 of 1", "CAST")
    advice.get_by_text("Optimize again").click()
    page.locator(".report h1", has_text="The whole model runs on the GPU").wait_for()
    assert "io=narrow" in page.inner_text("#curl")


@pytest.mark.parametrize(
    ("make", "share", "colour"),
    [
        (faulty_in_the_middle, "Not usable", "bad"),
        (lambda g: g.file(g.transpose(g.input(5, 6), [-1, 0])), "None", "bad"),
        (lambda g: g.file(g.custom("Mystery", g.tanh(g.sin(g.input(1, 4))))), "Not run", "warn"),
    ],
    ids=["wrong", "fails", "unasked"],
)
def test_a_result_that_the_gpu_did_not_run_rightly_claims_no_share(page, embedded, gpu, g, make, share, colour):
    open_result(page, embedded, make(g), "target=gpu&passes=dead_code")
    assert (tile(page, "on the accelerator").splitlines()[1], mood(page)) == (share, colour)


def test_an_overflow_in_fp16_is_not_green_and_links_to_its_op(page, embedded, gpu, g):
    open_result(page, embedded, g.file(g.log(g.square(g.dense(g.mul(g.exp(g.input(2, 4)), 200.0), 4)))), "target=gpu")
    assert "overflow" in page.inner_text(".caveats")
    assert mood(page) == "warn"
    page.wait_for_selector(".canvas .node")
    page.get_by_text("Show in the graph").first.click()
    assert page.inner_text(".selected b") == "SQUARE"


def test_making_it_smaller_plots_each_model_and_each_can_be_downloaded(home, g):
    choose(home, models.perceptron(g))
    np.savez(samples := io.BytesIO(), x=models.normal(16, 8, 128))
    choose(home, samples.getvalue(), "real.npz", "#samples")
    assert not home.get_by_label("Largest error").is_visible()
    home.get_by_label("Make it smaller").select_option("auto")
    home.get_by_label("Largest error").fill("0.03")
    verdict_after_optimizing(home)
    rows = home.locator("[data-alternatives] tbody tr")
    assert home.locator(".plot .point").count() == rows.count() > 1
    home.reload()
    saved = download(home, rows.first.get_by_text("Download"))
    assert f"{saved.path().stat().st_size / 1000:.4g} kB" == rows.first.locator("td").first.inner_text()


def test_a_copied_link_opens_a_private_result_and_its_alternatives(page, tmp_path, g):
    np.savez(samples := io.BytesIO(), x=models.normal(16, 8, 128))
    with serving(tmp_path, 1, api_keys="owner") as client:
        files = {"model": models.perceptron(g), "samples": samples.getvalue()}
        answer = client.post(
            "/v1/optimize?quantize=auto&max_error=0.03", files=files, headers={"Authorization": "Bearer owner"}
        )
        page.goto(f"{client.base_url}/#result={result_url(answer)[-64:]}")
        give_key(page, "owner")
        page.click("[data-copy]")
        page.locator("[data-shared]").wait_for()
        link = page.input_value("[data-shared] input")
        page.evaluate("sessionStorage.clear()")
        page.goto("about:blank")
        page.goto(link)
        assert download(page, page.locator("[data-download]").first).path().read_bytes() == answer.content
        row = page.locator("[data-alternatives] tbody tr").first
        saved = download(page, row.get_by_text("Download"))
        assert f"{saved.path().stat().st_size / 1000:.4g} kB" == row.locator("td").first.inner_text()
        assert not page.locator("[data-online=owner]:visible").count()
        row.get_by_text("Its report").click()
        page.locator("[data-alternatives]").wait_for(state="detached")
        assert page.inner_text(".report h1")


def test_an_op_that_changed_layout_is_found_by_its_name_as_changed(page, embedded, g):
    x = g.transpose(g.input(1, 4, 5, 3), [0, 3, 1, 2])
    for index in range(3):
        x = models.named(g.logistic(x), f"gate{index}")
    open_result(page, embedded, g.file(g.fully_connected(g.transpose(x, [0, 2, 3, 1]), g.half_weights(2, 3), None)))
    assert find(page, "gate1").startswith("LOGISTIC changed")
    assert page.inner_text("[data-part=matches]") == "1 of 1"
    assert not page.locator(".canvas .node.removed", has_text="LOGISTIC").count()
    assert find(page, "dequantize").startswith("DEQUANTIZE")


def test_a_rewrite_s_picture_shows_an_output_that_another_of_its_ops_reads(page, embedded, g):
    first = g.logistic(g.transpose(g.input(1, 4, 5, 3), [0, 3, 1, 2]))
    back = models.named(g.transpose(first, [0, 2, 3, 1]), "early")
    open_result(page, embedded, g.file(back, models.named(g.transpose(g.tanh(first), [0, 2, 3, 1]), "late")))
    borders = page.locator("[data-rule=choose_layout] figure").last.locator(".node.border title")
    borders.first.wait_for(state="attached")
    assert {"early", "late"} <= set(borders.all_text_contents())


def test_fit_shows_the_whole_graph(page, embedded):
    open_result(page, embedded, (ROOT / "service/report/page/static/detector.tflite").read_bytes())
    page.wait_for_selector(".canvas .node")
    canvas, world = page.locator(".canvas"), page.locator(".canvas > g")
    assert not is_inside(world.bounding_box(), canvas.bounding_box())
    page.get_by_role("button", name="Fit").click()
    assert is_inside(world.bounding_box(), canvas.bounding_box())
    assert {"input", "output"} <= set(page.locator(".canvas .title").all_text_contents())


def test_the_tab_and_the_saved_report_carry_the_model_s_name(page, embedded, tmp_path):
    open_result(page, embedded, unique_model(51), name="pose <v2>.tflite")
    download(page, page.get_by_text("Save this report")).save_as(tmp_path / "saved.html")
    assert page.title() == "pose <v2>.tflite · graphopt"
    page.goto((tmp_path / "saved.html").as_uri())
    assert page.title() == "pose <v2>.tflite · graphopt"
    assert page.inner_text("[data-subject]") == "pose <v2>.tflite for cpu"
    assert not page.get_by_text("Download the model").is_visible()


def test_the_report_needs_no_other_file(page, saved, tmp_path):
    model, report = saved(hostile_model(), "<b>&.tflite"), tmp_path / "report.html"
    subprocess.run([*GRAPHOPT, "optimize", model, "-o", tmp_path / "out", "--report", report, "-q"], check=True)
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    page.goto(report.as_uri())
    assert "fuse_activation" in page.inner_text(".rule")
    assert "RELU" in page.locator(".canvas .node.removed", has_text="RELU").text_content()
    assert page.title().startswith("<b>&.tflite")
    assert not page.locator("img").count()
    assert asked == [report.as_uri()]


def test_a_long_graph_is_folded_and_drawn_only_where_it_is_seen(home, g):
    x = g.input(1, 4)
    for _ in range(300):
        x = g.sin(g.cos(x))
    choose(home, g.file(g.relu(g.dense(x, 4))))
    verdict_after_optimizing(home)
    assert "unchanged ops" in home.text_content(".canvas .folded")
    home.uncheck("[data-part=fold]")
    assert 10 < home.locator(".canvas .node").count() < 300


def test_two_models_are_compared(home, embedded, wasteful):
    home.get_by_role("link", name="Compare").click()
    choose(home, wasteful, field="#before")
    choose(home, embedded.post("/v1/optimize", content=wasteful).content, field="#after")
    home.get_by_role("button", name="Compare").click()
    assert home.inner_text(".report h1").startswith("Ops removed: 3. Added: 1.")
    home.wait_for_selector(".canvas .node")
    assert home.locator(".canvas .node.removed").count() == 3


@pytest.mark.parametrize(("edit", "said"), [(renamed_output, "-> (score)"), (other_weights, "only in their weights")])
def test_a_comparison_tells_names_and_weights_apart(home, edit, said):
    edit(model := tflite.read_bytes(unique_model(52)))
    home.get_by_role("link", name="Compare").click()
    choose(home, unique_model(52), field="#before")
    choose(home, tflite.write_bytes(model), field="#after")
    home.get_by_role("button", name="Compare").click()
    assert said in home.inner_text(".caveats")
    assert "graphs are the same" not in home.inner_text(".report h1")
