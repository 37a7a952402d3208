"""A filtered export. The trail's chains run through other users' entries, so it has a chain of its own."""

import json
from collections.abc import Iterator
from typing import Any

from tealtiger.actions import HASH_LENGTH, Row
from tealtiger.audit.export import exported
from tealtiger.audit.filter import Filter
from tealtiger.audit.trail import Page
from tealtiger.store.chain import ChainHasher
from tealtiger.store.store import Store


def proof_of(hasher: ChainHasher, previous: str, fields: dict[str, Any]) -> str:
    """It covers the question, this entry and its position, the lines before it, and whether any follow."""
    covered = [fields["filter"], fields["position"], fields["sealed"], fields["last"]]
    return hasher.hash(f"extract {previous}".encode(), json.dumps(covered, sort_keys=True).encode()).decode()


def extract(store: Store, wanted: Filter, pages: Iterator[Page]) -> Iterator[dict[str, Any]]:
    found = _checked_matches(store, wanted, pages)
    proof, following = "", next(found, None)
    while (fields := following) is not None:
        following = next(found, None)
        fields |= {"filter": wanted.question, "last": following is None}
        proof = fields["proof"] = proof_of(store.hasher, proof, fields)
        yield fields


def _checked_matches(store: Store, wanted: Filter, pages: Iterator[Page]) -> Iterator[dict[str, Any]]:
    """A new chain must not vouch for an entry that was changed in the store."""
    for page in pages:
        near: dict[int, bytes] = {}
        for position, line, row in wanted.matches(page):
            near = near or dict(page)
            previous = _previous_hash(store, position, row, near)
            if previous is not None and store.hasher.hash(previous, line[HASH_LENGTH:]) != line[:HASH_LENGTH]:
                raise ValueError(f"Nothing was exported: entry {position} does not verify.")
            yield exported(position, line)


def _previous_hash(store: Store, position: int, row: Row, near: dict[int, bytes]) -> bytes | None:
    """None if that entry has been pruned."""
    if not row.index:
        return b""
    at = row.follows or position - 1
    line = near.get(at) or dict(store.backend.read_log(at, 1)).get(at)
    return line and line[:HASH_LENGTH]
