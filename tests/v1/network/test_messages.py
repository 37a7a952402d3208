from collections import Counter

import pytest
from ag2 import Agent
from ag2.network import AccessDeniedError, Envelope, Passport, ProtocolError

from ag2_tealtiger import TealTigerGuard
from ag2_tealtiger.testing.model import Call, ScriptedModel
from ag2_tealtiger.testing.v1 import ScriptedConfig
from tests.support.core import SSN, entries_with, guard_with
from tests.v1.network.chat import TEAM, enforcing, guards, kinds, until

NO_PII = {"type": "pii_block"}
LEAK = f"The number is {SSN}."


def senders(guard):
    return Counter(entry.agent_id for entry in guard.audit_trail if entry.action_kind == "message")


@kinds
@guards
async def test_denied_text_is_in_no_log_and_reaches_no_model(start_chat, kind, agent_guard):
    chat = await start_chat(guard_with(NO_PII))
    await chat.join("ann", [LEAK], guard=agent_guard)
    await chat.open(kind, guard=agent_guard)
    await chat.round(LEAK)

    denials = entries_with(chat.guard, "MESSAGE_DENIED")
    assert [(e.agent_id, e.teec.agent_role) for e in denials] == [("user", "user"), ("ann", "agent")]
    assert all(e.decision_id in line for e, line in zip(denials, await chat.lines(), strict=False))
    assert await chat.spoken() == ["bob 1", "cy 1"]
    assert SSN not in await chat.everything_seen()


@kinds
@guards
async def test_a_redacted_message_is_logged_redacted(start_chat, kind, agent_guard):
    chat = await start_chat(guard_with({**NO_PII, "action": "redact"}))
    await chat.join("ann", [LEAK], guard=agent_guard)
    await chat.open(kind)
    await chat.round()

    assert await chat.spoken() == ["The number is [REDACTED:ssn].", "bob 1", "cy 1"]
    assert SSN not in await chat.everything_seen()


@kinds
@pytest.mark.parametrize("guarded", [("hub", *TEAM), ("hub",), ("hub", "bob")], ids="+".join)
async def test_each_message_is_recorded_once_under_its_sender(start_chat, kind, guarded, tmp_path, caplog):
    def own_guard():
        return guard_with(NO_PII, backend=f"sqlite:///{tmp_path}/store.db")

    chat = await start_chat(own_guard())
    for name in TEAM:
        await chat.join(name, lambda request: "The same.", guard=own_guard() if name in guarded else None)
    await chat.open(kind)
    for _ in range(3):  # long enough for AG2 to summarise the oldest
        await chat.round()

    assert senders(chat.guard) == dict.fromkeys(("user", *TEAM), 3)
    assert {entry.teec.conversation_id for entry in chat.guard.audit_trail} == {chat.channel_id}
    warned_of = [record.args[0] for record in caplog.records if "No agent named" in record.msg]
    assert warned_of == [name for name in TEAM if name not in guarded]


async def test_a_lax_agents_signature_does_not_pass_a_strict_hub(start_chat, tmp_path):
    backend = f"sqlite:///{tmp_path}/store.db"
    chat = await start_chat(guard_with(NO_PII, backend=backend))
    await chat.join("ann", [LEAK], guard=guard_with(NO_PII, mode="MONITOR", backend=backend))
    await chat.join("bob", [LEAK], guard=TealTigerGuard(mode="ENFORCE", backend=backend))
    await chat.join("cy", [LEAK], guard=guard_with(NO_PII | {"action": "flag"}))
    await chat.open()
    await chat.round()

    assert SSN not in await chat.everything_seen()


@pytest.mark.parametrize("name", ["worker", "worker-1"])
async def test_an_agent_registered_under_another_name_answers_to_both(start_chat, name):
    chat = await start_chat(guard_with({**NO_PII, "agents": [name]}))
    model = ScriptedModel([LEAK])
    agent = Agent("worker", config=ScriptedConfig(model), plugins=[chat.guard.plugin()])
    await (await chat.connect("worker-1")).register(agent, Passport(name="worker-1"))
    await chat.open(team=("worker-1",))
    await chat.round()
    chat.guard.freeze(name)
    await chat.round()

    assert SSN not in await chat.everything_seen()
    assert len(model.requests) == 1


async def test_a_signature_does_not_cover_other_text(start_chat):
    chat = await start_chat(guard_with(NO_PII))
    await chat.open()
    await chat.round()
    reused = (await chat.envelopes())[0]
    reused.event_data["text"] = LEAK
    await chat.user.post_envelope(reused)

    assert SSN not in await chat.everything_seen()


@kinds
@pytest.mark.parametrize("governed", [True, False], ids=["lax hub", "ungoverned hub"])
async def test_an_agent_judges_what_the_hub_has_not_once_and_under_its_author(start_chat, kind, governed):
    chat = await start_chat(enforcing(), governed=governed)
    strict = guard_with(NO_PII)
    await chat.join("ann", [LEAK], guard=None)
    await chat.join("bob", guard=strict)
    await chat.open(kind, team=("ann", "bob"))
    await chat.round()
    await chat.round("More.")

    assert SSN not in str(chat.models["bob"].requests)
    assert [entry.agent_id for entry in entries_with(strict, "MESSAGE_DENIED")] == ["ann"]
    assert senders(strict)["ann"] == 2


@kinds
@pytest.mark.parametrize("mode", ["OBSERVE", "MONITOR"])
async def test_other_modes_change_nothing(start_chat, kind, mode):
    policies = (NO_PII, {"type": "speaker", "blocked": ["ann"]}, {"type": "cost_limit", "max_per_session": 0})
    outcomes = []
    for guard in (None, guard_with(*policies, mode=mode)):
        chat = await start_chat(guard, governed=guard is not None)
        await chat.join("ann", [LEAK], guard=guard)
        await chat.open(kind, team=("ann",))
        await chat.round(LEAK)
        await chat.round()
        outcomes.append(([e.event_data for e in await chat.envelopes()], chat.models["ann"].requests))

    assert outcomes[0] == outcomes[1]
    assert [entry.pii_detected for entry in chat.entries("message")] == [["ssn"], ["ssn"], [], []]
    assert len(entries_with(guard, "MESSAGE_DENIED")) == (2 if mode == "MONITOR" else 0)


@pytest.mark.parametrize("kind", ["conversation", "consulting"])
@guards
async def test_two_party_channels_are_governed(start_chat, kind, agent_guard):
    chat = await start_chat(guard_with(NO_PII))
    await chat.join("ann", [LEAK], guard=agent_guard)
    await chat.open(kind, team=("ann",))
    await chat.say(LEAK)
    reply = await chat.user.next_envelope(predicate=lambda e: "text" in e.event_data, timeout=60)

    assert "PII_DETECTED" in reply.event_data["text"]
    assert senders(chat.guard) == {"user": 1, "ann": 1}
    assert SSN not in await chat.everything_seen()


@guards
async def test_a_delegated_question_and_its_answer_are_governed(start_chat, agent_guard):
    chat = await start_chat(
        guard_with({**NO_PII, "stages": ["message"]}, {"type": "tool_allowlist", "allowed": []})
    )
    questions = [
        Call("delegate", {"target": "expert", "prompt": text}) for text in (f"Is it {SSN}?", "Then what?")
    ]
    await chat.join("ann", [*questions, "Asked."], guard=agent_guard)
    await chat.join("expert", lambda request: LEAK if "Then" in str(request) else "Pardon?", guard=None)
    await chat.open(team=("ann",))
    await chat.round()

    assert [entry.agent_id for entry in entries_with(chat.guard, "MESSAGE_DENIED")] == ["ann", "expert"]
    assert senders(chat.guard)["ann"] == 3
    assert SSN not in str(chat.models["expert"].requests)
    assert LEAK not in await chat.everything_seen()


async def test_a_question_delegated_outside_any_channel_is_judged_by_its_sender(start_chat):
    chat = await start_chat(guard_with({**NO_PII, "stages": ["message"]}), governed=False)
    await chat.join("ann", [Call("delegate", {"target": "expert", "prompt": LEAK})])
    await chat.join("expert", guard=None)
    await chat.clients["ann"].agent.ask("Ask the expert.")

    assert "PII_DETECTED" in chat.models["ann"].requests[1]["messages"][-1]["content"]
    assert chat.models["expert"].requests == []


async def test_an_event_that_is_not_text_is_refused_outright(start_chat):
    chat = await start_chat(guard_with(NO_PII))
    await chat.open()
    with pytest.raises(AccessDeniedError, match="PII_DETECTED"):
        await chat.user.post_envelope(Envelope(chat.channel_id, "", None, "app.note", {"rows": [SSN]}))
    assert SSN not in await chat.everything_seen()


async def test_a_message_out_of_turn_gets_ag2s_own_refusal_and_no_decision(start_chat):
    chat = await start_chat(enforcing())
    await chat.open()
    with pytest.raises(ProtocolError, match="to speak"):
        await chat.clients["bob"].send_envelope(
            Envelope(chat.channel_id, "", None, "ag2.msg.text", {"text": "Me!"})
        )
    assert chat.entries("message") == []


async def test_a_frozen_sender_is_blocked_in_every_mode(start_chat):
    chat = await start_chat(TealTigerGuard())
    await chat.open("conversation", team=("ann",))
    chat.guard.freeze("user")
    await chat.say("Let me in.")
    await until(lambda: chat.calls() == [1])

    assert "Let me in." not in await chat.everything_seen()
