"""What a visitor does on the page."""

from urllib.parse import urlencode

from tests.calls import JSON
from tests.graphs import GraphMaker

HOSTILE = "</script><img src=x onerror=alert(1)>\"'&amp;{{7*7}}"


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


def mood(page):
    return page.get_attribute(".report .verdict", "class").removeprefix("verdict").strip()


def open_result(page, client, model, query="", name="model.tflite"):
    """Optimizes the model through the API, opens the result's page, and returns the result's key."""
    key = client.post(f"/v1/optimize?{query}", content=model, headers=JSON).raise_for_status().json()["key"]
    page.goto("about:blank")
    page.goto(f"{client.base_url}/#{urlencode({'result': key, 'name': name})}")
    return key


def give_key(page, key):
    page.fill("#key", key)
    page.keyboard.press("Enter")


def download(page, button):
    with page.expect_download() as found:
        button.click()
    return found.value
