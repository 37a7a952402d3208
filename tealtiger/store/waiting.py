"""Steps that wait for the store, in a form that any process can read and write exactly once."""

import logging
import secrets
import threading
from collections.abc import Callable, Sequence
from functools import partial
from hashlib import sha256
from itertools import count
from typing import Any, Generic, TypeVar, get_type_hints

import msgspec
from msgspec import Raw, Struct
from msgspec.structs import replace

from tealtiger.actions import EVERYONE, Actor, GovernanceMode, Row, event
from tealtiger.storage import Backend, BackendMisconfigured, BackendUnavailable
from tealtiger.store.outage_file import OutageFile
from tealtiger.store.tables import DAY_MS, Table
from tealtiger.store.transaction import Step, Transaction
from tealtiger.store.writers import Sent, did_apply

F = TypeVar("F", bound=Callable[..., object])
S = TypeVar("S")
StoredStep = tuple[str, Raw]

_REMEMBERED_MS = 400 * DAY_MS
_NAMES: dict[object, str] = {}
_FUNCTIONS: dict[str, tuple[Callable[..., object], Any]] = {}

logger = logging.getLogger("tealtiger")


def storable(name: str) -> Callable[[F], F]:
    """Lets `partial(function, *arguments)` go to the outage file. Its last parameter is the transaction.

    The name and the parameters are a stored format, and must hold no raw text.
    """

    def register(function: F) -> F:
        *types, _tx, _result = get_type_hints(function).values()
        _NAMES[function], _FUNCTIONS[name] = name, (function, tuple[*types])  # type: ignore[valid-type]
        return function

    return register


@storable("log")
def log(row: Row, mode: GovernanceMode | None, tx: Transaction) -> None:
    tx.log(row, mode)


def gap(count: int) -> Step:
    reason = f"{count} entries were dropped during an outage."
    return partial(log, event("audit", Actor(EVERYONE), "AUDIT_GAP", reason, source="store", risk=90), None)


class Waiting(Struct, Generic[S], frozen=True, array_like=True):
    """Steps that apply together."""

    queue: str
    number: int
    """The store remembers the last number that it took from each queue, so none is written twice."""
    steps: Sequence[S]
    sent: Sent | None = None
    """A commit that went unanswered. If it did apply, `if_applied` replace the steps."""
    if_applied: Sequence[S] = ()


class Written(Struct, frozen=True, array_like=True):
    number: int
    expires_at: int


WRITTEN = Table("tealwritten", Written)


def _stored_form(step: Step) -> StoredStep | None:
    """None for a step that can only wait in memory."""
    if isinstance(step, partial) and step.func in _NAMES:
        try:
            return _NAMES[step.func], Raw(msgspec.json.encode(step.args))
        except ValueError:  # It is reported when it cannot be written to the store either.
            pass
    return None


class Filing:
    """Steps on their way to the outage file."""

    def __init__(self, steps: Sequence[Step], sent: Sent | None, if_applied: Sequence[Step]) -> None:
        self._forms = {step: form for step in (*steps, *if_applied) if (form := _stored_form(step))}
        first, second = ([self._forms[s] for s in each if s in self._forms] for each in (steps, if_applied))
        self.item = Waiting("", 0, first, sent, second)
        self.is_filed: bool | None = None if self._forms else False
        """None until it has been tried."""

    def left_over(self, steps: Sequence[Step]) -> list[Step]:
        return [step for step in steps if not (self.is_filed and step in self._forms)]


class FileQueue:
    """One process's items in the file. Threads that come together share a write, since each costs a sync."""

    def __init__(self, file: OutageFile | None) -> None:
        self._file = file
        self._name, self._numbers = secrets.token_urlsafe(9), count(1)
        self._coming: dict[Filing, None] = {}
        self._lock = threading.Lock()

    def add(self, filing: Filing) -> None:
        """Harmless to repeat, since an item keeps its number."""
        if self._file is None or filing.is_filed is not None:
            return
        self._coming[filing] = None
        with self._lock:
            group = [each for each in list(self._coming) if each.is_filed is None]
            for each in group:
                each.item = replace(
                    each.item, queue=self._name, number=each.item.number or next(self._numbers)
                )
            is_filed = bool(group) and self._file.append([msgspec.json.encode(each.item) for each in group])
            for each in group:
                each.is_filed = is_filed
            del self._coming[filing]


def read_waiting(item: bytes) -> Waiting[Step]:
    try:
        stored = msgspec.json.decode(item, type=Waiting[StoredStep])
    except (ValueError, msgspec.DecodeError):  # A damaged item must not stop every guard on the machine.
        logger.exception("An entry that waited for the store cannot be read.")
        return Waiting(sha256(item).hexdigest(), 1, [gap(1)])
    steps, if_applied = (
        [partial(_run, *step) for step in each] for each in (stored.steps, stored.if_applied)
    )
    return Waiting(stored.queue, stored.number, steps, stored.sent, if_applied)


def _run(name: str, arguments: Raw, tx: Transaction) -> None:
    function, types = _FUNCTIONS[name]
    function(*msgspec.json.decode(arguments, type=types), tx)


def write(items: Sequence[Waiting[Step]], backend: Backend, commit: Callable[[Step], object]) -> None:
    """Harmless to repeat, and to do in several processes at once."""
    chosen = [
        Waiting(each.queue, each.number, each.if_applied)
        if each.sent and did_apply(each.sent, backend)
        else each
        for each in items
    ]
    _write_or_split(chosen, commit)


def _write_or_split(items: Sequence[Waiting[Step]], commit: Callable[[Step], object]) -> None:
    """A step that can never be written must not keep the others out."""
    try:
        commit(partial(_apply, items))
    except (BackendUnavailable, BackendMisconfigured):
        raise
    except Exception:
        if len(items) > 1:
            _write_or_split(items[: len(items) // 2], commit)
            _write_or_split(items[len(items) // 2 :], commit)
        else:
            logger.exception("An entry that waited for the store cannot be written.")
            commit(partial(_apply, [Waiting(items[0].queue, items[0].number, [gap(1)])]))


def _apply(items: Sequence[Waiting[Step]], tx: Transaction) -> None:
    for item in items:
        written = tx.get(WRITTEN, item.queue)
        if written is None:
            tx.expire(WRITTEN, item.queue, tx.now + _REMEMBERED_MS)
        elif written.number >= item.number:
            continue
        tx.put(WRITTEN, item.queue, Written(item.number, tx.now + _REMEMBERED_MS))
        for step in item.steps:
            step(tx)
