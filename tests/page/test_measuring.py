"""Measuring a result in Chromium, with software WebGPU."""

import pytest

from service.settings import Settings
from tests.calls import unique_model
from tests.conftest import need, slow
from tests.graphs import BOOL, FLOAT, int8, typed
from tests.page.conftest import PLAIN_HOST
from tests.page.steps import HOSTILE, download, give_key, mood, open_result, words
from tests.servers import serving, wait_until
from tests.test_devices import measurement
from tests.test_gpu import faulty_in_the_middle

pytestmark = slow


@pytest.fixture(autouse=True)
def litertjs():
    need(Settings.model_fields["litertjs_dir"].default.is_dir(), "LiteRT.js, from `make litertjs`")


def link_on(page):
    return page.locator("[data-part=link][href]").get_attribute("href")


def measured(page, client, key, link):
    """The trials that the page at `link` reports, by model and processor."""
    page.goto(link)
    page.locator("#stage:has-text('Done'), #error:not(:empty)").first.wait_for(timeout=120_000)
    assert not page.inner_text("#error")
    found = client.get(f"/v1/results/{key}/measurements").json()[0]
    return found, {(trial["model"], trial["processor"]): trial for trial in found["trials"]}


def test_a_phone_without_a_key_measures_by_the_link_and_the_result_s_page_lists_it(page, browser, serve, wasteful):
    with serve(api_keys="sesame") as client, browser.new_context() as phone:
        client.headers["Authorization"] = "Bearer sesame"
        key = open_result(page, client, wasteful, "shape=2x6x6x3")
        give_key(page, "sesame")
        assert "sesame" not in link_on(page)
        assert page.eval_on_selector("img.qr", "picture => picture.decode().then(() => picture.width)") > 100
        found, trials = measured(phone.new_page(), client, key, link_on(page))
        assert (found["kind"], "swiftshader" in found["adapter"], len(trials)) == ("browser", True, 4)
        for (_, processor), trial in trials.items():
            assert trial["load_ms"] > trial["latency_ms"] > 0
            assert trial["error"] < 1e-5
            assert trial["fully_accelerated"] == {"cpu": None, "gpu": True}[processor]
        listed = page.locator("[data-measurements] summary").inner_text()
        assert "(browser times)" in listed
        assert "software GPU" in listed


def quantized(g):
    x = g.int8_conv(g.input(1, 8, 8, 4, like=int8(0.05, 3)), 4, int8(0.2, -5))
    return g.file(g.relu(x))


def of_many_types(g):
    ids, mask = g.input(None, 3, like=typed("int64")), g.input(None, 3, 4, like=BOOL)
    x = g.mul(g.gather(g.weights(9, 4), ids), g.cast(mask, like=FLOAT))
    return g.file(g.relu(g.dense(x, 5, keep_num_dims=True)), g.greater(x, 0.0))


@pytest.mark.parametrize(("make", "note"), [(quantized, "no int8 inputs"), (of_many_types, "no bool or int64")])
def test_a_model_that_a_browser_cannot_call_is_adapted(page, embedded, g, make, note):
    key = open_result(page, embedded, make(g))
    found, trials = measured(page, embedded, key, link_on(page))
    assert note in " ".join(found["notes"])
    assert [trials[model, "cpu"]["error"] < 0.02 for model in ("original", "result")] == [True, True]


def test_wrong_numbers_on_the_device_s_gpu_show(page, embedded, gpu, g):
    key = open_result(page, embedded, faulty_in_the_middle(g), "target=gpu")
    _, trials = measured(page, embedded, key, link_on(page))
    assert trials["original", "gpu"]["error"] > 0.01
    assert trials["result", "gpu"]["error"] < 1e-4


def test_over_plain_http_only_the_cpu_is_measured_and_both_pages_say_why(page, tmp_path):
    with serving(tmp_path, 1, allowed_hosts=PLAIN_HOST) as client:
        key = open_result(page, client, unique_model(60))
        page.goto(page.url.replace("127.0.0.1", PLAIN_HOST))
        page.get_by_text("Only the CPU will be measured").wait_for()
        _, trials = measured(page, client, key, link_on(page))
    assert trials["result", "cpu"]["latency_ms"] > 0
    assert "only over HTTPS" in trials["result", "gpu"]["failure"]


def test_a_model_that_needs_a_custom_op_says_why_it_is_not_measured(page, embedded, g):
    open_result(page, embedded, g.file(g.custom("Mystery", g.relu(g.dense(g.input(1, 5), 4)))))
    page.goto(link_on(page))
    assert "Mystery" in words(page, "#error")


def test_a_device_s_text_stays_text_and_its_trouble_reaches_the_verdict(page, embedded, tmp_path):
    key = open_result(page, embedded, unique_model(61))
    page.wait_for_selector(".report")
    embedded.post(f"/v1/results/{key}/measurements", json=measurement(HOSTILE, after_ms=30)).raise_for_status()
    page.locator(".caveats", has_text="200% longer").wait_for()
    assert mood(page) == "warn"
    download(page, page.get_by_text("Save this report")).save_as(tmp_path / "saved.html")
    page.goto((tmp_path / "saved.html").as_uri())
    assert HOSTILE in page.inner_text("[data-measurements]")
    assert not page.locator("img").count()


def test_without_litertjs_both_pages_say_how_to_get_it(page, tmp_path):
    with serving(tmp_path, 1, litertjs_dir=tmp_path / "none") as client:
        open_result(page, client, unique_model(62))
        assert "make litertjs" in words(page, "[data-part=missing]")
        page.goto(f"{client.base_url}/measure")
        assert "make litertjs" in page.inner_text(".error")
        assert client.get("/litertjs/core/dist/index.js").status_code == 404


def test_identical_files_are_no_faster_and_the_page_names_the_model(page, embedded, g):
    key = open_result(page, embedded, g.file(g.logistic(g.input(1, 4099))), name="as it came.tflite")
    _, trials = measured(page, embedded, key, link_on(page))
    assert trials["original", "cpu"]["latency_ms"] == trials["result", "cpu"]["latency_ms"]
    assert "as it came.tflite" in page.inner_text("h1")


def test_a_link_is_replaced_before_it_expires(page, serve, wasteful):
    with serve(api_keys="sesame", link_seconds=4) as client:
        client.headers["Authorization"] = "Bearer sesame"
        open_result(page, client, wasteful)
        give_key(page, "sesame")
        first = link_on(page)
        assert page.inner_text("[data-part=command]").startswith("GRAPHOPT_API_KEY=")
        wait_until(lambda: link_on(page) != first)
