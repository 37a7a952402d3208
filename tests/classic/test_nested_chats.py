"""A nested chat works for the agent that started it."""

import pytest
from autogen import ConversableAgent

from tests.classic.lab import LOOKUP, ONLY_LOOKUP, PAY, both_paces, chat, spend, verdicts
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


@pytest.mark.parametrize(("message", "ran"), [("cancel that", []), ("", [("pay", 13)])])
def test_a_person_two_chats_above_holds_back_an_approved_call(lab, message, ran):
    guard, (assistant, user) = guard_with({**ONLY_LOOKUP, "action": "refer"}), lab.pair([PAY])
    front, middle = (ConversableAgent(name, human_input_mode="NEVER") for name in ("front", "middle"))
    caller = lab.user("caller")
    guard.attach(front)
    front.register_nested_chats([{"recipient": middle, "message": "middle", "max_turns": 1}], trigger=caller)
    middle.register_nested_chats(
        [{"sender": user, "recipient": assistant, "message": "inner"}], trigger=front
    )

    with guard.scope(conversation="ticket-7") as run:
        chat(caller, front, max_turns=1)
        guard.resolve_refer(run.pending[0].decision_id, "ALLOW", by="ana")
        chat(caller, front, message, max_turns=1)

    assert lab.ran == ran


def test_a_call_that_a_second_guard_denies_does_not_count_for_the_first(lab):
    counting = guard_with(
        {"type": "rate_limit", "id": "once", "tool": "pay", "max_calls": 1, "period": "day"}
    )
    assistant, user = lab.pair([PAY])
    counting.attach(assistant)
    guard_with(ONLY_LOOKUP).attach(user)

    chat(user, assistant)

    assert verdicts(counting) == [("assistant", "pay", "ALLOW")] and lab.ran == []
    assert counting.limit_state("once").used == 0
