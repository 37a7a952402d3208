"""A scope's labels reach every entry of whatever starts inside it."""

import pytest

from ag2_tealtiger import GovernedGroupChat
from tests.classic.lab import LOOKUP, chat, entries, served
from tests.classic.paths import PATHS, Scene
from tests.support.core import guard_with

USER = {"user": "u-17"}


@pytest.mark.parametrize("name", PATHS)
def test_every_entry_of_every_path_has_them(lab, name):
    guard, (run, arguments) = guard_with(), PATHS[name]
    with guard.scope(labels=USER):
        run(Scene(lab, guard), *arguments)
    assert entries(guard, "tool_call")
    assert [entry.action_kind for entry in guard.audit_trail if entry.labels != USER] == []


@pytest.mark.parametrize("is_async", [False, True])
def test_what_a_tool_starts_on_the_thread_of_a_run_adds_to_them(lab, is_async):
    guard, inner = guard_with(), lab.agent("inner")

    def lookup(query: str) -> str:
        guard.check_tool("own_check", "search")
        with guard.scope(labels={"step": "two"}):
            inner.run(message="inner", max_turns=1).process()
        return "found"

    async def a_lookup(query: str) -> str:
        return lookup(query)

    a_lookup.__name__ = "lookup"
    assistant, user = lab.pair([LOOKUP], a_lookup if is_async else lookup)
    guard.attach(assistant)
    with guard.scope(session="alice", labels=USER):
        response = user.run(assistant, message="go")
    response.process()

    places = {entry.agent_id: (entry.session, entry.labels) for entry in guard.audit_trail}
    assert places["own_check"] == places["assistant"] == ("alice", USER)
    assert places["inner"] == ("alice", {**USER, "step": "two"})


def test_the_next_users_chat_has_its_own(lab):
    (assistant, user), guard = lab.pair(), guard_with()
    guard.attach(assistant)
    for name in ("ann", "bob"):
        with guard.scope(labels={"user": name}):
            chat(user, assistant)
    chat(user, assistant)
    assert [entry.labels for entry in entries(guard, "model_call")] == [{"user": "ann"}, {"user": "bob"}, {}]


def test_they_reach_a_remote_agents_own_guard(lab):
    assistant, user = lab.agent("assistant"), lab.user()
    for agent in (assistant, user):
        guard = guard_with(backend="sqlite:///store.db")
        guard.attach(agent)
    with guard.scope(labels=USER):
        chat(user, served(assistant), pace="async", max_turns=1)
    assert [entry.labels for entry in entries(guard, "model_call")] == [USER]


def test_a_group_with_no_manager_keeps_none_for_its_next_caller(lab):
    members, guard = [lab.user("ann"), lab.user("bob")], guard_with()
    guard.freeze("bob")
    group = GovernedGroupChat(members, guard=guard)
    with guard.scope(labels=USER):
        group.select_speaker(members[0])
    group.select_speaker(members[0])
    assert [entry.labels for entry in entries(guard, "speaker") if entry.action == "DENY"] == [USER, {}]
