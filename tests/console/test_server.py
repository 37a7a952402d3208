import mimetypes
import re
import socket

import pytest
from starlette.testclient import TestClient

from tealtiger.console import app
from tests.cli.support import HOSTILE, refer, tealtiger
from tests.support.core import guard_with, spend

TOKEN = "the-token"
FREEZE = {"act": "freeze", "agent": "clerk", "frozen": True, "by": "ana"}


@pytest.fixture
def stranger(local_guard):
    return TestClient(app.build_app(local_guard, "shop", TOKEN), "http://127.0.0.1:8642")


@pytest.fixture
def reviewer(stranger):
    stranger.headers["authorization"] = f"Bearer {TOKEN}"
    return stranger


@pytest.mark.parametrize(
    "headers",
    [{}, {"authorization": "Bearer "}, {"authorization": b"Bearer \xe9"}, {"cookie": f"token={TOKEN}"}],
    ids=str,
)
def test_nothing_of_the_store_is_served_without_the_token(stranger, local_guard, headers):
    routes = [route for route in stranger.app.routes if route.path.startswith("/api/")]
    assert len(routes) > 10
    for route in routes:
        method = "POST" if "POST" in route.methods else "GET"
        answer = stranger.request(method, route.path, params={"token": TOKEN}, json=FREEZE, headers=headers)
        assert answer.status_code == 401
    assert not local_guard.is_frozen("clerk")


def test_the_open_page_is_empty_and_loads_only_its_own_files(stranger):
    page = stranger.get("/")
    assert TOKEN not in page.text and "shop" not in page.text and "set-cookie" not in page.headers
    assert page.headers["content-security-policy"].startswith("default-src 'none'")
    assert "unsafe" not in page.headers["content-security-policy"]
    assets = re.findall(r'(?:src|href)="([^#].*?)"', page.text)
    assert assets
    assert all(asset.startswith("/static/") and stranger.get(asset).is_success for asset in assets)


def test_files_have_their_types_whatever_the_system_calls_them(local_guard):
    for suffix in (".js", ".css"):
        mimetypes.add_type("text/plain", suffix)
    client = TestClient(app.build_app(local_guard, "shop", TOKEN), "http://127.0.0.1")
    assets = re.findall(r'"(/static/.*?\.(?:js|css))"', client.get("/").text)
    types = {client.get(asset).headers["content-type"].partition(";")[0] for asset in assets}
    assert types == {"text/javascript", "text/css"}


@pytest.mark.parametrize(
    ("host", "status"), [("rebound.example:8642", 400), ("127.0.0.1.example", 400), ("localhost:9000", 200)]
)
def test_only_a_loopback_name_is_answered(reviewer, local_guard, host, status):
    assert reviewer.post("/api/act", json=FREEZE, headers={"host": host}).status_code == status
    assert local_guard.is_frozen("clerk") == (status == 200)


@pytest.mark.parametrize(
    ("fields", "status"),
    [
        ({"act": "maybe"}, 400),
        ({"by": " "}, 400),
        ({"arguments": ""}, 400),
        ({"argumnets": "{}"}, 400),
        ({"note": "x" * 2001}, 400),
        ({"id": "unknown"}, 409),
        ({"note": " " * app.MAX_REQUEST_BYTES}, 413),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_answer_resolves_nothing(reviewer, local_guard, fields, status):
    answer = {"act": "approve", "id": refer(local_guard, {}), "by": "ana"} | fields
    assert reviewer.post("/api/act", json=answer).status_code == status
    assert len(local_guard.pending_referrals()) == 1


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("entry?position=99", "no entry 99"),
        ("entry?position=-1", "whole number"),
        ("spenders?sort=luck", "today, total, name"),
        ("trail?label=user", "NAME=VALUE"),
        ("chart?span=year", "hour, day"),
    ],
)
def test_a_bad_question_names_its_cause(reviewer, path, cause):
    answer = reviewer.get(f"/api/{path}")
    assert answer.status_code == 400 and cause in answer.text


def test_a_port_in_use_is_a_clear_error(local_guard):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        ran = tealtiger("console", "--port", taken.getsockname()[1])
    assert (ran.code, ran.out) == (2, "")
    assert "choose another" in ran.err


def test_every_panel_keeps_text_as_text(reviewer):
    limits = [{"type": "cost_limit", "max_per_session": 5}, {"type": "cost_limit", "max": 8, "per": "user"}]
    with guard_with(*limits) as guard, guard.scope(session=HOSTILE, labels={"user": HOSTILE}):
        spend(guard, 4, HOSTILE)
        guard.freeze(tool=HOSTILE, reason=HOSTILE, by=HOSTILE)
    for path in (
        "spenders",
        "spenders?per=user",
        "spenders?per=session",
        "chart",
        "limits",
        "freezes",
        "trail",
    ):
        panel = reviewer.get(f"/api/{path}").text
        assert "&lt;img" in panel and "<img" not in panel and "\x1b" not in panel
    assert 'value="0.8"' in reviewer.get("/api/limits").text
