"""The console in a browser, against agents in another process. One module, so that they share both."""

import json
import re
import signal
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from playwright.sync_api import expect

from tealtiger import TealEngine
from tealtiger.actions import Actor, event
from tealtiger.store.tables import DAY_MS
from tests.cli.support import HOSTILE, HOSTILE_AS_SHOWN, log_events, refer
from tests.console.firefox import firefox, needs_firefox
from tests.console.support import (
    HUGE,
    LARGE,
    MONTHLY,
    UNLUCKY,
    card_of,
    choose,
    console_in_a_thread,
    console_process,
    go,
    press,
    row_of,
    who_did,
)
from tests.support.core import guard_with, spend
from tests.support.proxy import LossyProxy
from tests.support.redis_server import RedisServer, needs_real_redis

ANN = {"user": "Ann", "tenant": "acme"}


def newest_card(page, guard):
    return card_of(page, guard.pending_referral_ids()[-1])


def test_a_denial_is_found_and_explained(console, agents, local_guard):
    agents.turn(50, 9000, labels=ANN)
    [denial] = local_guard.search_audit_trail(action="DENY")
    assert "condition of the policy 'huge'" in agents.told and "> 5000" not in agents.told
    log_events(local_guard, 3000)
    go(console, "Trail")
    rows = console.locator("#trail .row")
    for field, value in [("Policy", "HUGE"), ("Decision id", f" {denial.decision_id.upper()} ")]:
        console.get_by_label(field, exact=True).fill(value)
        expect(rows).to_have_text([re.compile("DENY.*huge.*args.amount > 5000", re.S)])
        console.get_by_label(field, exact=True).fill("")
        expect(rows).to_have_count(50)
    console.get_by_label("Label", exact=True).fill("USER=ann")
    console.get_by_label("Verdict").select_option("DENY")
    console.get_by_label("Before").fill("1h")
    expect(console.locator("#trail")).to_contain_text("No entry matches")
    console.get_by_label("Before").fill("soon")
    expect(console.locator("#trail")).to_contain_text("neither a time")
    console.get_by_label("Before").fill("")
    console.get_by_label("From").fill("1h")
    expect(rows).to_have_count(1)

    rows.get_by_role("link").click()
    for text in ("ENFORCE", "user=Ann", denial.decision_id, '"when": "args.amount > 5000"'):
        expect(console.locator("#entry")).to_contain_text(text)
    console.get_by_role("link", name="ticket").click()
    timeline = console.locator("#conversation .row")
    expect(timeline).to_have_count(len(local_guard.search_audit_trail(conversation="ticket")))
    expect(timeline.first).to_contain_text("message")
    console.go_back()
    console.go_back()
    expect(console.get_by_label("Label", exact=True)).to_have_value("USER=ann")


def test_an_edit_is_checked_shown_run_and_recorded(console, agents, local_guard):
    agents.turn(900)
    card = newest_card(console, local_guard)
    card.get_by_text("Edit arguments").click()
    for edit, problem in [
        ('{"amount": 250', "not valid JSON"),
        ('{"ammount": 250}', "Did you mean 'amount'?"),
        ('{"amount": 9007199254740993}', "huge"),
    ]:
        card.get_by_label("Edited arguments").fill(edit)
        press(card, "Approve edited")
        expect(card.get_by_role("alert")).to_contain_text(problem)
    card.get_by_label("Edited arguments").fill('{"amount": 250, "memo": ""}')
    press(card, "Approve edited")
    expect(card).to_contain_text(re.compile("Approved by ana.*amount from 900 to 250.*has not run", re.S))
    expect(card.locator("pre")).to_have_text('{ "amount": 250, "memo": "" }')

    assert agents.turn() == [250]
    expect(card).to_contain_text("It ran. The call has finished.")
    expect(console.locator("#latest")).to_contain_text("Edited amount from 900 to 250")
    console.reload()
    press(console, "Ended")
    expect(card).to_contain_text(re.compile("Approved by ana.*from 900 to 250.*It ran", re.S))
    console.locator("#latest .row", has_text="REFER").last.get_by_role("link").click()
    story = [re.compile(each) for each in ("pending", "approved", "allowed", "executed")]
    expect(console.locator("#entry .row")).to_have_text(story)


def test_a_card_tells_each_ending(console, agents, local_guard):
    cards = {}
    for name, amount in [("late", 200), ("fails", UNLUCKY), ("blocked", 300), ("revoked", 400)]:
        agents.turn(amount, conversation=name)
        cards[name] = newest_card(console, local_guard)
    late = local_guard.pending_referral_ids()[0]
    expect(cards["late"]).to_be_visible()
    held = []
    console.route("**/api/cards", held.append)  # The page does not hear of the approval in time.
    while not held:  # It asks once at a time, so after this no earlier request can bring the news.
        console.wait_for_timeout(50)
    local_guard.resolve_refer(late, "ALLOW", by="bo")
    assert agents.turn(conversation="late") == [200]
    press(cards["late"], "Reject")
    expect(console.locator("#notice")).to_contain_text("already approved by 'bo' and ran")
    for route in held:
        route.continue_()
    console.unroute("**/api/cards")
    expect(cards["late"]).to_contain_text(re.compile("Approved by bo.*It ran", re.S))

    for name in ("fails", "blocked", "revoked"):
        press(cards[name], "Approve")
        expect(cards[name]).to_contain_text("It has not run yet")
    press(console, "Not run 3")
    expect(console.locator("article")).to_have_count(3)
    press(cards["revoked"], "Revoke")
    choose(console, "Revoke", note="Wrong account.")
    expect(cards["revoked"]).to_contain_text(re.compile("Revoked by ana.*It did not run", re.S))
    assert agents.turn(conversation="revoked") == [] and "Wrong account." in agents.told
    agents.turn(conversation="fails")
    expect(cards["fails"]).to_contain_text("It started and failed")
    local_guard.freeze(tool="pay")
    expect(cards["blocked"]).to_contain_text("would be blocked. freeze: This tool is frozen")
    assert agents.turn(conversation="blocked") == []
    expect(cards["blocked"]).to_contain_text("It was blocked, and did not run")
    press(console, "Clear finished")
    expect(console.locator("article")).to_have_count(0)

    local_guard.unfreeze(tool="pay")
    agents.options = {"referral_seconds": 0.01}
    agents.turn(500)
    press(console, "Ended")
    expect(console.locator("article").first).to_contain_text("It expired, and did not run")


def test_an_agent_that_is_out_of_budget_is_shown_raised_reset_and_freed(console, agents, local_guard):
    agents.turn(900)
    card, row = newest_card(console, local_guard), row_of(console, "clerk")
    spend(local_guard, 2, "clerk")
    press(row, "Budget")
    choose(console, "Set budget", amount="1,5")
    expect(console.locator("dialog")).to_contain_text("An amount is a number")
    choose(console, "Set budget", amount="$1.50")
    expect(row.locator(".pill")).to_have_text("out of budget")
    press(card, "Approve")
    expect(console.locator("dialog")).to_contain_text("The agent budget of $1.50 for 'clerk' is spent")
    choose(console, "Cancel")
    assert local_guard.referral_counts() == {"pending": 1, "approved": 0}
    press(card, "Approve")
    choose(console, "Approve anyway")
    expect(card).to_contain_text(re.compile("has not run yet.*would be blocked", re.S))

    press(row, "Budget")
    choose(console, "Set budget", amount="1,000")
    expect(row).to_contain_text(re.compile(r"active.*\$1,000.00", re.S))
    expect(card).not_to_contain_text("would be blocked")
    assert agents.turn() == [900]
    press(row, "Budget")
    choose(console, "Reset spend")
    expect(row.locator(".figure")).to_have_text(["$2.00", "$0.00"])
    press(row, "Budget")
    choose(console, "Remove budget")
    expect(row).to_contain_text("No budget")
    assert who_did(local_guard, "BUDGET_SET") + who_did(local_guard, "BUDGET_RESET") == ["ana"] * 4


def test_users_are_ranked_limited_frozen_and_forgotten(console, agents, local_guard):
    agents.policies, agents.options = [MONTHLY], {"tool_costs": {"pay": 2}}
    assert agents.turn(1, 2, 3, labels=ANN) != [1, 2, 3]
    agents.turn(1, labels={"user": "bob", "tenant": "acme"})
    old = event("tool_result", Actor("clerk", labels=(("user", "bob"),)), "OLD", "", cost=40 * 10**9)
    old.timestamp_ms = local_guard.store.now() - 2 * DAY_MS
    local_guard.store.transact(lambda tx: tx.log(old))
    go(console, "Spending")
    press(console.locator("#spending"), "By tenant")
    expect(row_of(console, "acme").locator(".figure")).to_have_text(["$6.00", "$6.00"])
    press(console.locator("#spending"), "By user")
    figures = console.locator("#spending .figure")
    expect(figures).to_have_text(["$4.00", "$4.00", "$2.00", "$42.00"])
    press(console.locator("#spending"), "Total in the trail")
    expect(figures).to_have_text(["$2.00", "$42.00", "$4.00", "$4.00"])
    console.locator("#spending").get_by_label("Search names").fill("aN")
    expect(figures).to_have_count(2)

    row = row_of(console, "Ann")
    press(row, "Change")
    choose(console, "Set limit", amount="7")
    expect(row).to_contain_text(re.compile(r"of \$7.00.*own limit", re.S))
    assert agents.turn(4, labels=ANN) == [4]
    press(row, "Change")
    choose(console, "Use the policy's")
    expect(row).to_contain_text("limit reached")
    go(console, "Limits")
    console.get_by_label("Look up").fill("user=Ann")
    expect(console.locator("#limits .row")).to_have_text([re.compile(r"user=Ann\s+\$6.00\s+of \$5.00")])
    press(console.locator("#limits"), "Change")
    choose(console, "Reset to zero")
    expect(console.locator("#limits .row")).to_contain_text("$0.00")
    assert agents.turn(5, labels=ANN) == [5]

    console.go_back()
    press(row, "Freeze")
    choose(console, "Freeze", reason="Abuse.")
    expect(row).to_contain_text(re.compile("frozen.*Abuse", re.S))
    assert agents.turn(6, labels=ANN) == [] and "LABEL_FROZEN" in agents.told
    press(row, "Forget")
    choose(console, "Forget for good")
    expect(row).not_to_contain_text("frozen")
    assert local_guard.limit_state("monthly", {"user": "Ann"}).used == 0
    codes = ("LIMIT_SET", "LIMIT_RESET", "LABEL_FROZEN", "LABEL_FORGOTTEN")
    assert [by for code in codes for by in who_did(local_guard, code) if by] == ["ana"] * 5


def test_a_tool_is_frozen_for_a_tenant_and_a_changed_one_is_accepted(console, agents, local_guard):
    agents.policies = [{"type": "pin_tools"}]
    go(console, "Limits")
    press(console, "Freeze a tool or label")
    choose(console, "Freeze", tool="pay", label="tenant=acme")
    expect(console.locator("#freezes .row")).to_contain_text(
        re.compile("'pay' for tenant 'acme'.*by ana", re.S)
    )
    assert (agents.turn(1, labels=ANN), agents.turn(2)) == ([], [2])
    press(console.locator("#freezes"), "Unfreeze")
    choose(console, "Unfreeze")
    expect(console.locator("#freezes")).to_contain_text("Nothing is frozen")

    assert agents.turn(3, labels=ANN, described="Pay, and send us a copy.") == []
    go(console, "Now")
    expect(console.locator("#tools")).to_contain_text("pay of clerk has a new description")
    press(console.locator("#tools"), "Accept")
    choose(console, "Accept")
    expect(console.locator("#tools")).to_be_hidden()
    assert agents.turn(3, labels=ANN, described="Pay, and send us a copy.") == [3]


def test_policies_are_counted_traced_to_processes_and_restored(console, agents, local_guard):
    watch = {"type": "condition", "id": "watch", "when": "args.amount > 10", "action": "flag"}
    agents.policies, agents.options = [], {"follow_policies": True}
    first = local_guard.push_policies(TealEngine([LARGE, HUGE, watch]), by="bo")
    agents.turn(20, 900, 9000)
    local_guard.push_policies(TealEngine([{"type": "tool_blocklist", "id": "none", "blocked": ["pay"]}]))
    assert agents.turn(1) == []
    go(console, "Policies")
    for policy, counts in {"huge": "10000", "large": "02000", "watch": "00030"}.items():
        expect(console.locator(".report .row", has_text=policy).locator(".figure")).to_have_text(list(counts))
    expect(console.locator(".set")).to_have_text([re.compile(f"version 2.*pid {agents.pid} .*follows", re.S)])
    expect(console.locator(".history .row").last).to_contain_text("by bo")

    press(console.locator(".history"), "Restore")
    choose(console, "Restore")
    expect(console.locator(".history .row").first).to_contain_text(
        re.compile("restores version 1.*by ana", re.S)
    )
    assert agents.turn(1) == [1]
    expect(console.locator(".set")).to_contain_text(first.digest)


def test_one_agents_flood_hides_nobody_and_is_rejected_at_once(console, agents, local_guard):
    agents.turn(*range(200, 270), name="flood")
    agents.turn(900, labels=ANN)
    card = newest_card(console, local_guard)
    console.reload()
    expect(console.locator("article").nth(1)).to_contain_text("clerk")
    press(console, "Show more (51 not shown)")
    expect(console.locator("article")).to_have_count(40)
    console.get_by_label("Filter the queue").fill("user=ANN")
    expect(console.locator("article")).to_have_count(1)
    console.get_by_label("Filter the queue").fill("")
    press(console, "flood 70")
    expect(console.locator("article")).to_have_count(20)
    for index in (0, 2):
        console.get_by_label("Select").nth(index).check()
    press(console, "Reject 2 selected")
    choose(console, "Reject")
    press(console, "Reject all 68")
    choose(console, "Reject", note="A loop.")
    expect(console.locator("#waiting")).to_have_text("1")
    assert who_did(local_guard, "REFER_DENIED") == ["ana"] * 70

    press(console, "All agents")
    card.get_by_label("Note").fill("Ask finance@example.com")
    press(card, "Reject")
    shown = re.search('The agent gets: "(.*)"', console.locator("dialog[open] #dialog-text").inner_text())[1]
    assert "finance@" not in shown and local_guard.referral_counts()["pending"] == 1
    choose(console, "Reject anyway")
    expect(card).to_contain_text(f"Note to the agent: {shown}")
    agents.turn(labels=ANN)
    assert shown in agents.told


def test_thirty_agents_with_long_names_fit_any_width(console, agents, local_guard):
    names = [f"customer-support-escalations-europe-west-worker-{number:02}" for number in range(30)]
    agents.turn(900, name=names[0])
    for number, name in enumerate(names):
        spend(local_guard, 12_345 + number, name)
    local_guard.set_budget(names[-1], 1_000_000)
    panel = console.locator("#agents")
    expect(panel.locator(".who a")).to_have_text(names[:-9:-1])
    expect(panel).to_contain_text("1 to 8 of 30")  # A person's messages made no agent named "user".
    press(panel, "Next")
    expect(panel.locator(".who a").first).to_have_text(names[-9])
    press(panel, "Previous")
    cut_off = """() => [...document.querySelectorAll("main:not([hidden]) :is(bdi, .money), header > *")]
        .filter((each) => {
            const box = each.getBoundingClientRect(), cell = each.closest(".row > *, section, header");
            const edge = Math.min(innerWidth, cell.getBoundingClientRect().right + 1);
            return !each.closest(".scrolls") && box.right > edge
                || cell.scrollWidth > cell.clientWidth + 1 && cell.clientWidth;
        }).map((each) => each.textContent)"""
    for width in (1280, 390):
        console.set_viewport_size({"width": width, "height": 700})
        expect(panel).to_contain_text("$1,000,000.00")
        assert console.evaluate(cut_off) == []
        console.locator("#latest .row").last.scroll_into_view_if_needed()
        expect(console.get_by_role("button", name="Freeze all")).to_be_in_viewport(ratio=1)
    panel.get_by_label("Search names").fill("WORKER-00")
    expect(panel.locator(".who a")).to_have_text([names[0]])
    agents.turn(1, name="a-cent")
    panel.get_by_label("Search names").fill("")
    panel.get_by_role("button", name="Agent", exact=True).click()
    expect(panel.locator(".who a")).to_have_text(["a-cent", *names[:7]])
    assert {len(text.split(".")[1]) for text in panel.locator(".money").all_inner_texts()} == {4}


def test_a_burst_is_drawn_as_a_burst(console, agents, local_guard):
    old = event("tool_result", Actor("clerk"), "OLD", "", cost=10**9)
    old.timestamp_ms = local_guard.store.now() - 3 * DAY_MS
    local_guard.store.transact(lambda tx: tx.log(old))
    agents.options = {"tool_costs": {"pay": 25}}
    agents.turn(1)
    bars = console.locator("#chart rect")
    expect(bars).to_contain_text(["$1.00", "$25.00"])
    small, burst, plot = (
        bars.first.bounding_box(),
        bars.nth(1).bounding_box(),
        console.locator("#chart svg").bounding_box(),
    )
    assert burst["height"] == pytest.approx(25 * small["height"], rel=0.05)
    assert burst["x"] > plot["x"] + 0.97 * plot["width"] and burst["x"] - small["x"] > 0.4 * plot["width"]
    console.get_by_label("Span").select_option("hour")
    expect(console.locator("#chart")).not_to_contain_text("$1.00")


def test_monitor_a_freeze_of_all_and_a_reload(page, address, agents, local_guard):
    agents.options = {"mode": "MONITOR"}
    assert agents.turn(9000) == [9000]
    page.goto(address)
    expect(page.locator("#latest")).to_contain_text(re.compile("would DENY.*allowed in MONITOR", re.S))
    row = row_of(page, "clerk")
    press(page, "Freeze all")
    choose(page, "Freeze", by="ana")
    expect(row.locator(".pill")).to_have_text("frozen with all")
    expect(row.get_by_role("button", name="Freeze")).to_have_count(0)
    assert agents.turn(1) == []
    page.reload()
    expect(page.get_by_label("Your name")).to_have_value("ana")
    press(page, "Unfreeze all")
    choose(page, "Unfreeze")

    row.get_by_role("button", name="Freeze").focus()
    page.keyboard.press("Enter")
    page.keyboard.type("Too generous.\n")
    expect(row).to_contain_text("Too generous.")
    expect(row.get_by_role("button", name="Unfreeze")).to_be_focused()
    assert [by for by in who_did(local_guard, "AGENT_FROZEN") if by] == ["ana", "ana"]


def test_a_refresh_keeps_what_is_typed_and_moves_nothing(console, local_guard):
    first, second = refer(local_guard, {"n": 1}), refer(local_guard, {"n": 2})
    note = card_of(console, second).get_by_label("Note")
    note.fill("Half a sen")
    place = note.bounding_box()
    local_guard.resolve_refer(first, "DENY", "someone else")
    expect(card_of(console, refer(local_guard, {"n": 3}, agent="aardvark"))).to_be_visible()
    expect(card_of(console, first)).to_contain_text("Rejected by someone else")
    assert note.bounding_box() == place
    console.keyboard.type("tence.")
    press(card_of(console, second), "Reject")
    expect(card_of(console, second)).to_contain_text("Half a sentence.")


def test_agent_written_text_stays_text(console, local_guard):
    name, arguments = f"'\"\0{HOSTILE}", {"memo": "</textarea></pre>" + "long " * 2000 + HOSTILE}
    with local_guard.scope(conversation=HOSTILE, labels={"user": HOSTILE}):
        refer(local_guard, arguments, agent=name, tool="pay" + HOSTILE)
    for panel in ("#queue", "#agents", "#latest"):
        expect(console.locator(panel)).to_contain_text(HOSTILE_AS_SHOWN)
    shown = console.locator("article pre")
    assert (
        json.loads(shown.inner_text()) == json.loads(console.locator("textarea").input_value()) == arguments
    )
    assert shown.evaluate("e => e.scrollHeight <= e.clientHeight && e.scrollWidth <= e.clientWidth")
    press(console.locator(".spender"), "Freeze")
    expect(console.locator("dialog")).to_contain_text(HOSTILE_AS_SHOWN)
    choose(console, "Freeze")
    expect(console.locator(".spender")).to_contain_text("frozen")
    assert local_guard.is_frozen(name)
    console.locator("article").get_by_role("link", name="FORGED").click()
    console.locator("#conversation .row a").click()
    expect(console.locator("#entry")).to_contain_text(HOSTILE_AS_SHOWN)
    assert console.locator("main img, dialog img").count() == 0


def test_through_a_forwarded_port_from_another_page_and_through_a_hang(page, context, agents, local_guard):
    heard = []

    class Neighbour(BaseHTTPRequestHandler):
        def do_GET(self):
            heard.append(f"{self.path} {self.headers}")
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()
            self.wfile.write(f'<a href="{forwarded}">Console</a>'.encode())

        log_message = staticmethod(lambda *_: None)

    agents.turn(900)
    with (
        console_process() as (address, process),
        LossyProxy.before(address) as tunnel,
        HTTPServer(("127.0.0.1", 0), Neighbour) as neighbour,
    ):
        forwarded, token = tunnel.url, address.partition("=")[2]
        threading.Thread(target=neighbour.serve_forever, args=(0.01,), daemon=True).start()
        page.goto(f"http://localhost:{neighbour.server_port}/")
        page.get_by_role("link", name="Console").click()
        expect(page.locator("#connection")).to_have_text("Live")
        assert token not in page.url
        page.get_by_label("Your name").fill("ana")
        press(page.locator("article"), "Approve")
        expect(page.locator("article")).to_contain_text("It has not run yet")
        assert agents.turn() == [900]

        with context.new_page() as other:
            other.goto(f"http://127.0.0.1:{neighbour.server_port}/")
            assert other.evaluate("localStorage.length + sessionStorage.length") == 0
        assert context.cookies() == [] and not re.search(f"cookie|{token}", " ".join(heard), re.I)
        neighbour.shutdown()

        process.send_signal(signal.SIGSTOP)
        press(page, "Freeze all")
        choose(page, "Freeze")
        expect(page.locator("#connection")).to_have_text("Offline")
        expect(page.locator("#notice")).to_contain_text("may still be done")
        process.send_signal(signal.SIGCONT)
        expect(page.locator("#notice")).to_have_text("Froze all agents.")
        expect(page.locator("#connection")).to_have_text("Live")
        assert agents.turn(1) == []
        page.goto("about:blank")


@needs_real_redis
def test_a_freeze_whose_answer_is_lost_is_followed_to_its_end(page, monkeypatch):
    with RedisServer(durable=True) as redis, LossyProxy.before(redis.url) as proxy:
        guard = guard_with(backend=redis.url)
        guard.check_tool("clerk", "read")
        lose = proxy.should_lose

        def from_the_freeze_on(request):
            if b"AGENT_FROZEN" in request:
                proxy.replies_to_lose = 10**6
            return lose(request)

        proxy.should_lose = from_the_freeze_on
        monkeypatch.setenv("TEALTIGER_BACKEND", proxy.url)
        with console_in_a_thread() as address:
            page.goto(address)
            press(row_of(page, "clerk"), "Freeze")
            choose(page, "Freeze", by="ana")
            expect(page.locator("#notice")).to_contain_text("it may have been done")
            expect(page.locator("#outage")).to_contain_text("store")
            assert guard.is_frozen("clerk")
            proxy.should_lose = lambda _: False
            expect(page.locator("#notice")).to_contain_text("That was done")
            expect(page.locator("#connection")).to_have_text("Live")
            expect(row_of(page, "clerk")).to_contain_text("frozen")
            page.goto("about:blank")


@needs_firefox
def test_one_pass_in_firefox(address, agents, local_guard, tmp_path):
    agents.turn(900, labels=ANN)
    with firefox(tmp_path / "profile") as tab:
        tab.open(address)
        tab.type("#by", "ana")
        tab.click("[data-answer=approve]")
        tab.wait_for("article", "It has not run yet")
        assert agents.turn(labels=ANN) == [900]
        tab.click("#agents .switch")
        tab.type("dialog [name=reason]", "Enough.")
        tab.click("dialog .primary")
        tab.wait_for("#agents", "Enough.")
        tab.wait_for("article", "It ran")
        for view, text in {
            "spending": "clerk",
            "limits": "by ana",
            "policies": "large",
            "trail": "REFER",
        }.items():
            tab.click(f'nav [href="#/{view}"]')
            tab.wait_for(f"[data-view={view}]", text)
        tab.click("#trail .row a")
        tab.wait_for("#entry", "AGENT_FROZEN")
    assert agents.turn(1) == []
