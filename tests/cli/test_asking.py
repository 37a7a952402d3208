"""Commands that remove or reject many things at once go ahead only on a clear yes."""

import sys

import pytest

from tests.cli.support import on_terminal, refer, tealtiger

SWEEPING = [
    "audit prune --keep 0",
    "budget prune --before 2099-01-01 --limited",
    "forget --label user=ann",
    "referrals deny --all",
]
pytestmark = pytest.mark.parametrize("command", [each.split() for each in SWEEPING], ids=SWEEPING)


@pytest.fixture
def has_acted(local_guard):
    """Each of these commands has something to remove, and logs an entry when it does."""
    with local_guard.scope(labels={"user": "ann"}):
        refer(local_guard, {})
    local_guard.set_budget("clerk", 1)
    local_guard.reset_budget(session="old")
    last = local_guard.audit_trail[-1].decision_id
    return lambda: local_guard.audit_trail[-1].decision_id != last


@pytest.mark.parametrize("stdin_is_closed", [False, True])
def test_without_a_terminal_it_needs_yes(has_acted, command, stdin_is_closed, monkeypatch):
    if stdin_is_closed:
        monkeypatch.setattr(sys, "stdin", None)
    for options in ([], ["--json"]):
        refused = tealtiger(*command, *options)
        assert (refused.code, refused.out, has_acted()) == (2, "", False)
        assert "it needs --yes" in refused.err
    assert (tealtiger(*command, "--yes").code, has_acted()) == (0, True)


def test_on_a_terminal_it_asks_even_with_json(has_acted, command):
    assert (on_terminal(*command, "--json", typed="n\n").code, has_acted()) == (1, False)
    assert (on_terminal(*command, typed="y\n").code, has_acted()) == (0, True)
