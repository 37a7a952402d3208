"""A nested chat works for the agent that started it."""

import pytest
from autogen import ConversableAgent

from tests.classic.lab import LOOKUP, ONLY_LOOKUP, PAY, both_paces, chat, spend
from tests.support.core import guard_with


def delegate(lab, guard, assistant, user, pace="sync"):
    front, caller = ConversableAgent("front", human_input_mode="NEVER"), lab.user("caller")
    guard.attach(front)
    inner = {"sender": user, "recipient": assistant, "message": "inner", "chat_id": 1}
    front.register_nested_chats([inner], trigger=caller, use_async=pace == "async")
    return chat(caller, front, pace=pace, max_turns=1)


@both_paces
def test_a_freeze_stops_the_nested_chat_that_is_under_way(lab, pace):
    guard = guard_with()

    def lookup(query: str) -> str:
        guard.freeze("front")
        return "found"

    result = delegate(lab, guard, *lab.pair([LOOKUP, PAY], lookup, lab.tools()[1]), pace)

    assert (lab.ran, len(lab.requests())) == ([], 1)
    assert "AGENT_FROZEN" in result.summary


@pytest.mark.parametrize(("is_attached", "ran"), [(False, []), (True, [("pay", 13)])])
def test_its_policies_bind_an_agent_that_is_not_attached(lab, is_attached, ran):
    guard = guard_with({**ONLY_LOOKUP, "agents": ["front"]})
    assistant, user = lab.pair([PAY])
    if is_attached:
        guard.attach(assistant)
    delegate(lab, guard, assistant, user)
    assert lab.ran == ran


def test_its_budget_binds_an_agent_that_is_not_attached(lab):
    guard = guard_with(mode="ENFORCE")
    guard.set_budget("front", 0.004)
    delegate(lab, guard, *lab.pair(lambda _: LOOKUP))
    assert 0.001 < lab.bill <= 0.004
    assert spend(guard) == lab.bill
