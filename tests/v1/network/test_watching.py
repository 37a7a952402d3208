"""A hub under a guard that only watches, and under one whose policies or mode change."""

import asyncio
from dataclasses import dataclass, replace

import pytest
from ag2.knowledge import MemoryKnowledgeStore
from ag2.network import (
    EV_TEXT,
    Envelope,
    Hub,
    HubClient,
    LocalLink,
    NetworkError,
    Passport,
)

from tealtiger import TealEngine
from tests.support.core import SSN, guard_with
from tests.v1.network.chat import until
from tests.v1.support import NO_PII


async def refusal_of(hub, envelope):
    with pytest.raises(NetworkError) as raised:
        await hub.post_envelope(replace(envelope))
    return repr(raised.value)


@pytest.mark.parametrize("mode", ["OBSERVE", "ENFORCE"])
@pytest.mark.parametrize("fault", ["no adapter", "no channel", "outsider", "out of turn"])
async def test_what_a_hub_refuses_it_refuses_with_its_own_error(start_chat, caplog, mode, fault):
    chat = await start_chat(guard_with(mode=mode), governed=False)
    await chat.join("dan", guard=None)
    await chat.open(guard=None)
    if fault == "no adapter":
        chat.channel.manifest = replace(chat.channel.manifest, version=7)
        await chat.hub._persist_channel_metadata(chat.channel)
    sender = chat.id({"outsider": "dan", "out of turn": "bob"}.get(fault, "user"))
    envelope = Envelope(
        "gone" if fault == "no channel" else chat.channel_id, sender, None, EV_TEXT, {"text": "Hi"}
    )

    async with await Hub.open(chat.store) as restored:
        bare = await refusal_of(restored, envelope)
        chat.guard.attach_hub(restored)
        await asyncio.sleep(0.05)
        assert await refusal_of(restored, envelope) == bare
    assert list(chat.guard.audit_trail) == []
    assert [record for record in caplog.records if record.levelname == "ERROR"] == []


@dataclass
class Point:
    x: int


@pytest.mark.parametrize(
    ("kind", "data"),
    [(EV_TEXT, {"text": "Hi", "at": Point(1)}), ("app.rows", [1, 2])],
    ids=["dataclass", "list"],
)
async def test_any_data_that_a_hub_logs_passes(kind, data):
    guard = guard_with(NO_PII, mode="OBSERVE")
    async with await Hub.open(MemoryKnowledgeStore()) as hub, HubClient(LocalLink(hub)) as host:
        guard.attach_hub(hub)
        ann, _ = [await host.register_human(Passport(name=name)) for name in ("ann", "bob")]
        channel = await ann.open(type="conversation", target=["bob"])
        sent = await hub.post_envelope(Envelope(channel.channel_id, ann.agent_id, None, kind, data))
        assert (await hub.read_wal(channel.channel_id))[-1].envelope_id == sent
    assert [entry.agent_id for entry in guard.audit_trail] == ["ann"]


@pytest.mark.parametrize("name", ["x" * 300, "*"], ids=["long", "star"])
async def test_an_agent_speaks_under_any_name_that_the_hub_accepts(start_chat, name):
    chat = await start_chat(guard_with(mode="OBSERVE"))
    await chat.open(team=(name,))
    await chat.round()
    assert await chat.spoken() == [f"{name} 1"] and len(chat.entries("message")) == 2


async def test_the_log_is_judged_again_before_a_model_reads_it_under_a_new_mode(start_chat):
    chat = await start_chat(guard_with(NO_PII, mode="MONITOR"))
    await chat.join("ann", [f"Mine is {SSN}", "Nothing."])
    await chat.open()
    await chat.round(f"It is {SSN}")
    chat.guard.mode = "ENFORCE"
    await chat.round()

    for model in chat.models.values():
        assert [SSN in str(request) for request in model.requests] == [True, False]


async def test_a_speaker_who_is_silent_already_is_skipped_once_the_guard_enforces(start_chat):
    chat = await start_chat(guard_with(mode="MONITOR"), turn_timeout=0.2)
    await chat.open(team=("ann",))
    await chat.links["ann"].close()
    await chat.say()
    await until(lambda: any("TURN_TIMEOUT" in entry.reason_codes for entry in chat.entries("speaker")))
    assert await chat.lines() == ["Go on."]

    chat.guard.mode = "ENFORCE"
    await chat.turn_of("user")
    assert "TURN_TIMEOUT" in (await chat.lines())[1]


async def test_speakers_who_were_refused_under_the_old_engine_do_not_close_the_chat(start_chat):
    chat = await start_chat(guard_with({"type": "speaker", "blocked": ["ann", "bob", "cy"]}))

    def relent(entry):
        if (entry.agent_id, entry.action) == ("cy", "DENY"):
            chat.guard.engine = TealEngine()

    chat.guard.on_decision(relent, wait=True)

    await chat.open_ring(max_turns=5)
    await chat.say()
    assert await chat.closed() != "ALL_SPEAKERS_DENIED" and await chat.spoken() == ["ann 1"]
