"""What a finished conversation leaves in the store."""

import os
from uuid import uuid4

import pytest
from ag2 import Agent

from ag2_tealtiger import TealTigerGuard
from ag2_tealtiger.testing import Call, ScriptedModel
from ag2_tealtiger.testing.v1 import ScriptedConfig
from tealtiger import TealEngine, TealState
from tealtiger.checks.context import tables, taint
from tealtiger.store.expiry import sweep_all
from tealtiger.store.tables import TABLES
from tests.state.support import Chat, governor, let_expire


def converse(guard, name):
    chat = Chat(guard, conversation=name)
    chat.hear("Where is my refund?")
    chat.use("search", "A page that anybody could have written.")
    chat.say("The page says that it is on its way.")


def tables_in_use(guard):
    return {name for name in TABLES if guard.store.backend.scan(name, "", 1)}


def test_every_record_of_a_conversation_expires(store_url, monkeypatch):
    for module in (tables, taint):
        monkeypatch.setattr(module, "IDLE_MS", 100)
    guard = governor(backend=store_url, provenance={"trust_levels": {"tool_output": "untrusted"}})
    monkeypatch.setattr("tealtiger.tokens._count", len)
    converse(guard, "chat")
    own = {"contexts", "entries", "slots", "seen", "latest", "exposures", "marks"}
    assert own <= tables_in_use(guard)

    let_expire(200)
    sweep_all(guard.store)

    assert not tables_in_use(guard) & (own | {"ended"})


async def test_a_messages_record_names_its_conversation_once():
    guard, conversation = governor(), "ticket/42?from=50%25"
    Chat(guard, conversation=conversation, labels=(("user", "ann"),)).hear("Where is my refund?")

    [(_, record)] = guard.store.backend.scan("entries")
    [entry] = await guard.engine.state.get_entries("bot")
    assert record.value.count(b"ticket") == 1
    assert entry.provenance.correlation_id == conversation


def web_search(query: str) -> str:
    return "A page that anybody could have written."


@pytest.mark.parametrize(("turns", "calls", "most"), [(1, 1, 5000), (3, 0, 6000)])
async def test_the_bytes_that_a_conversation_takes_on_sqlite_with_its_trail(turns, calls, most):
    url, sizes = "sqlite:///store.db?synchronous=normal", []
    guard = TealTigerGuard(TealEngine([], modules=[TealState()]), backend=url)
    for conversations in (15, 32):  # The first ones fill the part of the log that is not compressed.
        for _ in range(conversations):
            script = [Call("web_search", {"query": "refunds"})] * calls + [f"It is parcel {uuid4()}."] * turns
            config = ScriptedConfig(ScriptedModel(script))
            reply = Agent("support", config=config, tools=[web_search], plugins=[guard.plugin()])
            for _ in range(turns):
                reply = await reply.ask("Where is my refund?")
        guard.store.backend.close()
        sizes.append(os.path.getsize("store.db"))

    assert 0 < sizes[1] - sizes[0] < conversations * most
