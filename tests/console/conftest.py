import shutil

import pytest

from tests.cli.conftest import entries_read, local_guard  # noqa: F401


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if chromium is None:
        pytest.skip("needs chromium on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium) as browser:
        yield browser


@pytest.fixture
def page(browser):
    """Its clock is the test's, so `page.clock.run_for` brings the next refresh at once."""
    problems = []
    with browser.new_context(viewport={"width": 1280, "height": 900}) as context:
        page = context.new_page()
        page.clock.install()
        page.on("pageerror", problems.append)
        page.on("console", lambda line: "Content Security Policy" in line.text and problems.append(line.text))
        yield page
    assert problems == []
