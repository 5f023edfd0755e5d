import shutil

import pytest

OFFLINE = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@pytest.fixture(scope="module")
def browser():
    api = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    with api.sync_playwright() as playwright:
        api.expect.set_options(timeout=40_000)
        browser = playwright.chromium.launch(executable_path=chromium, args=OFFLINE)
        yield browser
        browser.close()


@pytest.fixture
def page(browser):
    yield from watched(browser.new_context(viewport={"width": 1366, "height": 768}))


@pytest.fixture
def tablet(browser):
    yield from watched(
        browser.new_context(viewport={"width": 1180, "height": 820}, has_touch=True, is_mobile=True)
    )


def watched(context):
    """A script error or a breach of the content policy fails the test."""
    page = context.new_page()
    page.set_default_timeout(40_000)
    errors = []
    page.on("pageerror", lambda error: errors.append(str(error)))
    page.on("console", lambda line: "Content Security Policy" in line.text and errors.append(line.text))
    yield page
    context.close()
    assert errors == []
