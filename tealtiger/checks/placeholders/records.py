"""The values that a conversation's placeholders stand for, as one record.

It is cached, and each commit checks its version, so hiding and revealing cost no round trip.
"""

import json
import re
from collections.abc import Iterable
from functools import cached_property
from os.path import commonprefix

from msgspec import Struct
from msgspec.structs import replace

from tealtiger.actions import Actor, Labels
from tealtiger.checks.context.records import IDLE_MS
from tealtiger.checks.placeholders.recurring import Recurring
from tealtiger.store.tables import DAY_MS, NAMESPACE, NAMESPACE_KEY, Table
from tealtiger.store.transaction import Transaction, forget_by_labels

_CONTEXT = 24
_SAME_PLACE = 8
_OPENS_A_VALUE = (":", "=", ">", '="', "='", ':"', ': "', ": '")


class Spelling(Struct, frozen=True, array_like=True, omit_defaults=True):
    """How a value was written in one place, such as with a URL's escapes. The fields are an Occurrence's."""

    before: str
    raw: str
    opening: str = ""
    closing: str = ""

    def likeness(self, before: str) -> int:
        """How well a place matches this one. 0 if it is of another sort."""
        shared = commonprefix([(self.before + self.opening)[::-1], before[::-1]])[::-1]  # noqa: RUF071
        is_alike = len(shared) >= _SAME_PLACE or (not self.opening and shared.endswith(_OPENS_A_VALUE))
        return len(shared) if is_alike else 0


class Hidden(Struct, frozen=True, array_like=True):
    value: str
    kinds: tuple[str, ...]
    """The categories and fields under which it was found. The first names its placeholder."""
    spellings: tuple[Spelling, ...] = ()

    @property
    def label(self) -> str:
        name = re.sub("[^A-Z0-9]+", "_", self.kinds[0].rstrip(".*").rpartition(".")[2].upper())
        return name[:24].strip("_") if name[:1].isalpha() else "VALUE"

    def spelling_after(self, before: str) -> Spelling:
        """So that a file which is written back has the bytes that it had."""
        best = max(self.spellings, key=lambda spelling: spelling.likeness(before), default=None)
        return best if best and best.likeness(before) else Spelling("", self.value)


class HiddenValues(Struct, frozen=True, dict=True):
    by_id: dict[str, Hidden] = {}
    size: int = 0
    """The characters in the values and their spellings."""
    labels: Labels = ()
    expires_at: int = 0

    @cached_property
    def ids(self) -> dict[str, str]:
        return {hidden.value: name for name, hidden in self.by_id.items()}

    @cached_property
    def recurring(self) -> Recurring:
        return Recurring(written_forms(self.by_id.values()))

    @cached_property
    def names(self) -> frozenset[str]:
        """The labels of its placeholders."""
        return frozenset(hidden.label for hidden in {h.kinds[0]: h for h in self.by_id.values()}.values())

    def updated(self, changed: dict[str, Hidden], size: int) -> "HiddenValues":
        """The search for values is extended, since to build it anew takes long in a long conversation."""
        values = HiddenValues(self.by_id | changed, size)
        vars(values)["recurring"] = Recurring(written_forms(changed.values()), self.recurring)
        return values


def written_forms(values: Iterable[Hidden]) -> dict[str, str]:
    """Each way in which a value has been written, and the value."""
    return {raw: each.value for each in values for raw in (*(s.raw for s in each.spellings), each.value)}


def context_of(preceding: str) -> str:
    """The start of a text counts as a place too."""
    return ("\0" * _SAME_PLACE + preceding[-_CONTEXT:])[-_CONTEXT:]


def load(tx: Transaction, actor: Actor) -> HiddenValues:
    stored = tx.get(HIDDEN, _key(tx, actor))
    return stored if stored is not None and stored.expires_at > tx.now else HiddenValues()


def save(tx: Transaction, actor: Actor, values: HiddenValues) -> None:
    """Also puts off their expiry, once a day, while the conversation goes on."""
    key = _key(tx, actor)
    stored = tx.get(HIDDEN, key)
    if not values.by_id or (values is stored and values.expires_at > tx.now + IDLE_MS - DAY_MS):
        return
    if stored is None:
        tx.expire(HIDDEN, key, tx.now + IDLE_MS)
    if not tx.namespace.has_hidden:
        tx.put(NAMESPACE, NAMESPACE_KEY, replace(tx.namespace, has_hidden=True))
    saved = HiddenValues(values.by_id, values.size, actor.labels, tx.now + IDLE_MS)
    vars(saved).update(vars(values))  # the cached properties
    tx.put(HIDDEN, key, saved)


def _key(tx: Transaction, actor: Actor) -> str:
    names = [actor.session, actor.outer_conversation or actor.conversation, actor.labels]
    return tx.keyed_hash(json.dumps(names).encode())


def _erase(tx: Transaction, _key: str, _values: HiddenValues) -> None:
    tx.erase = True


HIDDEN = Table("tealhidden", HiddenValues, on_expiry=_erase, on_forget=forget_by_labels("tealhidden"))
