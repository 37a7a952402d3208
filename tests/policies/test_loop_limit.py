import pytest
from msgspec.structs import replace

from tealtiger.actions import Action
from tests.faults.support import Clock, let_pass
from tests.support.core import guard_with, model_call, stored_bytes

BLOCK_SHELL = {"type": "tool_blocklist", "blocked": ["shell"]}


def limited(*others, backend="memory://", **fields):
    policy = {"type": "loop_limit", "max_repeats": 2, "max_denials": 3, **fields}
    return guard_with(policy, *others, backend=backend)


def run(guard, calls, agent="coder"):
    """Each letter is a call with its own arguments. Those that are denied come back as dashes."""
    return "".join(name if guard.check_tool(agent, "search", {"q": name}).allowed else "-" for name in calls)


def may_think(guard, resumable=True):
    return guard.decide(replace(model_call(guard), resumable=resumable)).allowed


@pytest.mark.parametrize(
    ("calls", "allowed"),
    [("aaaab", "aa--b"), ("abababab", "ababa---"), ("atbtctdt", "atbtctdt"), ("aaabaa", "aa-baa")],
)
def test_repeats_are_denied_unless_something_new_comes_between(calls, allowed):
    assert run(limited(), calls) == allowed


def test_a_loop_ends_the_turn_once(store_url):
    guard = limited(backend=store_url)
    assert run(guard, "aa") == "aa"
    assert may_think(guard)
    assert guard.check_tool("coder", "search", {"q": "a"}).reason_codes == ["LOOP_LIMIT_EXCEEDED"]
    assert may_think(guard, resumable=False)
    assert [may_think(guard), may_think(guard)] == [False, True]
    assert run(guard, "a") == "a"


def test_the_count_is_shared_through_the_store(shared_url):
    one, other = limited(backend=shared_url), limited(backend=shared_url)
    assert run(one, "a") + run(other, "a") + run(one, "a") == "aa-"
    assert not may_think(other)


@pytest.mark.parametrize(
    ("tools", "stopped"), [("shell shell shell", True), ("shell shell search shell", False)]
)
def test_a_run_of_denials_ends_the_turn(tools, stopped):
    guard = limited(BLOCK_SHELL)
    for number, tool in enumerate(tools.split()):
        guard.check_tool("coder", tool, {"try": number})
    assert may_think(guard) != stopped


def test_referrals_are_not_denials():
    guard = limited({**BLOCK_SHELL, "action": "refer"})
    assert {guard.check_tool("coder", "shell", {"try": number}).action for number in range(4)} == {"REFER"}
    assert may_think(guard)


def test_a_reviewer_can_let_a_referred_repeat_and_its_turn_go_on():
    guard = limited(action="refer")
    run(guard, "aa")
    referred = guard.check_tool("coder", "search", {"q": "a"})
    guard.resolve_refer(referred.decision_id, "ALLOW", "ticket-1")
    assert run(guard, "a") == "a"
    assert may_think(guard)


@pytest.mark.parametrize(("action", "verdict"), [("refer", "DENY"), ("flag", "ALLOW")])
def test_a_run_of_denials_is_never_referred(action, verdict):
    guard = limited(BLOCK_SHELL, action=action)
    for number in range(3):
        guard.check_tool("coder", "shell", {"try": number})
    decision = guard.decide(model_call(guard))
    assert (decision.action, decision.reason_codes) == (verdict, ["LOOP_LIMIT_EXCEEDED"])


def test_agents_sessions_conversations_and_tools_are_counted_apart():
    guard = limited()
    assert run(guard, "aa") + run(guard, "a", agent="clerk") == "aaa"
    for scope in ({"session": "other"}, {"conversation": "other"}):
        with guard.scope(**scope):
            assert run(guard, "a") == "a"
    assert guard.check_tool("coder", "fetch", {"q": "a"}).allowed


def test_tools_narrow_what_is_counted_but_the_turn_still_ends():
    assert run(limited(tools=["fetch"]), "aaa") == "aaa"
    guard = limited(tools=["search"])
    assert run(guard, "aaa") == "aa-"
    assert not may_think(guard)


def test_a_loop_that_goes_on_is_let_in_again_after_the_window():
    guard = limited(backend=Clock("memory://"), window_seconds=60)
    assert run(guard, "aaaaaa") == "aa----"
    for _ in range(20):
        let_pass(4, guard)
        if run(guard, "a") == "a":
            return
    pytest.fail("The call stayed locked out.")


def poll(guard, answer, outcome="executed"):
    call = guard.decide(Action("tool_call", guard.actor("coder"), "poll", {}))
    if call.allowed:
        guard.decide(replace(call.subject, kind="tool_result", payload=answer, call=call, outcome=outcome))
    return call.allowed


def test_errors_that_differ_are_no_progress():
    guard = limited()
    assert [poll(guard, f"request {n} failed", "failed") for n in range(3)] == [True, True, False]


def test_progress_is_shared_as_hashes(shared_url, tmp_path):
    guards = [limited(backend=shared_url), limited(backend=shared_url)]
    assert all(poll(guards[n % 2], f"private words {n}") for n in range(6))
    assert [poll(guard, "private words 5") for guard in guards] == [True, False]
    guards[0].decide(Action("message", guards[0].actor("user"), payload="private words", from_person=True))
    assert poll(guards[1], "private words 5")
    assert b"private words" not in stored_bytes(shared_url, tmp_path)
