"""The memory backend's log. Entries are much alike, so blocks of them are kept compressed."""

from itertools import chain, islice

import lz4.block
import msgspec

_BLOCK = 256
_unpack = msgspec.msgpack.Decoder(list[bytes]).decode


class PackedLog:
    def __init__(self) -> None:
        self.first = 1
        self.last = 0
        """The positions that it holds."""
        self._blocks: dict[int, bytes] = {}
        """Block n has the entries that follow position n * _BLOCK."""
        self._newest: list[bytes] = []

    def extend(self, entries: list[bytes]) -> None:
        self._newest += entries
        self.last += len(entries)
        while len(self._newest) >= _BLOCK:
            packed = lz4.block.compress(
                msgspec.msgpack.encode(self._newest[:_BLOCK]), "fast", acceleration=16
            )
            self._blocks[(self.last - len(self._newest)) // _BLOCK] = packed
            del self._newest[:_BLOCK]

    def read(self, start: int, limit: int) -> list[tuple[int, bytes]]:
        positions = range(max(start, self.first), self.last + 1)[:limit]
        if not positions:
            return []
        oldest, skip = divmod(positions[0] - 1, _BLOCK)
        blocks = map(self._load, range(oldest, (positions[-1] - 1) // _BLOCK + 1))
        return list(zip(positions, islice(chain.from_iterable(blocks), skip, None), strict=False))

    def trim(self, before: int) -> None:
        self.first = max(self.first, min(before, self.last + 1))
        oldest = (self.first - 1) // _BLOCK
        self._blocks = {number: block for number, block in self._blocks.items() if number >= oldest}

    def _load(self, number: int) -> list[bytes]:
        block = self._blocks.get(number)
        return self._newest if block is None else _unpack(lz4.block.decompress(block))
