import io
import os
import subprocess
import zipfile

import numpy as np

from api_schemas import OptimizeOptions
from api_schemas.options import FILES
from tests.calls import endless_model, unique_model
from tests.conftest import slow
from tests.page.steps import HOSTILE, choose, download, give_key, hostile_model, mood, verdict_after_optimizing, words
from tests.servers import serving, wait_until

pytestmark = slow

DROP = """([selector, ...names]) => {
  const dataTransfer = new DataTransfer();
  for (const name of names) dataTransfer.items.add(new File(["x"], name));
  document.querySelector(selector).dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
}"""


def in_view(page, selector):
    box, height = page.locator(selector).bounding_box(), page.viewport_size["height"]
    return box["y"] >= -1 and box["y"] + box["height"] <= height + 1


def job_row(page, name):
    return page.locator("#jobs li", has_text=name)


def npz(**arrays):
    np.savez(file := io.BytesIO(), **arrays)
    return file.getvalue()


def test_from_upload_to_download(home, embedded, wasteful, tmp_path):
    choose(home, wasteful, "my model's.tflite")
    home.get_by_label("image, dimension 0").fill("2")
    verdict = verdict_after_optimizing(home)
    assert "ms before and" in verdict
    assert "2 rewrites removed 2 of 3 ops." in home.inner_text(".report .verdict")
    assert "Every rewrite was checked" in home.inner_text(".report .verdict")
    assert "float32[2,6,6,4]" in home.locator(".rule[open] svg").first.text_content()
    expected = embedded.post("/v1/optimize?shape=image:2x6x6x3", content=wasteful).content
    assert download(home, home.get_by_text("Download the model")).path().read_bytes() == expected

    def curl():
        return subprocess.run(home.inner_text("#curl"), shell=True, cwd=tmp_path, capture_output=True).returncode

    (tmp_path / "my model's.tflite").write_bytes(wasteful)
    assert curl() == 0
    (tmp_path / "my model's.tflite").write_bytes(wasteful[:100])
    assert curl() != 0
    assert (tmp_path / "my model's.optimized.tflite").read_bytes() == expected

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


def test_every_option_has_a_field(home):
    names = home.eval_on_selector_all(
        "#job-form [name], #job-form [data-slot]", "all => all.map(e => e.name ?? e.dataset.slot)"
    )
    assert set(names) >= {*OptimizeOptions.model_fields, *FILES} - {"shape", "target"}


def test_errors_come_into_view_and_name_the_fields_of_the_page(home, wasteful):
    home.set_viewport_size({"width": 800, "height": 400})
    choose(home, b"version https://git-lfs.github.com/spec/v1")
    assert "git lfs pull" in words(home, "#model-error")
    choose(home, wasteful)
    home.get_by_text("More options").click()
    home.fill("[name=disable]", "lay_out")
    home.keyboard.press("Enter")
    assert "Did you mean 'layout'" in words(home, "#job-error")
    assert in_view(home, "#job-error")
    assert not home.inner_text("#model-error")
    home.fill("[name=disable]", "")
    home.check("[name=fp16_arithmetic]")
    home.click("#start")
    home.get_by_text("“Compute in fp16” is about quantizing. Add “Make it smaller” (Automatic").wait_for()


def test_a_file_that_was_repaired_on_disk_can_be_chosen_again(home, saved, wasteful):
    home.set_input_files("#model", path := saved(wasteful[:200]))
    assert words(home, "#model-error")
    assert home.eval_on_selector("#model", "input => input.files.length") == 0
    os.utime(saved(wasteful), (0, 1e9))
    home.click("#start")
    assert "has changed or moved since you chose it" in words(home, "#job-error")
    home.set_input_files("#model", path)
    assert "3 ops" in home.locator("#model-facts", has_text="bytes").inner_text()
    assert not home.inner_text("#model-error") + home.inner_text("#job-error")
    assert verdict_after_optimizing(home)


def test_samples_go_to_their_own_field_wherever_they_are_dropped(home, wasteful):
    choose(home, wasteful)
    for place, name in [("[data-slot=samples] b", "inputs.bin"), ("h1", "real.npz")]:
        home.evaluate(DROP, [place, name])
        assert home.inner_text("[data-slot=samples] [data-chosen]") == name
        assert home.inner_text("[data-slot=model] [data-chosen]") == "model.tflite"


def test_what_is_in_force_is_shown_can_be_removed_and_goes_with_its_model(home, wasteful):
    choose(home, wasteful)
    choose(home, npz(image=np.ones((1, 6, 6, 3), np.float32)), "real.npz", "#samples")
    home.get_by_label("Tune it").check()
    home.get_by_text("More options").click()
    home.fill("[name=runtime]", "2.14")
    home.get_by_text("More options").click()
    chips = home.locator("#in-force button")
    assert [text[:-2] for text in chips.all_inner_texts()] == [
        "Tune it for this CPU",
        "Oldest LiteRT: 2.14",
        "Real inputs: real.npz",
    ]
    chips.first.click()
    verdict_after_optimizing(home)
    assert "samples=@real.npz" in home.inner_text("#curl")
    assert "/v1/optimize?runtime=2.14'" in home.inner_text("#curl")
    home.get_by_role("link", name="Optimize").click()
    choose(home, unique_model(40), "other.tflite")
    assert not chips.count()
    home.click("#start")
    assert "/v1/optimize'" in home.locator("#curl", has_text="other.tflite").inner_text()
    assert "samples" not in home.inner_text("#curl")


def test_part_of_an_output_is_a_choice_and_the_verdict_says_that_the_app_must_follow(home, g):
    logits = g.dense(g.input(1, 6, 8), 32, keep_num_dims=True)
    logits.name = "logits"
    choose(home, g.file(logits))
    home.select_option("[name=output]", label="Only the last position")
    assert "before you ship it" in verdict_after_optimizing(home)
    assert mood(home) == "note"
    assert "float32[1,1,32]" in home.inner_text(".caveats")


def test_hostile_names_stay_text(home):
    choose(home, hostile_model(), "<img src=x onerror=alert(2)>.tflite")
    assert HOSTILE in words(home, "#input-rows")
    verdict_after_optimizing(home)
    home.wait_for_selector(".canvas .node")
    home.get_by_label("Search the graph").fill("onerror")
    home.keyboard.press("Enter")
    assert HOSTILE in home.inner_text(".selected")
    assert "<img src=x onerror=alert(2)>" in home.inner_text(".report .verdict")
    assert not home.locator("img:not(.qr)").count()


def test_jobs_outlast_a_reload_and_another_model_and_each_can_be_cancelled(page, serve):
    with serve(api_keys="sesame") as client:
        page.goto(str(client.base_url))
        give_key(page, "sesame")
        choose(page, endless_model(7), "first.tflite")
        page.click("#start")
        job_row(page, "first").get_by_text("checking on LiteRT").wait_for()
        page.reload()
        assert "#job=" in page.url
        job_row(page, "first").get_by_text("checking on LiteRT").wait_for()
        choose(page, endless_model(8), "second.tflite")
        page.click("#start")
        job_row(page, "second").get_by_text("in line").wait_for()
        page.get_by_label("Cancel first.tflite").click()
        job_row(page, "first").get_by_text("cancelled").wait_for()
        job_row(page, "second").get_by_text("checking on LiteRT").wait_for()
        page.get_by_label("Cancel second.tflite").click()
        assert "Cancelled" in words(page, "#job-error")


def test_it_reconnects_to_its_job_after_a_restart(page, serve):
    with serve() as client:
        blocker = client.post("/v1/jobs", content=endless_model(9)).headers["location"]
        page.goto(str(client.base_url))
        choose(page, unique_model(41))
        page.click("#start")
        job_row(page, "model.tflite").get_by_text("in line").wait_for()
        client.api.kill()
        job_row(page, "model.tflite").get_by_text("Reconnecting").wait_for()
        client.api.start()
        client.delete(blocker).raise_for_status()
        assert "ms before" in page.inner_text(".report h1")


def test_a_slow_earlier_result_does_not_replace_the_one_in_the_address(home, embedded):
    slow, quick = (
        embedded.post("/v1/optimize", content=unique_model(seed)).links["describedby"]["url"][-64:] for seed in (42, 43)
    )
    held = []
    home.route(f"**/{slow}/diff*", lambda route: held.append(route))
    home.evaluate(f"location.hash = 'result={slow}&name=slow.tflite'")
    wait_until(lambda: home.wait_for_timeout(10) or held)
    home.evaluate(f"location.hash = 'result={quick}&name=quick.tflite'")
    home.wait_for_selector(".report")
    held[0].continue_()
    home.wait_for_timeout(500)
    assert home.inner_text("[data-subject]") == "quick.tflite for cpu"
    assert not home.inner_text("#view-error")


def test_rules_are_found_by_plain_words_and_tables_keep_words_whole(home, embedded):
    home.set_viewport_size({"width": 360, "height": 700})
    home.get_by_role("link", name="Rules").click()
    assert words(home, "#rule-count") == f"{len(embedded.get('/v1/rules').json())} rules"
    for asked, rule in {
        "pack_of_unpack": "pack_of_unpack",
        "dead code": "dead_code",
        "Fully connected": "FULLY_CONNECTED",
    }.items():
        home.fill("#rule-words", asked)
        assert rule in home.inner_text("#rule-list")
    assert (
        home.eval_on_selector_all("#target-rows code", "all => all.map(each => each.getClientRects().length)")[:3]
        == [1] * 3
    )
    assert home.evaluate("document.documentElement.scrollWidth") <= 360


def test_it_asks_for_a_key(page, tmp_path):
    with serving(tmp_path, 1, api_keys="sesame") as client:
        page.goto(str(client.base_url))
        for key in ("wrong", "sesame"):
            give_key(page, key)
            assert key == "sesame" or "not known" in words(page, "#key-error")
        page.wait_for_selector("#targets input")
        choose(page, unique_model(1))
        verdict_after_optimizing(page)
        assert "$GRAPHOPT_API_KEY" in page.inner_text("#curl")


def test_a_model_of_the_same_name_does_not_inherit_samples_or_options(home, wasteful):
    choose(home, wasteful)
    choose(home, b"x", "real.npz", "#samples")
    home.get_by_label("Tune it").check()
    choose(home, unique_model(41))
    assert not home.locator("#in-force button").count()


def test_files_that_are_dropped_together_each_find_their_place(home):
    home.evaluate(DROP, ["h1", "real.npz", "a.tflite", "b.tflite", "more.npz"])
    assert home.inner_text("[data-slot=model] [data-chosen]") == "a.tflite"
    assert home.locator("#in-force button").all_inner_texts() == [
        "Real inputs: real.npz \N{MULTIPLICATION SIGN}",
        "Also optimize b.tflite \N{MULTIPLICATION SIGN}",
    ]
    assert "left out: more.npz" in words(home, "#view-error")
    home.click("#start")
    for name in ("a.tflite", "b.tflite"):
        job_row(home, name).get_by_text("Why").wait_for()


def test_a_bundle_shows_no_error(home, wasteful):
    with zipfile.ZipFile(bundle := io.BytesIO(), "w") as archive:
        archive.writestr("model.tflite", wasteful)
    choose(home, bundle.getvalue(), "both.task")
    home.get_by_text("A bundle. Each of its models").wait_for()
    assert not home.inner_text("#model-error")


def test_a_double_click_starts_one_job_which_shows_its_options_and_stays_in_view(page, serve):
    with serve() as client:
        page.set_viewport_size({"width": 360, "height": 600})
        page.goto(str(client.base_url))
        choose(page, endless_model(), "slow.tflite")
        page.get_by_label("Tune it").check()
        page.dblclick("#start")
        page.wait_for_url("**/#job=*")
        assert page.is_disabled("#start")
        assert len(client.get("/v1/jobs").json()["jobs"]) == 1
        page.reload()
        assert "Tune it for this CPU" in job_row(page, "slow.tflite").inner_text()
        wait_until(lambda: in_view(page, "#jobs li"))


def test_rules_are_found_by_words_in_any_order(home):
    home.get_by_role("link", name="Rules").click()
    home.wait_for_selector("#rule-list li")
    home.fill("#rule-words", "same pad")
    assert "pad_into_same" in home.inner_text("#rule-list")
