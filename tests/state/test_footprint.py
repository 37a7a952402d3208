"""What a finished conversation leaves in the store."""

import os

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


def test_a_short_conversation_takes_under_5_kb_on_sqlite_with_its_trail():
    guard, sizes = governor(backend="sqlite:///store.db?synchronous=normal"), []
    for _ in range(2):
        for _ in range(60):
            converse(guard, os.urandom(18).hex())
        guard.store.backend.close()
        sizes.append(os.path.getsize("store.db"))

    assert 0 < sizes[1] - sizes[0] < 60 * 5000
