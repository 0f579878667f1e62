import io
import itertools
import json
import math
import subprocess

import numpy as np
import pytest

from service.formats import tflite
from service.targets.cpu import CPU
from tests.calls import result_url, unique_model
from tests.conftest import ROOT, slow
from tests.page.steps import choose, download, give_key, hostile_model, mood, open_result, verdict_after_optimizing
from tests.quantization import models
from tests.servers import GRAPHOPT, serving
from tests.test_diffs import other_weights, renamed_output
from tests.test_gpu import faulty_in_the_middle, with_int64_output

pytestmark = slow

DECODER = (ROOT / "examples" / "decoder.tflite").read_bytes()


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
    choose(home, DECODER)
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
    advice = page.locator(".advice li", has_text="(narrow)").first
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
    assert home.locator(".plot .budget").count() == 1
    centres = [(box["x"], box["y"]) for each in home.locator(".point circle").all() if (box := each.bounding_box())]
    assert min(itertools.starmap(math.dist, itertools.combinations(centres, 2))) > 18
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
    open_result(page, embedded, DECODER)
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


def test_an_op_that_was_changed_and_then_removed_names_the_rule_that_removed_it(page, embedded, g):
    x = g.transpose(g.conv(g.input(1, 8, 8, 4), 4), [0, 3, 1, 2])
    padded = g.pad(g.logistic(x), [[0, 0], [0, 0], [1, 1], [1, 1]])
    padded.name = "Pad_3"
    open_result(page, embedded, g.file(g.conv(g.transpose(padded, [0, 2, 3, 1]), 4, padding=1)))
    page.select_option("[data-part=side]", "after")
    said = find(page, "Pad_3")
    assert "removed" in said
    assert "pad_into_same" in said


def test_a_rewrite_s_picture_is_readable_on_a_phone_and_zooms(page, embedded):
    page.set_viewport_size({"width": 360, "height": 700})
    open_result(page, embedded, DECODER)
    picture = page.locator(".sides svg").first
    width = picture.bounding_box()["width"]
    assert width >= 0.79 * float(picture.get_attribute("viewBox").split()[2])
    page.get_by_label("Enlarge").first.click()
    assert picture.bounding_box()["width"] > width
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_time_colours_the_graph_and_a_tensor_is_a_place_to_cut(page, embedded, g):
    features = g.logistic(g.conv(g.input(1, 32, 32, 16), 16))
    features.name = "features, named with a comma"
    open_result(page, embedded, g.file(g.relu(g.conv(features, 2))))
    page.get_by_label("Colour by").select_option("time")
    assert "% of the time" in page.locator(".canvas .heat4").first.text_content()
    find(page, "features")
    page.get_by_role("button", name="End the model here").press("Enter")
    page.wait_for_selector("#curl:has-text('outputs=')")
    made = tflite.read(download(page, page.get_by_text("Download the model")).path())
    assert [value.shape for value in made.graphs[0].outputs] == [features.shape]


def test_advice_streams_a_decoder_once_and_the_result_says_how_to_call_it(page, serve):
    with serve() as client:
        open_result(page, client, DECODER)
        page.locator("[data-apply^=stream]").dblclick()
        assert "step_1" in page.inner_text("[data-stream]")
        assert sum("stream" in job["options"] for job in client.get("/v1/jobs").json()["jobs"]) == 1


def test_a_tuned_recipe_is_saved_and_one_that_does_not_fit_leads_the_verdict(home, g):
    choose(home, model := g.file(g.conv(g.input(1, 6, 6, 3), 4)))
    home.get_by_label("Tune it").check()
    verdict_after_optimizing(home)
    assert "Tuning " in home.inner_text(".report .verdict")
    recipe = json.loads(download(home, home.get_by_text("Save the recipe")).path().read_bytes())
    rule = CPU.alternatives[0]
    recipe["choices"] = [{"rule": rule.name, "setting": next(iter(rule.settings)), "form": "another"}]
    home.get_by_role("link", name="Optimize").click()
    choose(home, model)
    choose(home, json.dumps(recipe).encode(), "recipe.json", "#recipe")
    home.click("#start")
    home.wait_for_selector("#curl:has-text('recipe=')")
    assert home.inner_text(".report h1").startswith("The recipe does not fit")
