"""Handoffs, and the other things that a workflow's packets carry."""

import pytest
from ag2.network import (
    AgentTarget,
    ChannelInject,
    ContextEquals,
    Finish,
    Handoff,
    ToolCalled,
    Transition,
)
from ag2.network.workflow_helpers import set_context

from ag2_tealtiger.testing.model import Call
from tests.support.core import SSN, guard_with
from tests.v1.network.chat import HUB_GUARD, guards

MESSAGE_PII = {"type": "pii_block", "stages": ["message"]}


def escalate(reason: str) -> str:
    return "Escalated."


def hand_over(reason: str) -> Handoff:
    return Handoff(target="cy", reason=reason)


def wrap_up(reason: str) -> Finish:
    return Finish(reason="wrapped", summary=reason)


async def classify(reason: str, channel: ChannelInject) -> str:
    await set_context(channel, "kind", "urgent")
    await set_context(channel, "why", reason)
    return "Classified."


async def route(start_chat, guard, calls, agent_guard=HUB_GUARD):
    """Ann makes the calls. If one of them routes, Cy is next, and otherwise Bob."""
    chat = await start_chat(guard)
    await chat.join(
        "ann", [calls, "Over."], tools=[escalate, hand_over, wrap_up, classify], guard=agent_guard
    )
    await chat.join_all()
    conditions = [ToolCalled("escalate"), ContextEquals("kind", "urgent")]
    to_cy = [Transition(when, AgentTarget(chat.id("cy"))) for when in conditions]
    await chat.open("workflow", graph=chat.graph(("user", "ann"), ("ann", "bob"), first=to_cy, max_turns=3))
    await chat.say()
    await chat.closed()
    return chat


@pytest.mark.parametrize(
    ("tool", "calls"),
    [("escalate", [2, 0, 1]), ("hand_over", [2, 0, 1]), ("wrap_up", [2, 0, 0])],
)
async def test_an_allowed_tool_routes(start_chat, tool, calls):
    guard = guard_with({"type": "tool_allowlist", "allowed": [tool]})
    chat = await route(start_chat, guard, [Call(tool, {"reason": "Hard."})])
    assert chat.calls() == calls
    assert [entry.agent_id for entry in chat.entries("message")].count("user") == 1


@pytest.mark.parametrize("tool", ["escalate", "hand_over", "wrap_up", "classify"])
@pytest.mark.parametrize("action", ["deny", "refer"])
async def test_a_refused_tool_fires_no_transition(start_chat, tool, action):
    guard = guard_with({"type": "tool_blocklist", "blocked": [tool], "action": action})
    chat = await route(start_chat, guard, [Call(tool, {"reason": "Hard."})])
    assert await chat.spoken() == ["Over.", "bob 1"]


async def test_an_allowed_handoff_beside_a_denied_one_routes(start_chat):
    guard = guard_with({"type": "tool_blocklist", "blocked": ["escalate"]})
    chat = await route(
        start_chat, guard, [Call(tool, {"reason": "Hard."}) for tool in ("escalate", "hand_over")]
    )
    assert (await chat.envelopes())[1].event_data["routing"]["tool"] == "hand_over"


@guards
@pytest.mark.parametrize("tool", ["escalate", "hand_over", "wrap_up"])
async def test_a_handoff_whose_reason_is_denied_does_not_hand_off(start_chat, tool, agent_guard):
    chat = await route(
        start_chat, guard_with(MESSAGE_PII), [Call(tool, {"reason": f"About {SSN}"})], agent_guard
    )

    assert chat.calls() == [2, 1, 0]
    assert SSN not in str([await chat.envelopes(), chat.models["bob"].requests])


@guards
async def test_a_handoff_whose_reason_is_redacted_hands_off(start_chat, agent_guard):
    guard = guard_with({**MESSAGE_PII, "action": "redact"})
    chat = await route(start_chat, guard, [Call("hand_over", {"reason": f"About {SSN}"})], agent_guard)

    received = str(chat.models["cy"].requests)
    assert "About [REDACTED:ssn]" in received and "Over." in received
    assert SSN not in str(await chat.envelopes())


@pytest.mark.parametrize(("action", "why"), [("deny", None), ("redact", "About [REDACTED:ssn]")])
async def test_context_variables_are_governed(start_chat, action, why):
    guard = guard_with({**MESSAGE_PII, "action": action})
    chat = await route(start_chat, guard, [Call("classify", {"reason": f"About {SSN}"})])

    assert chat.hub.adapter_state(chat.channel_id).context_vars.get("why") == why
    assert chat.calls() == [2, 0, 1]
