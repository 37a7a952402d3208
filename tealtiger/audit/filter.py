"""An auditor's question. Most entries are ruled out by their bytes, without being decoded."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import UTC, datetime
from itertools import chain, combinations
from operator import itemgetter
from typing import Any, TypedDict, Unpack

import msgspec

from tealtiger.actions import HASH_LENGTH, Row, read_row
from tealtiger.names import check_name, suggest
from tealtiger.scope import LabelValues, check_labels
from tealtiger.store.tables import DAY_MS


class Question(TypedDict, total=False):
    """The filters of `search_audit_trail`, `export_audit_trail` and `follow`. An entry must match all you
    give.

    Letter case is ignored, except in the `session`, `conversation` and `labels` of an export, since "Ann"
    and "ann" may be two people.
    """

    agent: str | None
    """The agent's name."""
    tool: str | None
    """The tool's name."""
    action: str | None
    """The verdict, such as `DENY`."""
    kind: str | None
    """The `action_kind`, such as `tool_call`."""
    code: str | None
    """One of its reason codes."""
    policy: str | None
    """One of its policy ids."""
    decision: str | None
    """Its `decision_id` or `correlation_id`, so a call's id finds all that call's entries."""
    session: str | None
    """The session's name."""
    conversation: str | None
    """The conversation's name or id."""
    labels: LabelValues | None
    """Labels that it must have. It may have others too."""
    since: datetime | None
    """The earliest time to include."""
    until: datetime | None
    """Include only what happened before this time."""


_FIELDS: dict[str, Callable[[Row], Sequence[str | None]]] = {
    "conversation": lambda row: (row.actor.conversation,),
    "decision": lambda row: (row.decision_id, row.correlation_id),
    "policy": lambda row: row.policy_ids,
    "code": lambda row: row.codes,
    "session": lambda row: (row.actor.session,),
    "tool": lambda row: (row.tool,),
    "agent": lambda row: (row.actor.agent,),
    "kind": lambda row: (row.kind,),
    "action": lambda row: (row.action,),
}
"""Those that rule out the most come first."""
_PAIRED = ("policy", "code", "tool", "agent", "action")
"""These have few values, so a stretch of the trail often holds two that no one entry has."""
_PART = 100
"""Lines to look through at once. Their bytes should fit the processor's cache."""
_IDS = ("session", "conversation")
_TIME_AT = Row.__struct_fields__.index("timestamp_ms")
_Timed = msgspec.defstruct(
    "_Timed",
    [*((f"_{at}", msgspec.Raw) for at in range(_TIME_AT)), ("ms", int, 0)],
    array_like=True,
    gc=False,
)
_read_time: Callable[[bytes], Any] = msgspec.json.Decoder(_Timed).decode


class Filter:
    """Keeps the entries that have every given value, in any letter case, from `since` and before `until`.

    With `exact_ids`, case counts in a label's value, a session and a conversation: "Ann" may not be "ann".
    """

    def __init__(self, *, exact_ids: bool = False, **question: Unpack[Question]) -> None:
        given: dict[str, Any] = {name: value for name, value in question.items() if value is not None}
        for name in given.keys() - Question.__annotations__.keys():
            raise ValueError(f"There is no filter {name!r}. {suggest(name, Question.__annotations__)}")
        self._exact_ids = exact_ids
        self._labels = check_labels(given.get("labels", {}))
        self._values = {name: check_name(name, given[name]) for name in _FIELDS if name in given}
        times = {name: _in_utc(name, given[name]) for name in ("since", "until") if name in given}
        self._since, self._until = (
            times[name].timestamp() * 1000 if name in times else limit
            for name, limit in (("since", 0), ("until", float("inf")))
        )
        if self._since > self._until:
            raise ValueError("`since` is later than `until`.")
        if given.get("labels") == {}:
            raise ValueError("labels is empty, which would select everyone's entries.")
        self._is_timed = bool(times)
        self._needles = [*map(_needle, self._labels), *map(_needle, self._values.values())]
        self.question: dict[str, Any] = self._values | {name: at.isoformat() for name, at in times.items()}
        """As JSON. It is empty if nothing is asked."""
        if self._labels:
            self.question["labels"] = dict(self._labels)

    @property
    def words(self) -> list[str]:
        """An entry that matches has each of these among its `words_in`."""
        pairs = _pairs(self._values[name] for name in _PAIRED if name in self._values)
        return [word.lower() for word in (*self._values.values(), *dict(self._labels).values(), *pairs)]

    def overlaps(self, first_ms: int, last_ms: int) -> bool:
        return first_ms < self._until and last_ms >= self._since

    def matches(self, page: Sequence[tuple[int, bytes]]) -> Iterator[tuple[int, bytes, Row]]:
        """An entry that cannot be read raises a ValueError, unless its bytes rule it out."""
        if self._needles:
            parts = (page[start : start + _PART] for start in range(0, len(page), _PART))
            page = [item for part in parts for item in self._with_needles(part)]
        if self._is_timed:
            since, until = self._since, self._until
            page = [item for item in page if since <= _read_time(item[1][HASH_LENGTH:]).ms < until]
        for position, line in page:
            if self._has_values(row := read_row(line)):
                yield position, line, row

    def _with_needles(self, part: Sequence[tuple[int, bytes]]) -> Sequence[tuple[int, bytes]]:
        needles, text = self._needles, b"".join(map(itemgetter(1), part)).lower()
        for needle in needles:
            if needle not in text:
                if needle is not needles[0]:  # It is likely to rule out the next part too.
                    self._needles = [needle, *(other for other in needles if other is not needle)]
                return ()
        return [item for item in part if all(map(item[1].lower().__contains__, needles))]

    def is_long_before(self, page: Sequence[tuple[int, bytes]]) -> bool:
        """Whether a search that goes backwards can end here. An outage has entries written late."""
        earliest = self._since - DAY_MS
        return earliest > 0 and all(_read_time(line[HASH_LENGTH:]).ms < earliest for _, line in page)

    def _has_values(self, row: Row) -> bool:
        as_id: Callable[[str], str] = str if self._exact_ids else str.lower
        for name, value in self._values.items():
            fold = as_id if name in _IDS else str.lower
            if fold(value) not in map(fold, filter(None, _FIELDS[name](row))):
                return False
        labels = {(name.lower(), as_id(value)) for name, value in row.actor.labels}
        return all((name.lower(), as_id(value)) in labels for name, value in self._labels)


def words_in(rows: Sequence[Row]) -> set[str]:
    """Every value that a filter could find in these rows, and some pairs of them, in lower case."""
    words = {value for labels in {row.actor.labels for row in rows} for _, value in labels}
    for values_of in _FIELDS.values():
        words.update(filter(None, chain.from_iterable(set(map(values_of, rows)))))
    alike = {(r.policy_ids, r.codes, r.tool, r.actor.agent, r.action): r for r in rows}
    for row in alike.values():
        words.update(_pairs(value for name in _PAIRED for value in _FIELDS[name](row) if value))
    return set(map(str.lower, words))


def _pairs(values: Iterable[str]) -> Iterator[str]:
    return map("\n".join, combinations(values, 2))


def _needle(value: object) -> bytes:
    """Bytes that a matching line holds in lower case. Only ASCII has one lower case in bytes and in text."""
    return max(re.split(rb"[\x80-\xff]+", msgspec.json.encode(value)), key=len).lower()


def _in_utc(name: str, time: object) -> datetime:
    if not isinstance(time, datetime):
        raise ValueError(f"{name} must be a datetime, not a {type(time).__name__}.")
    return time.astimezone(UTC)
