"""A process's memory of one conversation: which messages it has had, and which are live. It holds no text."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import count

from msgspec import Struct
from msgspec.structs import replace

from tealtiger.ledger.control import join_namespace
from tealtiger.ledger.payload_text import keyed_hash
from tealtiger.state.items import Item
from tealtiger.state.records import Entry
from tealtiger.state.tables import SEEN, ContextEditor, context_id, scan_prefix, stored_entries

_ANCHOR = 8
"""How many of the latest messages are compared to find where a rewritten history goes on."""


class Transcript(Struct, frozen=True):
    born: str = ""
    revision: str = ""
    """Those of the header that it matches."""
    digests: list[str] = []
    numbers: list[int] = []
    """Of each message that the conversation has ever had, in order."""
    live: dict[int, Entry] = {}
    digest_by_hash: dict[int, str] = {}
    """Spares old messages from being hashed again."""

    def caught_up(self, editor: ContextEditor) -> "Transcript":
        header, store = editor.header, editor.tx.store
        if self.born != header.born:
            blank = Transcript(header.born)
            return blank.caught_up(editor) if header.revision else blank
        if self.revision == header.revision:
            return self
        seen: dict[int, str] = {}
        after = _seen_key(editor, self.numbers[-1]) if self.numbers else ""
        for _, turn in scan_prefix(store, SEEN, context_id(editor.name), after=after):
            seen.update(turn)
        return replace(
            self,
            digests=[*self.digests, *seen.values()],
            numbers=[*self.numbers, *seen],
            live={entry.number: _without_text(entry) for entry in stored_entries(store, editor.name)},
        )

    def digests_of(self, editor: ContextEditor, history: list[Item]) -> list[str]:
        known, secret = self.digest_by_hash, join_namespace(editor.tx).secret

        def digest(item: Item) -> str:
            identity = repr((item.role, item.author, item.tool, item.key)) + item.text
            known[hash(item)] = keyed_hash(secret, identity.encode(errors="surrogatepass"))
            return known[hash(item)]

        return [known.get(hash(item)) or digest(item) for item in history]

    def continues_with(self, digests: list[str]) -> bool:
        return digests[: len(self.digests)] == self.digests

    def align(self, digests: list[str]) -> list[int]:
        """The number of each message of a history that was cut or rewritten. 0 marks a new one.

        Of equal messages, a history loses the oldest and gains the newest.
        """
        known = _grouped(self.digests, self.numbers)
        numbers = [0] * len(digests)
        for digest, places in _grouped(digests[: self._end_in(digests)], count()).items():
            for place, number in zip(places, known[digest][-len(places) :], strict=False):
                numbers[place] = number
        return numbers

    def _end_in(self, digests: list[str]) -> int:
        """Where the latest messages that we know end, so that even repeats after it are new."""
        for length in range(min(_ANCHOR, len(self.digests)), 0, -1):
            latest = self.digests[-length:]
            for end in range(len(digests), length - 1, -1):
                if digests[end - 1] == latest[-1] and digests[end - length : end] == latest:
                    # One message alone, far back, may just be an earlier copy.
                    return end if length > 1 or end + _ANCHOR >= len(digests) else len(digests)
        return len(digests)

    def extended(self, editor: ContextEditor, seen: dict[int, str], live: dict[int, Entry]) -> "Transcript":
        """Write the turn's new messages, and give what to remember if that commits."""
        if seen:
            editor.tx.put(SEEN, _seen_key(editor, max(seen)), seen)
        return replace(
            self,
            revision=editor.header.revision,
            digests=[*self.digests, *seen.values()],
            numbers=[*self.numbers, *seen],
            live=live,
        )


def _grouped(digests: list[str], values: Iterable[int]) -> defaultdict[str, list[int]]:
    groups = defaultdict(list)
    for digest, value in zip(digests, values, strict=False):
        groups[digest].append(value)
    return groups


def _seen_key(editor: ContextEditor, last_number: int) -> str:
    return f"{context_id(editor.name)}{last_number:012d}"


def _without_text(entry: Entry) -> Entry:
    return replace(entry, content="") if entry.content else entry
