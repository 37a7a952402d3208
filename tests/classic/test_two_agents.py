import asyncio
import logging
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from autogen import ConversableAgent

from ag2_tealtiger.testing import Call
from tests.classic.lab import LOOKUP, NO_SSN, ONLY_LOOKUP, PAY, both_paces, chat, entries, spend, verdicts
from tests.support.core import SSN, guard_with, stored_bytes


@both_paces
def test_of_three_parallel_calls_only_the_allowed_one_runs(lab, pace, store_url, tmp_path, caplog):
    caplog.set_level(logging.DEBUG, "tealtiger")
    assistant, user = lab.pair([[LOOKUP, PAY, Call("lookup", {"query": SSN})]])
    guard = guard_with(ONLY_LOOKUP, NO_SSN, backend=store_url)
    guard.attach(assistant)

    chat(user, assistant, pace=pace)

    assert lab.ran == [("lookup", "weather")]
    found, not_allowed, with_ssn = lab.results()
    assert found == "found weather"
    assert not_allowed.startswith("[GOVERNANCE DENIAL] Tool: pay | Action: DENY")
    assert "PII_DETECTED" in with_ssn
    assert spend(guard) == lab.bill
    guard.export_audit_trail("audit.jsonl")
    assert SSN not in (tmp_path / "audit.jsonl").read_text() + caplog.text
    if store_url != "memory://":
        assert SSN.encode() not in stored_bytes(store_url, tmp_path)


@both_paces
@pytest.mark.parametrize("mode", ["OBSERVE", "MONITOR"])
def test_a_watching_guard_changes_no_request(lab, pace, mode):
    def requests(guard):
        calls = [LOOKUP, Call("pay", {"amount": "13", "stray": 1}), Call("pay", "{"), Call("nothing")]
        assistant, user = lab.pair([calls, f"it is {SSN}"])
        if guard:
            guard.attach(assistant)
        chat(user, assistant, f"mine is {SSN}", pace)
        text = lab.received("assistant")
        for call in lab.requests()[-1]["messages"][2]["tool_calls"]:
            text = text.replace(call["id"], "id")
        return text

    guard = guard_with(ONLY_LOOKUP, NO_SSN, mode=mode)
    assert requests(guard) == requests(None)
    assert len(entries(guard, "tool_call")) == 4


@both_paces
@pytest.mark.parametrize("mode", ["OBSERVE", "ENFORCE"])
def test_a_frozen_agent_answers_with_a_denial_and_the_chat_ends(lab, pace, mode):
    assistant, other = lab.agent("assistant"), lab.agent("other", lambda _: "are you there?")
    guard = guard_with(mode=mode)
    guard.attach(assistant)
    guard.freeze("assistant")

    history = chat(other, assistant, pace=pace).chat_history

    assert "AGENT_FROZEN" in history[1]["content"]
    assert (len(history), len(lab.requests()), len(lab.requests("other"))) == (3, 0, 1)
    guard.unfreeze("assistant")
    assert chat(other, assistant, pace=pace, max_turns=1).summary == "done"


@both_paces
@pytest.mark.parametrize("frozen", ["assistant", "user"])
def test_a_freeze_stops_the_next_call_of_the_same_reply(lab, pace, frozen):
    guard = guard_with()

    def lookup(query: str) -> str:
        guard.freeze(frozen)
        return "found"

    assistant, user = lab.pair([[LOOKUP, PAY]], lookup, lab.tools()[1])
    guard.attach(assistant)
    chat(user, assistant, pace=pace)

    assert lab.ran == []
    assert verdicts(guard) == [("assistant", "lookup", "ALLOW"), ("assistant", "pay", "DENY")]


@both_paces
def test_an_async_tool_is_governed_in_its_chat(lab, pace):
    async def lookup(query: str) -> str:
        await asyncio.sleep(0)
        return f"{query} {SSN}"

    assistant, user = lab.pair([LOOKUP], lookup)
    guard = guard_with({**NO_SSN, "action": "redact"})
    guard.attach(assistant)
    with guard.scope(session="alice"):
        chat(user, assistant, pace=pace)

    assert lab.results() == ["weather [REDACTED:ssn]"]
    assert verdicts(guard) == [("assistant", "lookup", "ALLOW")]
    assert guard.session_spend("alice") == pytest.approx(lab.bill)


def test_a_withheld_result_is_in_no_event_of_a_run(lab):
    def lookup(query: str) -> str:
        return SSN

    assistant = lab.agent("assistant", [LOOKUP], functions=[lookup])
    guard_with(NO_SSN).attach(assistant)

    events = list(assistant.run(message="go", max_turns=2).events)

    assert "executed_function" in [event.type for event in events]
    assert SSN not in repr(events) + lab.received()


def test_a_model_that_repeats_a_denied_call_meets_the_usual_limit(lab):
    assistant, user = lab.pair(lambda _: PAY, max_consecutive_auto_reply=5)
    guard_with(ONLY_LOOKUP).attach(assistant)
    chat(user, assistant)
    assert (len(lab.requests()), lab.ran) == (5, [])


@both_paces
def test_the_longest_default_chat_still_fits_on_the_stack(lab, pace):
    from autogen import ConversableAgent

    options = {"human_input_mode": "NEVER", "max_consecutive_auto_reply": 200, "default_auto_reply": "more"}
    one, other = ConversableAgent("one", **options), ConversableAgent("other", **options)
    guard_with().attach(one)
    assert len(chat(one, other, pace=pace, silent=True).chat_history) == 401


def test_entries_say_where_they_happened(lab):
    assistant, user = lab.pair([LOOKUP])
    guard = guard_with()
    guard.attach(assistant)

    chat(user, assistant)
    chat(user, assistant, clear_history=False)
    chat(user, assistant)

    said = [entry.teec for entry in entries(guard, "message")]
    assert [place.agent_role for place in said] == ["user", "agent"] * 3
    assert [place.turn_id for place in said] == [0, 3, 4, 5, 0, 1]
    assert len({place.conversation_id for place in said[:4]}) == 1
    assert said[4].conversation_id != said[0].conversation_id


async def test_concurrent_requests_to_one_agent_keep_their_sessions(lab):
    assistant, guard = lab.agent("assistant"), guard_with()
    guard.attach(assistant)
    messages = [{"role": "user", "content": "hello"}]

    async def request(session):
        with guard.scope(session=session):
            return await assistant.a_generate_reply(messages)

    assert await asyncio.gather(*map(request, "abcd")) == ["done"] * 4
    assert [guard.session_spend(session) for session in "abcd"] == pytest.approx([lab.bill / 4] * 4)


@both_paces
def test_a_frozen_agents_own_reply_function_does_not_run(lab, pace):
    assistant, user = lab.pair()
    guard = guard_with()
    guard.attach(assistant)
    assistant.register_reply(user, lambda *_, **__: lab.ran.append("replied") or (True, "done"))
    guard.freeze("assistant")
    assert "AGENT_FROZEN" in chat(user, assistant, pace=pace).chat_history[1]["content"]
    assert lab.ran == []


def test_a_scope_reaches_the_thread_of_a_run(lab):
    assistant, user = lab.pair()
    guard = guard_with()
    guard.attach(assistant)
    with guard.scope(session="alice", conversation="ticket-7"):
        response = user.run(assistant, message="go")
    response.process()
    assert {(entry.session, entry.teec.conversation_id) for entry in guard.audit_trail} == {
        ("alice", "ticket-7")
    }


def test_a_nested_chat_is_a_conversation_of_its_own_in_the_same_session(lab):
    assistant, user = lab.pair()
    guard = guard_with()
    guard.attach(assistant)
    assistant.register_nested_chats([{"recipient": lab.agent("inner"), "max_turns": 1}], trigger=user)
    with guard.scope(session="alice", conversation="ticket-7"):
        chat(user, assistant)
    (inner,) = entries(guard, "model_call")
    assert (inner.session, inner.teec.parent_conversation_id) == ("alice", "ticket-7")
    assert inner.teec.conversation_id != "ticket-7"


@both_paces
@pytest.mark.parametrize("reply", ["more", LOOKUP], ids=["text", "call"])
def test_a_frozen_proxy_does_not_keep_its_peers_model_going(lab, pace, reply):
    assistant, user = lab.pair(lambda _: reply)
    guard = guard_with()
    guard.attach(assistant)
    guard.freeze("user")

    chat(user, assistant, pace=pace)
    assert (len(lab.requests()), lab.ran) == (2, [])

    guard.unfreeze("user")
    assert assistant.generate_reply(sender=user)


def test_a_person_at_the_keyboard_may_wait_out_a_freeze(lab, monkeypatch):
    assistant, guard = lab.agent("assistant"), guard_with()
    guard.attach(assistant)
    guard.freeze("assistant")

    def typing():
        yield from ["hello?", "anyone?"]
        guard.unfreeze("assistant")
        yield from ["now?", "exit"]

    lines = typing()
    monkeypatch.setattr("builtins.input", lambda _: next(lines))
    assert chat(ConversableAgent("person", human_input_mode="ALWAYS"), assistant).summary == "done"


async def test_a_chat_does_not_wait_for_other_work_in_the_default_executor(lab):
    _, executor = lab.pair()
    caller, guard = lab.user("caller"), guard_with(ONLY_LOOKUP, backend="sqlite:///store.db")
    guard.attach(executor)
    call = {"id": "one", "type": "function", "function": {"name": "lookup", "arguments": '{"query": "x"}'}}
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(1))
    release = threading.Event()
    busy = asyncio.ensure_future(asyncio.to_thread(release.wait, 5))
    await asyncio.sleep(0)

    await caller.a_initiate_chat(executor, message={"content": "go", "tool_calls": [call]}, max_turns=1)

    assert (lab.ran, busy.done()) == ([("lookup", "x")], False)
    release.set()
    await busy


async def test_tools_and_model_requests_stay_off_the_threads_that_decide(lab):
    lab.server, used = None, set()
    replies = iter([LOOKUP, "done"])

    def lookup(query: str) -> str:
        used.add(threading.current_thread().name)

    assistant, user = lab.pair(lambda _: used.add(threading.current_thread().name) or next(replies), lookup)
    guard = guard_with(backend="sqlite:///store.db")
    guard.attach(assistant)
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(1, "default"))
    await user.a_initiate_chat(assistant, message="go")
    assert used == {"MainThread", "default_0"}
