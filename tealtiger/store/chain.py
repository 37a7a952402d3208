"""Hash chains. Each writer has its own, so that no process waits on another to hash."""

import secrets
from collections.abc import Sequence
from hashlib import blake2b

import msgspec

from tealtiger.actions import HASH_LENGTH, Row

_encode = msgspec.json.Encoder().encode


class ChainHasher:
    """Computes the hashes of chains and of payloads. With an audit key, only those who hold it can."""

    def __init__(self, key: str | None) -> None:
        self._start = blake2b(
            key=blake2b(key.encode()).digest() if key else b"", digest_size=HASH_LENGTH // 2
        )
        self.key_check = self.hash(b"", b"key check").decode() if key else None
        self._keyed: dict[bytes, blake2b] = {}

    def masked(self, secret: bytes, salt: bytes) -> bytes:
        """A secret as only the audit key can read it. Masking it again gives it back."""
        mask = self.hash(b"mask 1", salt) + self.hash(b"mask 2", salt)
        return bytes(a ^ b for a, b in zip(secret, bytes.fromhex(mask.decode()), strict=True))

    def keyed_hash(self, secret: bytes, salt: bytes, data: bytes) -> str:
        if (start := self._keyed.get(secret)) is None:
            start = blake2b(key=self.masked(secret, salt) if salt else secret, digest_size=16)
            self._keyed = {secret: start}
        hasher = start.copy()
        hasher.update(data)
        return hasher.hexdigest()

    def hash(self, previous: bytes, body: bytes) -> bytes:
        hasher = self._start.copy()
        hasher.update(previous + body)
        return hasher.hexdigest().encode()


class Writer:
    """The sender of one batch at a time, and the chain that its entries go on."""

    def __init__(self, hasher: ChainHasher, restores: int = 0) -> None:
        self.id = secrets.token_urlsafe(9)
        self.sequence = 0
        self.stored = 0
        """The last sequence number that the store must remember."""
        self.restores = restores
        """How often this process had restored the store when it last knew this writer to be there."""
        self.renewed_ms = 0
        """When it last renewed its lease."""
        self._hash = hasher.hash
        self.start_chain(0)

    def start_chain(self, prunings: int) -> None:
        self.chain_id = secrets.token_urlsafe(9)
        self.prunings = prunings
        self.entries = 0
        self.head = b""
        self.position = 0

    def line(self, row: Row, earlier: Sequence[bytes]) -> bytes:
        """A row as the next line of this chain, after the `earlier` lines of the same batch."""
        row.writer = self.chain_id
        if earlier:
            row.index, row.follows, previous = self.entries + len(earlier), 0, earlier[-1][:HASH_LENGTH]
        else:
            row.index, row.follows, previous = self.entries, self.position, self.head
        body = _encode(row)
        return self._hash(previous, body) + body
