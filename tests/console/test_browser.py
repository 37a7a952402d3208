import asyncio
import json
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from playwright.sync_api import expect

from ag2_tealtiger.testing import Call
from tests.cli.support import HOSTILE, HOSTILE_AS_SHOWN, REFER_PAYMENTS, clerk, refer, start
from tests.support.core import entries_with, guard_with
from tests.support.redis_server import RedisServer, needs_real_redis

expect.set_options(timeout=30_000)


@contextmanager
def running_console():
    """The real command, which must also stop quietly. Gives the address that it printed."""
    with start("console", "--port", "0", "--json") as child:
        try:
            url = json.loads(child.stdout.readline())["url"]
            assert url.startswith("http://127.0.0.1:")
            yield url
        finally:
            child.send_signal(signal.SIGINT)
        assert (child.communicate(), child.returncode) == (("", ""), 130)


def refresh_until(page, locator, count=1):
    deadline = time.monotonic() + 30
    while locator.count() != count:
        assert time.monotonic() < deadline, f"{locator} never appeared {count} times"
        page.clock.run_for(5000)
        page.wait_for_timeout(50)


def card_of(page, referral):
    return page.locator(f'article[data-id="{referral}"]')


def test_a_running_agent_obeys_an_approval_and_a_freeze(page, local_guard):
    paid = []
    agent, model = clerk(local_guard, [Call("pay", {"amount": 500})], paid)
    # Playwright has an event loop of its own in this thread.
    with running_console() as url, ThreadPoolExecutor(1) as agent_thread:

        def turn(asked):
            return agent_thread.submit(asyncio.run, asked.ask("Go on.")).result()

        page.goto(url)
        expect(page.get_by_text("Nothing is waiting.")).to_be_visible()
        assert "token" not in page.url
        reply = turn(agent)
        refresh_until(page, page.locator("article", has_text='"amount": 500'))
        assert paid == []

        page.get_by_label("Your name").fill("on-call")
        page.get_by_text("Edit arguments").click()
        page.get_by_label("Edited arguments").fill('{"amount": 9007199254740993')
        page.get_by_label("Note").fill("Checked.")
        page.get_by_role("button", name="Approve edited").click()
        expect(page.locator("#notice")).to_contain_text("not valid JSON")
        page.get_by_label("Edited arguments").fill('{"amount": 9007199254740993}')
        page.get_by_role("button", name="Approve edited").click()
        expect(page.locator("output")).to_have_text("Approved")
        reply = turn(reply)
        assert paid == [9007199254740993]
        approval = entries_with(local_guard, "REFER_RESOLVED")[0]
        assert (approval.teec.approval_id, approval.reason) == ("on-call", "Checked.")

        row, requests = page.locator(".agent", has_text="clerk"), len(model.requests)
        refresh_until(page, row)
        page.get_by_label("Reason", exact=True).fill("Too generous.")
        row.get_by_role("button", name="Freeze").dblclick(delay=100)
        expect(row).to_contain_text("Too generous.")
        assert "AGENT_FROZEN" in turn(reply).body
        assert len(model.requests) == requests

        row.get_by_role("button", name="Unfreeze").click()
        expect(row).to_contain_text("active")
        assert turn(agent).body == "done"


def test_a_refresh_keeps_what_is_typed_and_moves_nothing(page, local_guard):
    first, second = refer(local_guard, {"n": 1}), refer(local_guard, {"n": 2})
    with running_console() as url:
        page.goto(url)
        note, row = card_of(page, second).get_by_label("Note"), page.locator(".agent", has_text="clerk")
        note.fill("Half a sen")
        places = note.bounding_box(), row.bounding_box()

        local_guard.resolve_refer(first, "DENY", "someone else")
        third = refer(local_guard, {"n": 3}, agent="aardvark")
        refresh_until(page, card_of(page, third))
        refresh_until(page, page.locator(".agent", has_text="aardvark"))

        expect(card_of(page, first).get_by_role("button", name="Approve")).to_be_disabled()
        assert (note.bounding_box(), row.bounding_box()) == places
        page.keyboard.type("tence.")
        card_of(page, second).get_by_role("button", name="Reject").click()
        expect(page.get_by_label("Your name")).to_be_focused()
        page.keyboard.type("on-call")
        card_of(page, second).get_by_role("button", name="Reject").click()
        expect(card_of(page, second).locator("output")).to_have_text("Rejected")
        assert entries_with(local_guard, "REFER_DENIED")[-1].reason == "Half a sentence."
        page.get_by_role("button", name="Clear finished").click()
        expect(page.locator("article")).to_have_count(1)

        page.get_by_label("Agent", exact=True).fill("aardvark")
        expect(page.locator("#audit tbody tr")).to_have_count(1)
        local_guard.check_tool("clerk", "read")
        local_guard.check_tool("aardvark", "read")
        refresh_until(page, page.locator("#audit tbody tr"), 2)


def test_agent_written_text_stays_text(page, local_guard):
    name, arguments = f"'\"\0{HOSTILE}", {"memo": "</textarea></pre>" + "long " * 2000 + HOSTILE}
    refer(local_guard, arguments, agent=name, tool="pay" + HOSTILE)
    with running_console() as url:
        page.goto(url)
        for panel in ("#queue", "#agents", "#audit"):
            expect(page.locator(panel)).to_contain_text(HOSTILE_AS_SHOWN)
        assert page.locator("main img").count() == 0
        shown = page.locator("pre")
        assert (
            json.loads(shown.inner_text()) == json.loads(page.locator("textarea").input_value()) == arguments
        )
        assert shown.evaluate("e => e.scrollHeight <= e.clientHeight && e.scrollWidth <= e.clientWidth")
        row = page.locator(".agent", has_text="FORGED")
        row.get_by_role("button").click()
        expect(row).to_contain_text("frozen")
        assert local_guard.is_frozen(name)


@needs_real_redis
def test_an_outage_shows_a_message_until_the_store_is_back(page, monkeypatch):
    with RedisServer(durable=True) as redis:
        monkeypatch.setenv("TEALTIGER_BACKEND", redis.url)
        refer(guard_with(REFER_PAYMENTS), {})
        with running_console() as url:
            page.goto(url)
            page.get_by_label("Note").fill("Still here.")
            redis.kill()
            message = page.get_by_role("alert").filter(has_text="The store is unavailable")
            refresh_until(page, message)
            redis.start()
            refresh_until(page, message, 0)
            expect(page.get_by_label("Note")).to_be_editable()
            expect(page.get_by_label("Note")).to_have_value("Still here.")
