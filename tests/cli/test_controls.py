import pytest

from tealtiger import Governor, TealEngine, TealState
from tests.cli.support import HOSTILE, refer, tealtiger
from tests.support.core import entries_with, guard_with, spend


def test_freeze_and_unfreeze_reach_a_running_guard(guard):
    assert guard.check_tool("coder", "read").allowed
    assert tealtiger("freeze", "coder", "--reason", "runaway loop") == (0, "Froze 'coder'.\n", "")
    assert guard.check_tool("coder", "read").reason_codes == ["AGENT_FROZEN"]
    assert tealtiger("unfreeze", "coder", "-r", "mended", "--json").json["frozen"] is False
    assert guard.check_tool("coder", "read").allowed
    assert [e.reason for e in guard.audit_trail if e.action_kind == "freeze"] == ["runaway loop", "mended"]


@pytest.mark.parametrize("command", ["freeze Codr", "unfreeze Codr", "budget set Codr 1"])
def test_a_name_that_was_never_seen_gets_a_warning_each_time(local_guard, command):
    local_guard.check_tool("coder", "read")
    for _ in range(2):
        ran = tealtiger(*command.split())
        assert (ran.code, ran.err) == (
            0,
            "Warning: No agent named 'Codr' has been seen. Did you mean 'coder'?\n",
        )


def test_a_freeze_holds_for_an_agent_that_has_yet_to_start(local_guard):
    assert "No agent has acted yet" in tealtiger("freeze", "late", "--json").json["warnings"][0]
    assert not local_guard.check_tool("late", "read").allowed


def test_unfreeze_says_what_stays_frozen(local_guard):
    local_guard.check_tool("coder", "read")
    local_guard.freeze("critic")
    tealtiger("freeze", "*")
    assert "All agents are frozen" in tealtiger("status").out
    assert "still frozen, because all agents are" in tealtiger("unfreeze", "coder").err
    assert tealtiger("unfreeze", "*").err == "Warning: Still frozen by name: 'critic'.\n"
    assert local_guard.check_tool("coder", "read").allowed


def test_status(guard):
    guard.set_budget("coder", 5)
    spend(guard, 1.25)
    guard.freeze("coder", "too eager")
    refer(guard, {})
    status = tealtiger("status", "--json").json
    assert (status["spend_today"], status["pending_referrals"], status["audit_entries"]) == (1.25, 1, 5)
    assert [(a["agent_id"], a["frozen"]) for a in status["agents"]] == [("clerk", False), ("coder", True)]
    assert tealtiger("status").out.splitlines()[-1].split(maxsplit=4) == [
        "coder",
        "frozen",
        "$1.25",
        "$5.00",
        "too eager",
    ]


def test_budgets_bind_a_running_guard(guard):
    spend(guard, 2)
    assert tealtiger("budget", "set", "coder", "2.5", "--json").json["remaining_budget"] == 0.5
    assert not spend(guard, 1).allowed
    assert tealtiger("budget", "show").out.split()[-5:] == ["coder", "$2.00", "$0.00", "$2.50", "$0.50"]
    assert tealtiger("budget", "reset", "coder", "--json").json["current_spend"] == 0
    assert spend(guard, 1).allowed
    tealtiger("budget", "set", "coder", "none")
    assert spend(guard, 9).allowed
    assert [budget["budget_limit"] for budget in tealtiger("budget", "show", "--json").json] == [None]


def test_the_spend_of_a_session(local_guard):
    with local_guard.scope(session="night"):
        spend(local_guard, 3)
    assert tealtiger("budget", "show", "--session", "night").out == "Session 'night' has spent $3.00.\n"
    assert "Is that its name?" in tealtiger("budget", "reset", "--session", "nihgt").err
    assert tealtiger("budget", "reset", "--session", "night", "--json").json["current_spend"] == 0
    assert entries_with(local_guard, "BUDGET_RESET")[-1].session == "night"


async def test_context_show(guard):
    assert tealtiger("context", "show").out == "There are no contexts.\n"
    state = TealState(size_governance={"max_tokens": 100})
    Governor(TealEngine(modules=[state]))
    entry = {"id": "page", "content": HOSTILE, "source": "scraper", "tool": "fetch", "tokens": 90}
    await state.evaluate_mutation({"type": "add", "entry": entry}, {"agent_id": "bot"})
    assert "90 of 100 tokens, nearly full" in tealtiger("context", "show").out
    row = tealtiger("context", "show", "bot").out.splitlines()[-1]
    assert row.split() == ["page", "scraper", "(fetch)", "untrusted", "medium", "90", "-"]
    assert tealtiger("context", "show", "bot", "--json").json["entries"][0]["content"] == HOSTILE


def test_an_act_or_a_question_that_meets_nothing_says_so(local_guard):
    local_guard.check_tool("coder", "read")
    assert tealtiger("unfreeze", "coder").err == "Warning: There was no freeze on 'coder'.\n"
    assert "not a glob" in tealtiger("freeze", "cod*").err
    assert "Is that its name?" in tealtiger("budget", "show", "--session", "nihgt").err
    assert "Did you mean 'coder'?" in tealtiger("audit", "tail", "--agent", "codr").err


def test_values_are_taken_as_they_are_shown_and_pasted(local_guard):
    assert tealtiger("budget", "set", "clerk", "$2.50", "--json").json["budget_limit"] == 2.5
    decision_id = refer(local_guard, {})
    assert decision_id in tealtiger("audit", "tail").out
    assert tealtiger("referrals", "deny", f" {decision_id.upper()}\r", "--by", "me").code == 0


def test_the_settings_file_may_be_named_from_the_home_folder(tmp_path, monkeypatch):
    (tmp_path / "home").mkdir()
    (tmp_path / "home/settings.toml").write_text('backend = "sqlite:///store.db"')
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("TEALTIGER_CONFIG", "~/settings.toml")

    with guard_with(backend=f"sqlite:///{tmp_path}/home/store.db") as guard:
        assert tealtiger("freeze", "*").code == 0
        assert guard.is_frozen("coder")


def test_an_empty_name_for_the_settings_file_is_refused(monkeypatch):
    monkeypatch.setenv("TEALTIGER_CONFIG", "")
    result = tealtiger("status")
    assert result.code == 2 and "TEALTIGER_CONFIG is empty" in result.err
