import copy
import gc
import subprocess
import sys
import time
import weakref

import pytest
from autogen import ConversableAgent

from ag2_tealtiger import TealTigerAuditAgent
from tealtiger import TealEngine
from tests.classic.lab import LOOKUP, NO_SSN, ONLY_LOOKUP, PAY, chat, entries, verdicts
from tests.support.core import SSN, guard_with


def test_detaching_restores_the_agent_and_its_peer(lab):
    assistant, user = lab.pair([PAY, "done", PAY])
    before = [set(vars(agent)) for agent in (assistant, user)]
    guard = guard_with(ONLY_LOOKUP)
    guard.attach(assistant)
    chat(user, assistant)
    recorded = len(guard.audit_trail)

    guard.detach(assistant)
    chat(user, assistant, clear_history=False)

    assert (lab.ran, len(guard.audit_trail)) == ([("pay", 13)], recorded)
    assert [set(vars(agent)) - {"previous_cache"} for agent in (assistant, user)] == before


def test_attaching_twice_or_again_records_once(lab):
    assistant, user = lab.pair([LOOKUP])
    guard = guard_with()
    guard.attach(assistant)
    guard.detach(assistant)
    guard.add_to_agent(assistant)
    guard.attach(assistant)
    guard.attach(user)
    chat(user, assistant)
    assert [len(entries(guard, kind)) for kind in ("tool_call", "model_call", "message")] == [1, 2, 2]


def test_detaching_keeps_what_others_wrapped_since(lab):
    assistant, user = lab.pair([PAY])
    guard, seen = guard_with(ONLY_LOOKUP), []
    guard.attach(assistant)
    inner = assistant.generate_reply
    assistant.generate_reply = lambda **options: seen.append(1) or inner(**options)

    guard.detach(assistant)
    chat(user, assistant)

    assert (lab.ran, len(seen), len(guard.audit_trail)) == ([("pay", 13)], 2, 0)


def test_a_second_guard_on_one_agent_is_an_error(lab):
    assistant, first = lab.agent("assistant"), guard_with()
    first.attach(assistant)
    with pytest.raises(ValueError, match="'assistant' is attached to another guard"):
        guard_with().attach(assistant)
    guard_with().detach(assistant)
    chat(lab.user(), assistant)
    assert entries(first, "model_call")


def test_the_guards_of_proposer_and_executor_both_apply(lab):
    assistant, user = lab.pair([[LOOKUP, PAY]])
    lenient = guard_with(tool_costs={"pay": 1})
    lenient.attach(assistant)
    guard_with(ONLY_LOOKUP).attach(user)
    chat(user, assistant)
    assert lab.ran == [("lookup", "weather")]
    assert lenient.get_budget_state("assistant").current_spend == pytest.approx(lab.bill)


def test_equal_guards_on_one_store_record_once(lab):
    assistant, user = lab.pair([LOOKUP])
    for agent in (assistant, user):
        guard = guard_with(ONLY_LOOKUP, backend="sqlite:///store.db")
        guard.attach(agent)
    chat(user, assistant)
    assert (len(verdicts(guard)), len(entries(guard, "message"))) == (1, 2)


def test_other_agents_are_untouched_even_after_meeting_a_governed_one(lab):
    assistant, user = lab.pair()
    guard = guard_with(ONLY_LOOKUP, NO_SSN)
    guard.attach(assistant)
    chat(user, assistant)
    guard.freeze("*")
    recorded = len(guard.audit_trail)
    stranger = lab.agent("stranger", [PAY])
    before = set(vars(stranger))

    chat(user, stranger, SSN)

    assert (lab.ran, len(guard.audit_trail)) == ([("pay", 13)], recorded)
    assert SSN in lab.received("stranger")
    assert set(vars(stranger)) - {"previous_cache"} == before


@pytest.mark.parametrize("method", ["execute_function", "_prepare_chat"])
def test_attaching_fails_loudly_without_a_method(lab, monkeypatch, method):
    assistant = lab.agent("assistant")
    monkeypatch.delattr(ConversableAgent, method)
    with pytest.raises(RuntimeError, match=f"no ConversableAgent.{method}"):
        guard_with().attach(assistant)


def test_without_autogen_the_error_names_the_extra():
    program = "import sys; sys.modules['autogen'] = None; from ag2_tealtiger import GovernedGroupChat"
    error = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stderr
    assert "ImportError" in error
    assert "ag2-tealtiger[classic]" in error


def test_an_audit_agent_has_its_own_trail_and_summary(lab):
    guard = guard_with(tool_costs={"lookup": 0.5})
    assistant, user = lab.pair([LOOKUP, LOOKUP], kind=TealTigerAuditAgent, guard=guard)
    guard.check_tool("someone_else", "pay")

    chat(user, assistant)

    assert {entry.agent_id for entry in assistant.audit_trail} == {"assistant"}
    assert assistant.summary == {
        "tools": {"lookup": {"calls": 2, "cost": 1.0}},
        "total_calls": 2,
        "total_cost": pytest.approx(1 + lab.bill),
    }


def test_an_audit_agent_judges_and_reports_the_calls_it_runs_for_others(lab):
    assistant = lab.agent("assistant", [[LOOKUP, PAY]])
    executor = TealTigerAuditAgent("executor", engine=TealEngine([ONLY_LOOKUP]), human_input_mode="NEVER")
    lab.equip(assistant, executor)
    chat(executor, assistant, max_turns=2)
    assert lab.ran == [("lookup", "weather")]
    assert executor.summary["tools"]["lookup"]["calls"] == 1


def test_a_budget_limit_alone_is_enforced(lab):
    assistant = lab.agent("assistant", kind=TealTigerAuditAgent, budget_limit=0.00001)
    assert "BUDGET_EXCEEDED" in chat(lab.user(), assistant, max_turns=1).summary
    assert lab.requests() == []


def test_an_audit_agent_refuses_options_that_its_guard_would_ignore():
    with pytest.raises(ValueError, match="either a guard"):
        TealTigerAuditAgent("coder", guard=guard_with(), mode="ENFORCE")


def test_a_deep_copy_is_governed_as_itself(lab):
    original, guard = ConversableAgent("original", human_input_mode="NEVER"), guard_with(NO_SSN)
    guard.attach(original)
    chat(lab.user(), original, max_turns=1)

    twin = copy.deepcopy(original)
    twin.register_reply([None], lambda agent, **_: (True, SSN if agent is twin else "someone else"))

    assert "PII_DETECTED" in twin.generate_reply([{"role": "user", "content": "go"}])


def test_a_guard_keeps_no_agent_alive(lab):
    guard = guard_with()

    def chat_once():  # In a frame of its own, since AG2 reads `f_locals`, which keeps a copy after a `del`.
        assistant, user = lab.pair([LOOKUP])
        guard.attach(assistant)
        chat(user, assistant)
        return weakref.WeakSet([user, assistant])

    agents, deadline = chat_once(), time.monotonic() + 10
    while agents and time.monotonic() < deadline:
        gc.collect()  # It does nothing while another thread is in a collection.
        time.sleep(0.01)
    assert (list(agents), len(entries(guard, "tool_call"))) == ([], 1)


def test_a_common_call_id_does_not_draw_in_a_stranger(lab):
    def proposal():
        call = {
            "id": "call_1",
            "type": "function",
            "function": {"name": "pay", "arguments": '{"amount": 13}'},
        }
        return {"content": None, "tool_calls": [call]}

    assistant, stranger = lab.pair()
    assistant.register_reply([None], lambda *_, **__: (True, proposal()))
    guard_with(ONLY_LOOKUP).attach(assistant)
    assistant.generate_reply([{"role": "user", "content": "go"}])

    stranger.generate_reply([proposal()])

    assert lab.ran == [("pay", 13)]
