"""How soon a result's page can be used: `python -m benchmarks.page [MODELS OR FOLDERS]`. It needs Chromium."""

import shutil
import sys
import tempfile
from functools import partial

from playwright.sync_api import sync_playwright

from benchmarks.common import models_in, seconds
from tests.graphs import GraphMaker
from tests.servers import serving

WATCH_TASKS = """window.longest = 0;
new PerformanceObserver((tasks) => tasks.getEntries().forEach((task) => (longest = Math.max(longest, task.duration))))
  .observe({ type: "longtask" });"""


def model_of_10_000_ops():
    g = GraphMaker()
    x = g.input(1, 8)
    for _ in range(2500):
        x = g.add(g.sin(x), g.relu(g.dense(x, 8)))
    return g.file(x)


def until_drawn(page, url, selector):
    page.goto(url)
    page.wait_for_selector(selector)


def main(places):
    models = {path.stem: path.read_bytes() for path in models_in(places)} | {"10,000 ops": model_of_10_000_ops()}
    with tempfile.TemporaryDirectory() as folder, serving(folder, 1) as client, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for name, model in models.items():
            answer = client.post("/v1/optimize?verify=false", content=model).raise_for_status()
            key = answer.links["describedby"]["url"].rpartition("/")[2]
            empty = seconds(until_drawn, browser.new_page(), str(client.base_url), "#targets input")
            page = browser.new_page()
            page.add_init_script(WATCH_TASKS)
            usable = seconds(until_drawn, page, f"{client.base_url}/#result={key}", ".canvas .node")
            unfold = partial(page.uncheck, "[data-part=fold]")
            for action in (
                unfold,
                *(partial(page.click, part) for part in [".overview", *["[data-part=zoom-out]"] * 9]),
            ):
                action()
            print(
                f"{name}: drawn after {usable:.2f} s, {usable / empty:.1f}x the empty page; "
                f"longest pause {page.evaluate('longest') / 1000:.2f} s"
            )


if __name__ == "__main__":
    main(sys.argv[1:])
