import shutil

import pytest

from tests.conftest import need

SOFTWARE_WEBGPU = ["--enable-unsafe-webgpu", "--use-webgpu-adapter=swiftshader"]
# Unlike localhost, this name is no secure context.
PLAIN_HOST = "graphopt.test"


@pytest.fixture(scope="package")
def browser():
    need(shutil.which("chromium"), "Chromium")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=shutil.which("chromium"),
            args=[*SOFTWARE_WEBGPU, "--no-proxy-server", f"--host-resolver-rules=MAP {PLAIN_HOST} 127.0.0.1"],
        )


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
