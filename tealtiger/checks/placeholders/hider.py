"""Puts placeholders in the place of values, and notes what each stands for."""

import re
import secrets
from collections.abc import Callable, Iterable
from typing import Any

import msgspec
from msgspec.structs import replace

from tealtiger.actions import Actor
from tealtiger.checks.placeholders.records import (
    Hidden,
    HiddenValues,
    Spelling,
    context_of,
    load,
    written_forms,
)
from tealtiger.checks.placeholders.recurring import Recurring
from tealtiger.detect import Occurrence
from tealtiger.detect.leaves import leaves_of
from tealtiger.detect.placeholders import ANY_HIDDEN, ANY_PLACEHOLDER, BARE_PLACEHOLDER, ID_LENGTH, ID_LETTERS
from tealtiger.detect.redaction import substitute
from tealtiger.detect.replacing import placeholder, replaced
from tealtiger.payload import PayloadRefused, encode
from tealtiger.policies.result_fields import FieldValue
from tealtiger.store.transaction import Transaction

MAX_VALUES = 10_000
MAX_SIZE = 2_000_000
_USUAL_SPELLINGS, _MAX_SPELLINGS = 4, 32
_PLACEHOLDER = re.compile(f"{ANY_PLACEHOLDER}|{BARE_PLACEHOLDER}")
_ALREADY_HIDDEN = re.compile(ANY_HIDDEN)

Edit = tuple[int, int, str]
"""The start and end of a part of a text, and what takes its place."""


class Hider:
    """Made for one run of a step. Raises PayloadRefused when the conversation can hold no more."""

    def __init__(self, stored: HiddenValues) -> None:
        self._stored = stored
        self._changed: dict[str, Hidden] = {}
        self._new_ids: dict[str, str] = {}
        self._size = stored.size
        self.kinds_met: set[str] = set()

    @property
    def values(self) -> HiddenValues:
        """What to save."""
        return self._stored.updated(self._changed, self._size) if self._changed else self._stored

    def finding(self, found: Occurrence) -> str | None:
        """For a scanner's `replace`."""
        return self.placeholder(found.value, (found.category,), self._spelling(found))

    def fields(self, payload: Any, found: Iterable[FieldValue]) -> Any:
        edits: dict[str, set[Edit]] = {}
        for field, value, leaf, start, end, quote in found:
            spelling = Spelling(self._context(leaf, start), leaf[start:end], quote, quote)
            if text := self.placeholder(value, (field,), spelling):
                edits.setdefault(leaf, set()).add((start, end, f"{quote}{text}{quote}"))
        return (
            rewritten(payload, lambda leaf: edited(leaf, sorted(edits.get(leaf, ())))) if edits else payload
        )

    def recurrences(self, payload: Any, wanted: Callable[[Hidden], bool] = lambda _: True) -> Any:
        """Hides each known value, although no rule finds it here."""
        finders = [self._stored.recurring, Recurring(written_forms(self._changed.values()))]

        def hidden(leaf: str) -> str:
            spans = [each for finder in finders for each in finder.find(leaf)]
            spans = [each for each in spans if wanted(self._get(self._id_of(each[2])))]
            return self.spans(leaf, spans, 0, len(leaf)) if spans else leaf

        return rewritten(payload, hidden) if self._stored.by_id or self._changed else payload

    def spans(self, text: str, spans: list[tuple[int, int, str]], low: int, high: int) -> str:
        """`text[low:high]` with placeholders for known values, each given with its start and end."""

        def placeholder_for(found: Occurrence) -> str | None:
            return self.placeholder(found.category, (), self._spelling(found))

        offsets, previous = {0: 0}, 0
        for edge in sorted({low, high, *(edge for span in spans for edge in span[:2])}):
            offsets[edge], previous = offsets[previous] + len(text[previous:edge].encode()), edge
        # Each value stands in for its category.
        pieces = [(value, offsets[start], offsets[end]) for start, end, value in spans]
        return replaced(text.encode(), pieces, placeholder_for, offsets[low], offsets[high])

    def knows(self, value: str) -> bool:
        return bool(self._id_of(value))

    def placeholder(self, value: str, kinds: tuple[str, ...], spelling: Spelling | None = None) -> str | None:
        """None for what is a placeholder already."""
        if _ALREADY_HIDDEN.fullmatch(value):
            return None
        name = self._id_of(value) or self._add(value, kinds)
        hidden = earlier = self._get(name)
        if not set(kinds) <= set(hidden.kinds):
            hidden = replace(hidden, kinds=tuple(dict.fromkeys(hidden.kinds + kinds)))
        if spelling and _is_worth_keeping(hidden, spelling):
            hidden = replace(hidden, spellings=(*hidden.spellings, spelling))
            self._grow(len(spelling.before) + len(spelling.raw))
        if hidden is not earlier:
            self._changed[name] = hidden
        self.kinds_met.update(hidden.kinds)
        return self._text(name, hidden)

    def _text(self, name: str, hidden: Hidden) -> str:
        return f"[{hidden.label}_{name}]"

    def _add(self, value: str, kinds: tuple[str, ...]) -> str:
        name = ""
        while not name or name in self._changed or name in self._stored.by_id:
            name = "".join(secrets.choice(ID_LETTERS) for _ in range(ID_LENGTH))
        self._new_ids[value], self._changed[name] = name, Hidden(value, kinds)
        self._grow(len(value))
        return name

    def _grow(self, characters: int) -> None:
        self._size += characters
        if self._size > MAX_SIZE or len(self._stored.by_id) + len(self._new_ids) > MAX_VALUES:
            reason = f"A conversation may hide {MAX_VALUES:,} values, of {MAX_SIZE:,} characters in all."
            raise PayloadRefused("PLACEHOLDER_LIMIT", reason)

    def _id_of(self, value: str) -> str:
        return self._new_ids.get(value) or self._stored.ids.get(value, "")

    def _get(self, name: str) -> Hidden:
        return self._changed.get(name) or self._stored.by_id[name]

    def _spelling(self, found: Occurrence) -> Spelling:
        before = self._context(found.preceding.decode(errors="ignore"))
        return Spelling(before, found.raw, found.opening, found.closing)

    def _context(self, text: str, end: int | None = None) -> str:
        """As it will read when the values before it have been put back."""

        def value_of(found: re.Match[str]) -> str:
            name = found[0].rstrip("]")[-ID_LENGTH:]
            return self._get(name).value if name in self._changed or name in self._stored.by_id else found[0]

        end = len(text) if end is None else end
        return context_of(_PLACEHOLDER.sub(value_of, text[max(0, end - 128) : end]))


class Redactor(Hider):
    """Hides the same values, with no way back."""

    def _text(self, name: str, hidden: Hidden) -> str:
        return placeholder(hidden.kinds[0])


def _is_worth_keeping(hidden: Hidden, spelling: Spelling) -> bool:
    if spelling in hidden.spellings or len(hidden.spellings) >= _MAX_SPELLINGS:
        return False
    chosen = hidden.spelling_after(spelling.before + spelling.opening)
    return len(hidden.spellings) < _USUAL_SPELLINGS or replace(chosen, before=spelling.before) != spelling


def rewritten(payload: Any, rewrite: Callable[[str], str]) -> Any:
    """A copy of the same shape, with each string, key and number rewritten."""
    leaves = map(bytes.decode, leaves_of(encode(payload)))
    changes = {leaf: new for leaf in leaves if (new := rewrite(leaf)) != leaf}
    if not changes:
        return payload
    result = substitute(payload, changes)
    # A model's computed field or serializer can bring a value back. Plain data cannot.
    encoded = encode(result)
    if any(leaf.decode() in changes for leaf in leaves_of(encoded)):
        return substitute(msgspec.json.decode(encoded), changes)
    return result


def edited(text: str, edits: Iterable[Edit]) -> str:
    pieces, position = [], 0
    for start, end, new in edits:
        if end > position:  # Of two that overlap, neither may leave a part behind.
            pieces += [text[position:start], new]
            position = end
    return "".join([*pieces, text[position:]])


def without_known_values(tx: Transaction, actor: Actor, text: str) -> str:
    """For text that reaches a model and is no action, such as a reviewer's note."""
    return str(Hider(load(tx, actor)).recurrences(text))
