"""Hash chains. Each writer has its own, so that no process waits on another to hash."""

import secrets
from hashlib import blake2b

from tealtiger.audit.record import HASH_LENGTH


class Sealer:
    """Computes chain hashes. With a key, only those who hold it can."""

    def __init__(self, key: str | None) -> None:
        self._start = blake2b(
            key=blake2b(key.encode()).digest() if key else b"", digest_size=HASH_LENGTH // 2
        )

    def seal(self, previous: bytes, body: bytes) -> bytes:
        hasher = self._start.copy()
        hasher.update(previous + body)
        return hasher.hexdigest().encode()


class Writer:
    """One chain, and the sender of one batch at a time."""

    __slots__ = ("entries", "head", "id", "position", "sequence")

    def __init__(self) -> None:
        self.id = secrets.token_urlsafe(9)
        self.sequence = 0
        self.entries = 0
        self.head = b""
        self.position = 0
