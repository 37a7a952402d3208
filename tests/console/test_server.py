import re
import socket
import time

import pytest
from starlette.testclient import TestClient

from tealtiger.console import app
from tealtiger.console.access import Secrets
from tealtiger.console.chart import HEIGHT, WIDTH, spend_chart
from tests.cli.support import HOSTILE, HOSTILE_AS_SHOWN, log_events, refer, tealtiger
from tests.support.core import guard_with, spend

SECRETS = Secrets()
ORIGIN = "http://127.0.0.1:8642"
FREEZE = {"agent": "clerk", "frozen": True}


@pytest.fixture
def stranger(local_guard):
    return TestClient(app.build_app(local_guard, "shop", SECRETS), ORIGIN, follow_redirects=False)


@pytest.fixture
def reviewer(stranger):
    stranger.get("/", params={"token": SECRETS.token})
    stranger.headers["x-csrf-token"] = SECRETS.csrf
    return stranger


def test_nothing_is_served_without_the_token(stranger, local_guard):
    referral = f"/referrals/{refer(local_guard, {})}"
    paths = ["/", "/agents", "/spending", "/chart", "/audit", "/referrals", referral, "/static/console.js"]
    for path in [*paths, "/?token=", "/?token=wrong", "/?token=é"]:
        assert stranger.get(path).status_code == 401
    assert stranger.post("/freeze", json=FREEZE, headers={"x-csrf-token": SECRETS.csrf}).status_code == 401
    assert not local_guard.is_frozen("clerk")


def test_the_token_is_traded_for_a_cookie(stranger):
    answer = stranger.get("/", params={"token": SECRETS.token})
    assert (answer.status_code, answer.headers["location"]) == (303, "/")
    assert "HttpOnly" in answer.headers["set-cookie"]
    assert "SameSite=strict" in answer.headers["set-cookie"]
    page = stranger.get("/")
    assert SECRETS.token not in page.text + answer.headers["set-cookie"]
    assert page.headers["content-security-policy"].startswith("default-src 'none'")
    assert "unsafe" not in page.headers["content-security-policy"]
    assets = re.findall(r'(?:src|href)="(.*?)"', page.text)
    assert assets
    assert all(asset.startswith("/static/") and stranger.get(asset).is_success for asset in assets)


@pytest.mark.parametrize(
    ("header", "value", "status"),
    [
        ("host", "rebound.example:8642", 400),
        ("host", "127.0.0.1.example", 400),
        ("origin", "http://127.0.0.1:9999", 403),
        ("origin", "null", 403),
        ("x-csrf-token", "", 403),
        ("x-csrf-token", "wrong", 403),
        ("origin", ORIGIN, 200),
    ],
    ids=str,
)
def test_only_the_consoles_own_page_can_act(reviewer, local_guard, header, value, status):
    assert reviewer.post("/freeze", json=FREEZE, headers={header: value}).status_code == status
    assert local_guard.is_frozen("clerk") == (status == 200)


@pytest.mark.parametrize(
    ("body", "status"),
    [
        ("{", 400),
        ('{"resolution": "MAYBE", "approver": "me"}', 400),
        ('{"resolution": "ALLOW", "approver": ""}', 400),
        ('{"resolution": "ALLOW", "approver": "me", "arguments": ""}', 400),
        ('{"resolution": "ALLOW", "approver": "me", "argumnets": "{}"}', 400),
        (" " * (app.MAX_REQUEST_BYTES + 1), 413),
    ],
    ids=lambda value: str(value)[-20:],
)
def test_a_bad_answer_resolves_nothing(reviewer, local_guard, body, status):
    assert reviewer.post(f"/referrals/{refer(local_guard, {})}", content=body).status_code == status
    assert len(local_guard.pending_referrals()) == 1


def test_the_second_answer_is_told_of_the_first(reviewer, local_guard):
    path = f"/referrals/{refer(local_guard, {})}"
    assert reviewer.post(path, json={"resolution": "DENY", "approver": "first"}).is_success
    late = reviewer.post(path, json={"resolution": "ALLOW", "approver": "second"})
    assert late.status_code == 409
    assert "rejected by 'first'" in late.text


def test_unfreezing_one_agent_warns_while_all_are_frozen(reviewer, local_guard):
    refer(local_guard, {})
    reviewer.post("/freeze", json={"agent": "*", "frozen": True})
    assert "still frozen" in reviewer.post("/freeze", json=FREEZE | {"frozen": False}).json()["warnings"][0]


def test_a_long_search_goes_on_in_steps(reviewer, local_guard, entries_read, monkeypatch):
    monkeypatch.setattr(app, "AUDIT_REACH", 1500)
    local_guard.check_tool("rare", "needle")
    log_events(local_guard, 2000)
    first = reviewer.get("/audit", params={"agent": "rare"}).text
    assert len(entries_read) == 1500
    assert "No match" in first
    assert "Entries 502 to 2,001." in first
    [before] = re.findall(r'data-before="(\d+)"', first)
    second = reviewer.get("/audit", params={"agent": "rare", "before": before}).text
    assert "needle" in second
    assert "Search older" not in second


def heights(line):
    return [float(point.split(",")[1]) for point in line.points.split()]


def test_the_chart_follows_spend_against_the_budget(reviewer, local_guard):
    assert "Nothing has been spent" in reviewer.get("/chart").text
    local_guard.set_budget(HOSTILE, 9)
    spend(local_guard, 5, HOSTILE)
    time.sleep(0.01)
    local_guard.freeze(HOSTILE)
    time.sleep(0.01)  # so that the freeze has a column of the chart to itself
    chart = spend_chart(local_guard)
    [line] = chart.lines
    assert (chart.top, line.budget_y) == (10, HEIGHT / 10)
    assert line.points.endswith(f"{WIDTH},{HEIGHT / 2}")
    assert heights(line) == sorted(heights(line), reverse=True), "a freeze is no fall in spend"
    assert HOSTILE_AS_SHOWN.replace("<", "&lt;").replace(">", "&gt;") in reviewer.get("/chart").text


def test_the_chart_samples_a_long_trail(local_guard, entries_read):
    for _ in range(2):
        spend(local_guard, 1)
        log_events(local_guard, 5000)
    spend(local_guard, 1)
    [line] = spend_chart(local_guard).lines
    assert len(entries_read) == 3000
    assert heights(line)[0] > heights(line)[-1]


def test_a_port_in_use_is_a_clear_error(local_guard):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        ran = tealtiger("console", "--port", taken.getsockname()[1])
    assert (ran.code, ran.out) == (2, "")
    assert "choose another" in ran.err


def test_spend_is_shown_against_the_cost_limits_of_the_guards(reviewer):
    with guard_with({"type": "cost_limit", "max_per_session": 5}) as guard, guard.scope(session=HOSTILE):
        spend(guard, 4)
    panel = reviewer.get("/spending").text
    assert 'value="0.8"' in panel and "of $5.00" in panel and "then deny" in panel
    assert "<img" not in panel and "\x1b" not in panel
