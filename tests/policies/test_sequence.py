"""`sequence`, on every backend and through real agents."""

import asyncio

import pytest

from ag2_tealtiger.testing import Call, ScriptedModel
from tealtiger.checks import sequences
from tealtiger.policies import PolicyError
from tests.policies.conversation import Conversation, guard_for

TESTED = {"type": "sequence", "tool": "deploy", "requires": ["run_tests"], "since": ["write_*"]}
PRIVATE = {"type": "sequence", "tool": "post", "not_after": ["read_payroll"]}
NO_SSN = {"type": "pii_block", "categories": ["ssn"]}
SSN = "SSN 123-45-6789"


def after(chat, story):
    """In a story, `+tool` starts a call, `-tool` ends it, and `!tool` makes it fail."""
    running = {}
    for word in story.split():
        tool = {"test": "run_tests", "write": "write_file"}[word.lstrip("+-!")]
        if word[0] not in "-!":
            running[tool] = chat.call(tool)
        if word[0] != "+":
            chat.end(running[tool], outcome="failed" if word[0] == "!" else "executed")
    return chat.call("deploy").allowed


STORIES = {
    "": False,
    "test": True,
    "write test": True,
    "test write": False,
    "test write test": True,
    "+test": False,
    "+test !test": False,
    "test +write": False,
    "test +write !write": False,
    "+write test": False,
    "+write test -write": False,
    "+write +test -write -test": False,
    "+test write -test": False,
    "+write +test -write -test test": True,
}


def test_a_required_call_starts_and_finishes_after_the_last_change(store_url):
    guard = guard_for(TESTED, backend=store_url)
    assert {story: after(Conversation(guard, f"[{story}]"), story) for story in STORIES} == STORIES


def test_guards_agents_and_nested_chats_share_one_order(shared_url):
    one, two = (guard_for(TESTED, PRIVATE, backend=shared_url) for _ in range(2))
    chat, child = Conversation(one), Conversation(two, "child", "helper", parent_conversation="chat")
    grandchild = Conversation(one, "grandchild", "intern", parent_conversation="child")
    child.run("run_tests")
    assert chat.call("deploy").allowed and not Conversation(two, "other").call("deploy").allowed
    grandchild.run("write_file")
    grandchild.run("read_payroll")
    assert child.call("deploy").reason_codes == ["SEQUENCE_REQUIRED"]
    assert chat.call("post").reason_codes == ["SEQUENCE_FORBIDDEN"]


@pytest.mark.parametrize(
    ("happens", "may_post"),
    [
        (lambda chat: chat.call("read_payroll"), False),
        (lambda chat: chat.run("READ_PAYROLL", outcome="failed"), False),
        (lambda chat: chat.run("read_payroll", SSN), False),
        (lambda chat: chat.recall("read_payroll"), False),
        (lambda chat: chat.recall("read_payroll", chat.call("read_payroll", who=SSN).denial), True),
        (lambda chat: chat.call("read_payroll", who=SSN), True),
        (lambda chat: chat.run("read_news"), True),
    ],
    ids=["running", "failed", "withheld", "in a history", "denied in a history", "denied", "another"],
)
def test_any_call_that_started_forbids(happens, may_post):
    happens(chat := Conversation(guard_for(PRIVATE, NO_SSN)))
    assert chat.call("post").allowed is may_post


@pytest.mark.parametrize("action", ["deny", "refer"])
def test_a_call_whose_result_is_withheld_has_finished_and_one_that_never_ran_changes_nothing(action):
    chat = Conversation(guard_for(TESTED, {**NO_SSN, "action": action}))
    assert not chat.run("run_tests", SSN).allowed and not chat.call("write_file", text=SSN).allowed
    assert chat.call("deploy").allowed


def test_a_call_that_the_guard_did_not_see_finish_is_not_the_required_one():
    chat = Conversation(guard := guard_for(TESTED), "default")
    chat.recall("write_file")
    chat.recall("run_tests")
    guard.settle(chat.call("run_tests"), None, "cancelled")
    guard.check_tool("bot", "run_tests")
    assert not chat.call("deploy").allowed
    guard.settle(chat.call("write_file"), None, "cancelled")
    guard.check_tool("bot", "write_file")
    chat.run("run_tests")
    chat.recall("write_file")  # as a new process reads the history
    assert chat.call("deploy").allowed


def test_a_change_whose_process_died_stops_blocking(monkeypatch):
    chat = Conversation(guard_for(TESTED))
    assert not after(chat, "+write test")
    monkeypatch.setattr(sequences, "RUNNING_MS", 0)
    assert chat.call("deploy").allowed


def test_each_required_tool_is_needed_and_none_cancels_itself():
    chat = Conversation(guard_for({**TESTED, "requires": ["run_tests", "lint"], "since": ["*"]}))
    assert not after(chat, "test")
    chat.run("lint")
    assert [chat.call("deploy").allowed for _ in range(2)] == [True, False]


def test_in_monitor_a_call_that_would_be_denied_has_run():
    chat = Conversation(guard_for(PRIVATE, NO_SSN, mode="MONITOR"))
    chat.run("read_payroll", who=SSN)
    assert (decision := chat.call("post")).allowed and decision.reason_codes == ["SEQUENCE_FORBIDDEN"]


def test_the_calls_are_forgotten_with_their_user(store_url):
    chat = Conversation(guard := guard_for(TESTED, backend=store_url), labels=(("user", "u1"),))
    assert after(chat, "test")
    guard.forget(labels={"user": "u1"})
    assert list(guard.store.scan(sequences.CALLS)) == []


@pytest.mark.parametrize(
    ("fields", "message"),
    [({}, "Give 'requires'"), ({"since": ["a"]}, "needs 'requires'"), ({"requires": ["deploy"]}, "No call")],
)
def test_a_mistake_is_named(fields, message):
    with pytest.raises(PolicyError, match=message):
        guard_for({"type": "sequence", "tool": "deploy", **fields})


async def test_a_real_agent_deploys_only_what_it_has_tested(desk):
    files, deployed = [], []

    async def write_file(text: str) -> str:
        await asyncio.sleep(0.02)
        files.append(text)
        return "Written."

    async def run_tests() -> str:
        if files[-1] == "broken":
            raise RuntimeError("1 failed")
        return "Passed."

    async def deploy(label: str) -> str:
        deployed.append(label)
        return "Deployed."

    def write(text):
        return Call("write_file", {"text": text})

    test = Call("run_tests")
    steps = {
        "untested": [write("good")],
        "tested": [test],
        "failing": [write("broken"), test],
        "raced": [write("good"), [write("broken"), test]],
        "mended": [write("good"), test],
    }
    script = [
        reply for label, before in steps.items() for reply in (*before, Call("deploy", {"label": label}))
    ]
    await desk(guard_for(TESTED), ScriptedModel(script), write_file, run_tests, deploy).ask("Ship it.")
    assert deployed == ["tested", "mended"]
