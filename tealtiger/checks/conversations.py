"""Records that a conversation shares with the chats nested in it, at any depth."""

import json
from typing import TypeVar

from msgspec import Struct
from msgspec.structs import replace

from tealtiger.actions import Actor, Labels
from tealtiger.checks.context.records import IDLE_MS
from tealtiger.checks.context.taint import user_of
from tealtiger.store.tables import Table
from tealtiger.store.transaction import Transaction, forget_by_labels

_MAX_LABELS = 256


class Kept(Struct, frozen=True, kw_only=True, omit_defaults=True):
    expires_at: int = 0
    labels: Labels = ()
    """Those of everyone who has added to it, so that forgetting any of them removes it."""


K = TypeVar("K", bound=Kept)


class Nesting(Kept, frozen=True):
    outermost: str


NESTINGS = Table("tealnestings", Nesting, on_forget=forget_by_labels("tealnestings"))


def outermost_key(tx: Transaction, actor: Actor) -> str:
    """Each user has their own records, since a client may send the name of another's conversation."""
    key, user = outermost(tx, actor), user_of(actor)
    return key + json.dumps(user) if user else key


def outermost(tx: Transaction, actor: Actor) -> str:
    key = _key(actor.session, actor.parent_conversation or actor.conversation)
    nesting = tx.get(NESTINGS, key)
    return nesting.outermost if nesting else key


def note_nesting(tx: Transaction, actor: Actor) -> None:
    """An actor names only its parent, so its own children need this to find the outermost."""
    if actor.parent_conversation not in (None, actor.conversation):
        keep(tx, NESTINGS, _key(actor.session, actor.conversation), Nesting(outermost(tx, actor)), actor)


def keep(tx: Transaction, table: Table[K], key: str, value: K, actor: Actor) -> None:
    """Until the conversation's taint would expire. It is written only if it has changed or grown old."""
    earlier = tx.get(table, key)
    labels = tuple(dict.fromkeys([*(earlier.labels if earlier else ()), *actor.labels]))[-_MAX_LABELS:]
    value = replace(value, labels=labels, expires_at=earlier.expires_at if earlier else 0)
    if value != earlier or value.expires_at < tx.now + IDLE_MS:
        tx.put(table, key, replace(value, expires_at=tx.now + 2 * IDLE_MS))
        if earlier is None:
            tx.expire(table, key, tx.now + 2 * IDLE_MS)


def _key(session: str, conversation: str) -> str:
    return json.dumps([session, conversation])
