import shutil
import subprocess

import pytest

from api_schemas import Result
from tests.calls import JSON, endless_model, unique_model
from tests.conftest import ROOT, need
from tests.graphs import GraphMaker
from tests.servers import GRAPHOPT, serving

HOSTILE = "</script><img src=x onerror=alert(1)>\"'&amp;{{7*7}}"


@pytest.fixture(scope="module")
def browser():
    need(shutil.which("chromium"), "Chromium")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def page(browser):
    """Any script error, dialog or breach of the content security policy fails the test."""
    troubles = []
    with browser.new_context() as context:
        made = context.new_page()
        made.set_default_timeout(30_000)
        made.on("pageerror", lambda error: troubles.append(str(error)))
        made.on("dialog", lambda dialog: (troubles.append(dialog.message), dialog.dismiss()))
        made.on("console", lambda line: "Content Security Policy" in line.text and troubles.append(line.text))
        yield made
    assert not troubles


@pytest.fixture
def home(page, embedded):
    page.goto(str(embedded.base_url))
    return page


def choose(page, content, name="model.tflite", field="#model"):
    page.set_input_files(field, {"name": name, "mimeType": "application/octet-stream", "buffer": content})


def verdict_after_optimizing(page):
    page.click("#start")
    return page.inner_text(".report h1")


def words(page, selector):
    return page.locator(f"{selector}:not(:empty)").inner_text()


def hostile_model():
    g = GraphMaker()
    x = g.input(1, 4)
    y = g.relu(g.dense(x, 4))
    x.name, y.name = HOSTILE, HOSTILE + "!"
    return g.file(y, g.custom(HOSTILE, x))


def test_from_upload_to_download(home, embedded, wasteful, tmp_path):
    choose(home, wasteful, "my model's.tflite")
    home.get_by_label("image, dimension 0").fill("2")
    verdict = verdict_after_optimizing(home)
    assert "ms before and" in verdict
    assert "2 rewrites removed 2 of 3 ops." in home.inner_text(".report .verdict")
    assert "Every rewrite was checked" in home.inner_text(".report .verdict")
    assert "float32[2,6,6,4]" in home.locator(".rule[open] svg").first.text_content()
    with home.expect_download() as download:
        home.get_by_text("Download the model").click()
    expected = embedded.post("/v1/optimize?shape=image:2x6x6x3", content=wasteful).content
    assert download.value.path().read_bytes() == expected

    (tmp_path / "my model's.tflite").write_bytes(wasteful)
    subprocess.run(home.inner_text("#curl"), shell=True, cwd=tmp_path, check=True, capture_output=True)
    assert (tmp_path / "optimized.tflite").read_bytes() == expected

    shared = home.context.new_page()
    shared.goto(home.url)
    assert shared.inner_text(".report h1") == verdict


def test_the_example_by_keyboard_at_phone_width(home):
    home.set_viewport_size({"width": 360, "height": 700})
    home.wait_for_selector("#targets input")
    for button in ("example", "start"):
        for _ in range(40):
            if home.evaluate("document.activeElement.id") == button:
                break
            home.keyboard.press("Tab")
        home.keyboard.press("Enter")
        home.wait_for_selector("#inputs" if button == "example" else ".canvas .node")
    assert home.evaluate("document.documentElement.scrollWidth") <= 360
    world = home.locator(".canvas > g")
    before = world.get_attribute("transform")
    home.locator(".canvas").press("ArrowDown")
    assert world.get_attribute("transform") != before


def test_refused_ops_stand_out_with_their_reason(home, gpu):
    choose(home, (ROOT / "examples" / "decoder.tflite").read_bytes())
    home.check("[name=target][value=gpu]")
    assert "The whole model runs on the GPU" in verdict_after_optimizing(home)
    assert "100%" in home.locator(".tiles div", has_text="on the accelerator").inner_text()
    home.wait_for_selector(".canvas .node")
    home.get_by_text("Next refused op").click()
    assert "Refused: the accelerator" in home.inner_text(".selected")
    home.select_option("[data-part=colour]", "device")
    assert "on gpu" in home.text_content(".canvas")


def test_a_bad_file_and_a_bad_option_are_explained_where_they_happen(home, wasteful):
    choose(home, b"version https://git-lfs.github.com/spec/v1")
    assert "git lfs pull" in words(home, "#model-error")
    choose(home, wasteful)
    home.get_by_text("More options").click()
    home.fill("[name=disable]", "lay_out")
    home.click("#start")
    assert "Did you mean 'layout'" in words(home, "#job-error")
    assert not home.inner_text("#model-error")


def test_hostile_names_stay_text(home):
    choose(home, hostile_model(), "<img src=x onerror=alert(2)>.tflite")
    assert HOSTILE in words(home, "#input-rows")
    verdict_after_optimizing(home)
    home.wait_for_selector(".canvas .node")
    home.get_by_label("Search the graph").fill("onerror")
    home.keyboard.press("Enter")
    assert HOSTILE in home.inner_text(".selected")
    assert "<img src=x onerror=alert(2)>" in home.inner_text(".report .verdict")
    assert not home.locator("img").count()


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


def test_cancel(home):
    choose(home, endless_model(7))
    home.click("#start")
    home.get_by_text("checking on LiteRT").wait_for()
    home.click("#cancel")
    assert "Cancelled" in words(home, "#job-error")


def test_two_models_are_compared(home, embedded, wasteful):
    home.get_by_role("link", name="Compare").click()
    choose(home, wasteful, field="#before")
    choose(home, embedded.post("/v1/optimize", content=wasteful).content, field="#after")
    home.get_by_role("button", name="Compare").click()
    assert home.inner_text(".report h1").startswith("Ops removed: 3. Added: 1.")
    home.wait_for_selector(".canvas .node")
    assert home.locator(".canvas .node.removed").count() == 3


def test_rules_are_listed_from_the_code(home, embedded):
    home.get_by_role("link", name="Rules").click()
    assert words(home, "#rule-count") == f"{len(embedded.get('/v1/rules').json())} rules"
    home.fill("#rule-words", "pack_of_unpack")
    assert home.locator("#rule-list li").count() == 1


def test_it_asks_for_a_key(page, tmp_path):
    with serving(tmp_path, 1, api_keys="sesame") as client:
        page.goto(str(client.base_url))
        for key in ("wrong", "sesame"):
            page.fill("#key", key)
            page.keyboard.press("Enter")
            assert key == "sesame" or "not known" in words(page, "#key-error")
        page.wait_for_selector("#targets input")
        choose(page, unique_model(1))
        verdict_after_optimizing(page)
        assert "$GRAPHOPT_API_KEY" in page.inner_text("#curl")


def test_the_openapi_page_optimizes_a_model_as_it_opens(page, embedded, wasteful):
    page.goto(f"{embedded.base_url}/docs")
    page.locator(".opblock-summary", has_text="/v1/optimize").click()
    choose(page, wasteful, field="tr[data-property-name=model] input[type=file]")
    with page.expect_response("**/v1/optimize*") as answer:
        page.get_by_role("button", name="Execute").click()
    assert answer.value.status == 200, answer.value.url


def test_every_route_option_and_error_is_described_with_an_example(embedded):
    for path, methods in embedded.get("/openapi.json").json()["paths"].items():
        for route in methods.values():
            assert route["description"], path
            for option in route.get("parameters", []):
                assert option["description"], option
                assert option["schema"]["examples"], option
            for status, answer in route["responses"].items():
                if int(status) >= 400:
                    examples = answer["content"]["application/problem+json"]["examples"]
                    assert all(example["value"]["detail"] for example in examples.values()), (path, status)


def test_the_graphs_agree_with_the_changes(embedded):
    model = (ROOT / "examples" / "segmenter.tflite").read_bytes()
    diff = Result.model_validate_json(embedded.post("/v1/optimize", content=model, headers=JSON).content).diff
    alive = {node.id for node in diff.graph_before}
    for change in diff.changes:
        alive -= {f"op{op.id}" for op in change.removed + [pair.before for pair in change.changed]}
        alive |= {f"op{op.id}" for op in change.added + [pair.after for pair in change.changed]}
    assert alive == {node.id for node in diff.graph_after}
    assert all(source in alive for node in diff.graph_after for source in node.sources)
