import multiprocessing
import shutil
from concurrent.futures import ProcessPoolExecutor

import pytest

from tests.cli.conftest import entries_read, local_guard  # noqa: F401
from tests.console.support import Agents, console_in_a_thread

# The page refreshes when its window gets the focus, so no test need wait for a timer.
_HURRY = "setInterval(() => dispatchEvent(new Event('focus')), 300)"
_OFFLINE = ["--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost"]


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if chromium is None:
        pytest.skip("needs chromium on PATH")
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=30_000)
    with (
        sync_playwright() as tools,
        tools.chromium.launch(executable_path=chromium, args=_OFFLINE) as browser,
    ):
        yield browser


@pytest.fixture(scope="module")
def context(browser):
    with browser.new_context() as context:
        context.add_init_script(_HURRY)
        yield context


@pytest.fixture(scope="module")
def tab(context):
    """With the list of what has gone wrong in it."""
    page, problems = context.new_page(), []
    page.on("pageerror", problems.append)
    page.on("console", lambda line: "Content Security Policy" in line.text and problems.append(line.text))
    page.on("response", lambda answer: answer.status == 500 and problems.append(answer.url))
    return page, problems


@pytest.fixture
def page(tab):
    page, problems = tab
    problems.clear()
    page.set_viewport_size({"width": 1280, "height": 900})
    yield page
    page.unroute_all()  # The next test gets this page, even if this one failed half way.
    page.goto("about:blank")
    assert problems == []


@pytest.fixture(scope="module")
def worker():
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        yield pool


@pytest.fixture
def agents(worker, local_guard):  # noqa: F811
    return Agents(worker)


@pytest.fixture
def address(local_guard):  # noqa: F811
    with console_in_a_thread() as address:
        yield address


@pytest.fixture
def console(address, page):
    """The page, open, with the reviewer's name filled in."""
    page.goto(address)
    page.get_by_label("Your name").fill("ana")
    return page
