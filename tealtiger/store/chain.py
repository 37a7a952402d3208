"""Hash chains. Each writer has its own, so that no process waits on another to hash."""

import secrets
from collections.abc import Sequence
from hashlib import blake2b

import msgspec

from tealtiger.actions import HASH_LENGTH, Row

_encode = msgspec.json.Encoder().encode


class ChainHasher:
    """Computes chain hashes. With a key, only those who hold it can."""

    def __init__(self, key: str | None) -> None:
        self._start = blake2b(
            key=blake2b(key.encode()).digest() if key else b"", digest_size=HASH_LENGTH // 2
        )
        self.key_check = self.hash(b"", b"key check").decode() if key else None

    def hash(self, previous: bytes, body: bytes) -> bytes:
        hasher = self._start.copy()
        hasher.update(previous + body)
        return hasher.hexdigest().encode()


class Writer:
    """One chain, and the sender of one batch at a time."""

    __slots__ = ("_hash", "entries", "head", "id", "position", "restores", "sequence", "stored")

    def __init__(self, hasher: ChainHasher, restores: int = 0) -> None:
        self.id = secrets.token_urlsafe(9)
        self.sequence = 0
        self.stored = 0
        """The last sequence number that the store must remember."""
        self.restores = restores
        """How often this process had restored the store when it last knew this writer to be there."""
        self.entries = 0
        self.head = b""
        self.position = 0
        self._hash = hasher.hash

    def line(self, row: Row, earlier: Sequence[bytes]) -> bytes:
        """A row as the next line of this chain, after the `earlier` lines of the same batch."""
        row.writer = self.id
        if earlier:
            row.index, row.follows, previous = self.entries + len(earlier), 0, earlier[-1][:HASH_LENGTH]
        else:
            row.index, row.follows, previous = self.entries, self.position, self.head
        body = _encode(row)
        return self._hash(previous, body) + body
