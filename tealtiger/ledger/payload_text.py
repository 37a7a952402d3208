"""A payload as exact text, and the keyed hashes that stand for it."""

import json
from functools import lru_cache
from hashlib import blake2b
from typing import Any

from tealtiger.actions import Actor
from tealtiger.ledger.control import join_namespace
from tealtiger.ledger.store import Transaction
from tealtiger.payload import encode

from_text = json.loads


def to_text(payload: Any) -> str:
    """Unlike `encode`, this tells NaN from null: an approval covers exactly one set of arguments."""
    try:
        return json.dumps(payload, sort_keys=True)
    except TypeError:
        return json.dumps(json.loads(encode(payload)), sort_keys=True)


def keyed_hash(secret: bytes, data: bytes) -> str:
    hasher = _keyed(secret).copy()
    hasher.update(data)
    return hasher.hexdigest()


@lru_cache(maxsize=64)
def _keyed(secret: bytes) -> blake2b:
    return blake2b(key=secret, digest_size=16)


def fingerprint(tx: Transaction, kind: str, actor: Actor, tool: str | None, text: str) -> str:
    """What makes two actions the same action, as far as an approval goes."""
    identity = json.dumps([kind, actor.agent, actor.session, actor.conversation, tool])
    return keyed_hash(join_namespace(tx).secret, (identity + text).encode())
