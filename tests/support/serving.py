"""Clients of AG2's AG-UI and A2A servers, which reach them without a socket."""

import json
import uuid

import httpx
import pytest


def ag_ui_request(thread, text, earlier=(), **given):
    from ag_ui.core import RunAgentInput

    messages = [{"id": "m", **message} for message in (*earlier, {"role": "user", "content": text})]
    fields = {"state": {}, "tools": [], "context": [], "forwarded_props": {}, **given}
    return RunAgentInput(thread_id=thread, run_id="r", messages=messages, **fields)


def restated_calls(*queries):
    """An AG-UI history in which the model has searched for each."""
    for number, query in enumerate(queries):
        function = {"name": "search", "arguments": json.dumps({"query": query})}
        yield {"role": "assistant", "tool_calls": [{"id": f"c{number}", "function": function}]}
        yield {"role": "tool", "tool_call_id": f"c{number}", "content": "nothing"}


def ag_ui_client(stream):
    async def say(thread, text):
        events = "".join([chunk async for chunk in stream.dispatch(ag_ui_request(thread, text))])
        assert "RUN_FINISHED" in events, events

    return say


def a2a_client(app):
    """It speaks version 1.0 of the protocol."""
    pytest.importorskip("a2a.compat")

    async def say(thread, text):
        message = {
            "messageId": uuid.uuid4().hex,
            "contextId": thread,
            "role": "ROLE_USER",
            "parts": [{"text": text, "metadata": {"role": "user"}}],
        }
        body = {"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": {"message": message}}
        async with httpx.AsyncClient(
            transport=httpx.ASGITransport(app), base_url="http://agent.invalid"
        ) as client:
            answer = await client.post("/", json=body, headers={"A2A-Version": "1.0"})
        assert "TASK_STATE_COMPLETED" in answer.text, answer.text

    return say


async def check_threads(guard, say, ran):
    """For an agent whose model asks to pay in answer to every message."""

    async def say_as(user, thread):
        with guard.scope(labels={"user": user}):
            await say(thread, "pay")

    await say_as("ana", "thread-1")
    (receipt,) = guard.pending_referrals()
    assert (receipt.conversation_id, receipt.labels) == ("thread-1", {"user": "ana"})
    guard.resolve_refer(receipt.decision_id, "ALLOW", by="bo")

    await say_as("eve", "thread-1")
    await say_as("ana", "thread-2")
    assert ran == []
    await say_as("ana", "thread-1")
    assert len(ran) == 1 and guard.referral_status(receipt.decision_id).state == "ran"
