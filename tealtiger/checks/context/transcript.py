"""The messages that a conversation has had, without their text, and the entries that new ones become."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import count

from msgspec import Struct
from msgspec.structs import replace

from tealtiger.actions import Actor
from tealtiger.checks.context.records import MEDIUM, Entry, Taint, worst
from tealtiger.checks.context.tables import SEEN, ContextEditor, context_id, stored_entries
from tealtiger.checks.context.taint import from_others, is_in_chat_nearby, reading_of, recognise
from tealtiger.items import Item, tokens_of
from tealtiger.policies.context import AGENT_SOURCE, Rules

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
        for _, turn in store.scan(SEEN, context_id(editor.name), after=after):
            seen.update(turn)
        return replace(
            self,
            digests=[*self.digests, *seen.values()],
            numbers=[*self.numbers, *seen],
            live={entry.number: _without_text(entry) for entry in stored_entries(store, editor.name)},
        )

    def digests_of(self, editor: ContextEditor, history: list[Item]) -> list[str]:
        known, tx = self.digest_by_hash, editor.tx

        def digest(item: Item) -> str:
            identity = repr((item.role, item.author, item.tool, item.key)) + item.text
            known[hash(item)] = tx.keyed_hash(identity.encode(errors="surrogatepass"))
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


class NewMessages:
    """Takes one turn's messages, in order."""

    def __init__(self, rules: Rules, editor: ContextEditor, actor: Actor, *, rewritten: bool) -> None:
        self._rules, self._editor, self._actor = rules, editor, actor
        # A rewritten history may hold a summary of anything that was in it.
        self._rewritten = rewritten
        reading = reading_of(editor.tx, actor)
        self.arrived = worst([reading.unseen, from_others(editor.tx, actor)])
        """What has reached the agent from tools and from others."""
        self.read = reading.held
        """What the agent had read when it wrote the next message."""

    def entry(self, item: Item, digest: str, written_at: int) -> Entry:
        editor, rules, actor = self._editor, self._rules, self._actor
        number = editor.take_number()
        entry_id = f"msg-{context_id(editor.name)[:12]}-{number}"
        source = self._source(item)
        is_result = item.tool is not None or item.role == "tool"
        trust = rules.tool_trust(item.tool or "") if is_result else rules.trust_of(source)
        tool = item.tool and rules.clean(item.tool)
        author = rules.clean(item.author) if item.author else actor.agent
        # What an agent writes is as good as what it read. Its label alone would taint every conversation.
        own = None if source == AGENT_SOURCE else Taint(trust, entry_id, source, author, tool)
        derived = self.read if item.role != "user" or self._rewritten else None
        taint = worst([own, derived, self.arrived, self._recognised(item)])
        self.read = worst([self.read, taint])
        return Entry(
            id=entry_id,
            context=editor.name,
            number=number,
            source=source,
            trust=trust,
            priority=MEDIUM,
            tokens=tokens_of(item),
            added_at=written_at,
            added_by=author,
            correlation_id="",
            content_hash=digest,
            expires_at=rules.expiry(source, written_at),
            tool=tool,
            taint=taint,
        )

    def _source(self, item: Item) -> str:
        if item.tool is not None or item.role == "tool":
            return self._rules.tool_source(item.tool or "")
        if item.author is not None:
            return self._rules.agent_source(item.author)
        return "user" if item.role == "user" else AGENT_SOURCE

    def _recognised(self, item: Item) -> Taint | None:
        """A nearby author's taint is known, and a clean one may say what a tainted one once said."""
        tx = self._editor.tx
        author = item.author or (self._actor.agent if item.role == "assistant" else None)
        if author and is_in_chat_nearby(tx, self._actor, author):
            return None
        return recognise(tx, author, item.text)
