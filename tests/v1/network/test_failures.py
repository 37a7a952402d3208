"""Speakers that die, dawdle or crash, and a hub or a store that goes away."""

import asyncio
import threading

import pytest
from ag2.network import AccessDeniedError, AgentTarget, BaseHubListener, TransitionGraph

from ag2_tealtiger import TealTigerGuard
from ag2_tealtiger.v1.network.scheduler import SpeakerSlot
from tealtiger.operations.controls import Controls
from tests.support.core import entries_with
from tests.v1.network.chat import TEAM, enforcing, guards, kinds, until


def time_out_only(chat, *names):
    """However slow the machine is, no other speaker loses a turn."""

    def set_timeout(entry):
        if entry.action_kind == "speaker":
            chat.guard.attach_hub(chat.hub, turn_timeout=0.05 if entry.agent_id in names else 60)

    chat.guard.on_decision(set_timeout, wait=True)


class Refusals(BaseHubListener):
    def __init__(self, hub):
        self.errors = []
        hub.register_listener(self)

    async def on_envelope_rejected(self, envelope, reason):
        self.errors.append(reason)


@kinds
async def test_a_dead_speaker_is_skipped_after_the_timeout(start_chat, kind):
    chat = await start_chat(enforcing())
    await chat.open(kind)
    time_out_only(chat, "bob")
    await chat.links["bob"].close()
    await chat.round()
    await chat.round()

    assert await chat.spoken() == ["ann 1", "cy 1", "ann 2", "cy 2"]
    assert [(e.agent_id, e.action) for e in entries_with(chat.guard, "TURN_TIMEOUT")] == [("bob", "DENY")] * 2


async def test_the_channel_closes_when_every_speaker_is_dead(start_chat):
    chat = await start_chat(enforcing(), turn_timeout=0.05)
    await chat.open()
    for name in TEAM:
        await chat.links[name].close()
    await chat.say()

    assert await chat.closed() == "ALL_SPEAKERS_DENIED"
    assert [entry.agent_id for entry in entries_with(chat.guard, "TURN_TIMEOUT")] == [*TEAM, "user"]
    assert len(entries_with(chat.guard, "ALL_SPEAKERS_DENIED")) == 1


@guards
async def test_a_late_reply_is_refused_even_when_its_speaker_has_the_turn_again(start_chat, agent_guard):
    chat = await start_chat(enforcing())
    refusals = Refusals(chat.hub)
    asked, first, second = threading.Event(), threading.Event(), threading.Event()
    replies = iter([(first, "stale"), (second, "fresh")])

    def dawdle(request):
        release, reply = next(replies)
        asked.set()
        assert release.wait(60)
        return reply

    await chat.join("bob", dawdle, guard=agent_guard)
    await chat.open()
    await chat.say()
    await until(asked.is_set)
    trigger = (await chat.envelopes())[-1].envelope_id
    await chat.hub.report_turn_failure(
        channel_id=chat.channel_id, agent_id=chat.id("bob"), envelope_id=trigger, exc=TimeoutError()
    )
    await chat.turn_of("user")
    await chat.say()
    await until(lambda: len(chat.models["bob"].requests) == 2)
    first.set()
    await until(lambda: refusals.errors)
    second.set()
    await chat.turn_of("user")

    assert await chat.spoken() == ["ann 1", "cy 1", "ann 2", "fresh", "cy 2"]
    assert [type(error) for error in refusals.errors] == [AccessDeniedError]


async def test_a_speaker_whose_model_fails_is_skipped_at_once(start_chat):
    chat = await start_chat(enforcing(), turn_timeout=3600)
    await chat.join("bob", [RuntimeError("The provider is down."), "Back."])
    await chat.open()
    await chat.round()
    await chat.round()

    assert await chat.spoken() == ["ann 1", "cy 1", "ann 2", "Back.", "cy 2"]
    assert [entry.agent_id for entry in entries_with(chat.guard, "TURN_FAILED")] == ["bob"]


async def test_a_speaker_that_reconnects_answers_once_for_all_that_it_missed(start_chat):
    chat = await start_chat(enforcing())
    await chat.open()
    await chat.links["cy"].close()
    await chat.say()
    await chat.turn_of("cy")
    await chat.join("cy")
    await chat.turn_of("user")
    await chat.round()

    assert chat.calls() == [2, 2, 2]


@kinds
async def test_a_speaker_that_has_left_the_hub_is_skipped_at_once(start_chat, kind):
    chat = await start_chat(enforcing(), turn_timeout=3600)
    await chat.open(kind)
    chat.clients["bob"].on_envelope(lambda envelope: asyncio.sleep(0))
    await chat.say()
    await chat.turn_of("bob")
    await chat.clients["bob"].close()
    await chat.turn_of("user")
    await chat.round()

    assert await chat.spoken() == ["ann 1", "cy 1", "ann 2", "cy 2"]
    assert {passport.name for passport in await chat.hub.list_agents()} == {"user", "ann", "cy"}


async def test_a_workflow_closes_when_it_is_handed_to_nobody(start_chat):
    chat = await start_chat(enforcing(), turn_timeout=3600)
    await chat.open("workflow", graph=TransitionGraph(chat.id("user"), [], AgentTarget("nobody")))
    await chat.say()

    assert await chat.closed() == "ALL_SPEAKERS_DENIED"
    assert len(entries_with(chat.guard, "ALL_SPEAKERS_DENIED")) == 1


@pytest.mark.parametrize("mode", ["OBSERVE", "MONITOR"])
async def test_other_modes_only_record_a_timeout(start_chat, mode):
    chat = await start_chat(TealTigerGuard(mode=mode), turn_timeout=0.01)
    await chat.open()
    await chat.links["ann"].close()
    await chat.say()
    await until(lambda: entries_with(chat.guard, "TURN_TIMEOUT"))
    await chat.join("ann")
    await chat.turn_of("user")

    assert await chat.lines() == ["Go on.", "ann 1", "bob 1", "cy 1"]
    assert {entry.action for entry in entries_with(chat.guard, "TURN_TIMEOUT")} == {"ALLOW"}


async def test_a_restarted_hub_takes_up_the_turn_that_was_open(start_chat):
    before = await start_chat(enforcing())
    await before.open(team=("ann", "bob"))
    await before.links["ann"].close()
    await before.say()
    for link in before.links.values():
        await link.close()
    await before.hub.close()

    before.guard.freeze("ann")
    after = await start_chat(before.guard, store=before.store)
    after.channel_id, after.channel = before.channel_id, await after.hub.get_channel(before.channel_id)
    await after.join("bob")
    await after.turn_of("user")
    assert await after.spoken() == ["bob 1"]


async def test_a_chat_waits_out_an_outage_of_the_store(start_chat, tmp_path, monkeypatch):
    store, away = tmp_path / "store", tmp_path / "away"
    store.mkdir()
    chat = await start_chat(TealTigerGuard(mode="ENFORCE", backend=f"sqlite:///{store}/guard.db"))
    denied = []
    chat.guard.on_decision(
        lambda entry: "BACKEND_UNAVAILABLE" in entry.reason_codes and denied.append(entry), wait=True
    )
    polls, list_referrals = [], Controls.pending_referrals
    monkeypatch.setattr(
        Controls, "pending_referrals", lambda self: polls.append("Is the store back?") or list_referrals(self)
    )
    await chat.open()

    store.rename(away)
    await chat.say("Unjudged")
    await until(lambda: polls)
    assert [(entry.agent_id, entry.action_kind) for entry in denied] == [
        ("user", "message"),
        ("ann", "speaker"),
    ]
    away.rename(store)
    await chat.turn_of("user")

    assert not chat.channel.is_terminal()
    assert await chat.spoken() == ["bob 1", "cy 1"]


@pytest.mark.parametrize("steps", range(3))
async def test_a_cancellation_that_comes_as_a_turn_ends_is_not_lost(steps):
    turn = SpeakerSlot(trigger=None, speaker="coder", decided=None)
    waiting = asyncio.create_task(turn.ends_within(60))
    await asyncio.sleep(0.01)

    turn.ended.set()
    for _ in range(steps):
        await asyncio.sleep(0)
    was_waiting = waiting.cancel()
    await asyncio.wait([waiting])
    assert waiting.cancelled() == was_waiting
