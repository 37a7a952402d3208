import pytest
from ag2.network import AgentTarget, Envelope, TransitionGraph

from ag2_tealtiger import TealTigerGuard
from tests.support.core import entries_with, guard_with
from tests.v1.network.chat import enforcing, guards, kinds, until


@kinds
@pytest.mark.parametrize("mode", ["OBSERVE", "MONITOR", "ENFORCE"])
@guards
async def test_a_frozen_speaker_is_skipped_and_returns(start_chat, kind, mode, agent_guard):
    chat = await start_chat(TealTigerGuard(mode=mode))
    chat.guard.freeze("bob")
    await chat.open(kind, guard=agent_guard)
    await chat.round()
    await chat.round()
    chat.guard.unfreeze("bob")
    await chat.round()

    assert await chat.spoken() == ["ann 1", "cy 1", "ann 2", "cy 2", "ann 3", "bob 1", "cy 3"]
    assert chat.calls() == [3, 1, 3]
    assert "ann 1" in str(chat.models["cy"].requests[0])
    skips = [entry for entry in chat.entries("speaker") if entry.action == "DENY"]
    assert [(e.agent_id, e.reason_codes, e.teec.turn_id) for e in skips] == [
        ("bob", ["AGENT_FROZEN"], 3),
        ("bob", ["AGENT_FROZEN"], 7),
    ]
    assert {(e.teec.conversation_id, e.teec.group_chat_id) for e in skips} == {(chat.channel_id,) * 2}


async def test_a_frozen_agent_with_its_own_handler_is_not_notified_of_its_turn(start_chat):
    chat = await start_chat(enforcing())
    await chat.open()
    heard = []

    async def listen(envelope: Envelope):
        heard.append(envelope.event_data.get("text"))

    chat.clients["bob"].on_envelope(listen)
    chat.guard.freeze("bob")
    await chat.round()
    await until(lambda: "cy 1" in heard)
    assert "ann 1" not in heard


@kinds
async def test_a_speaker_that_cannot_afford_its_next_call_is_skipped(start_chat, kind):
    chat = await start_chat(guard_with({"type": "cost_limit", "max_per_agent": 5}))
    await chat.open(kind)
    await chat.round()
    chat.guard.set_budget("ann", chat.models["ann"].bill * 1.5)
    await chat.round()

    assert await chat.spoken() == ["ann 1", "bob 1", "cy 1", "bob 2", "cy 2"]
    assert [(e.agent_id, e.action_kind) for e in entries_with(chat.guard, "BUDGET_EXCEEDED")] == [
        ("ann", "speaker")
    ]


@kinds
async def test_a_speaker_policy_goes_by_who_really_spoke_last(start_chat, kind):
    chat = await start_chat(guard_with({"type": "speaker", "blocked": ["bob", "cy"], "after": ["ann"]}))
    await chat.open(kind)
    await chat.round()
    chat.guard.freeze("ann")
    await chat.round()

    assert await chat.spoken() == ["ann 1", "bob 1", "cy 1"]
    assert [entry.agent_id for entry in entries_with(chat.guard, "SPEAKER_NOT_ALLOWED")] == ["bob", "cy"]


@kinds
async def test_the_channel_closes_when_everyone_is_frozen(start_chat, kind):
    chat = await start_chat(TealTigerGuard())
    chat.guard.freeze("*")
    await chat.open(kind)
    await chat.say("Anyone?")

    assert await chat.closed() == "ALL_SPEAKERS_DENIED"
    assert len(entries_with(chat.guard, "ALL_SPEAKERS_DENIED")) == 1
    assert chat.calls() == [0, 0, 0]
    assert "Anyone?" not in await chat.everything_seen()


async def test_a_workflow_never_hands_to_a_speaker_that_its_graph_cannot_reach(start_chat):
    chat = await start_chat(enforcing())
    chat.guard.freeze("ann")
    await chat.join_all()
    await chat.open("workflow", graph=TransitionGraph(chat.id("user"), [], AgentTarget(chat.id("ann"))))
    await chat.say()

    assert await chat.closed() == "ALL_SPEAKERS_DENIED"
    assert chat.calls() == [0, 0, 0]


async def test_the_channel_closes_when_only_the_agents_own_guards_refuse_them(start_chat):
    chat = await start_chat(enforcing())
    await chat.open_ring(guard=guard_with({"type": "cost_limit", "max_per_request": 0.0000001}))
    await chat.say()

    assert await chat.closed() == "ALL_SPEAKERS_DENIED"
    assert ["BUDGET_EXCEEDED" in line for line in await chat.lines()] == [False, True, True, True]


async def test_refused_agents_on_an_ungoverned_hub_do_not_trade_denials_for_ever(start_chat):
    chat = await start_chat(enforcing(), governed=False)
    chat.guard.freeze("ann")
    chat.guard.freeze("bob")
    await chat.join("ann")
    await chat.join("bob")
    channel = await chat.clients["ann"].open(type="conversation", target="bob")
    chat.channel_id = channel.channel_id
    await channel.send("Hello")

    await until(lambda: len(chat.entries("model_call")) >= 3)
    await until(lambda: not any(link._notify_tasks for link in chat.links.values()))
    assert len(await chat.lines()) == 3


async def test_no_speaker_is_judged_after_the_last_turn(start_chat):
    chat = await start_chat(enforcing())
    await chat.open_ring(max_turns=3)
    await chat.say()

    assert await chat.closed() == "max_turns"
    assert [entry.agent_id for entry in chat.entries("speaker")] == ["ann", "bob"]
    assert chat.calls() == [1, 1, 0]
