"""A stamp takes a request's labels to an agent in another task or process.

Only a guard on the same store can make one, and it holds only for the message that it was made for.
"""

import hmac
import json
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import NamedTuple
from weakref import WeakKeyDictionary, WeakValueDictionary

import msgspec
from ag2 import Context
from ag2.events import BaseEvent, ModelRequest, TextInput, ToolResultsEvent
from msgspec.structs import replace

from tealtiger.actions import Labels, new_id
from tealtiger.enforcer import Enforcer
from tealtiger.scope import Run, Runs, current_runs, current_scope, inside

_VARIABLE = "tealtiger"

_ids: WeakKeyDictionary[Run, str] = WeakKeyDictionary()
_runs: WeakValueDictionary[str, Run] = WeakValueDictionary()
"""A stamp that is read in the process that made it also leads back to its request's outcome."""


class Carried(NamedTuple):
    labels: Labels = ()
    run_ids: tuple[str, ...] = ()

    @classmethod
    def here(cls) -> "Carried":
        runs = {_ids.setdefault(run, new_id()): run for run in current_runs.get() if run.is_users}
        _runs.update(runs)
        return cls(current_scope.get().labels, tuple(runs))

    @property
    def runs(self) -> Runs:
        return tuple(filter(None, map(_runs.get, self.run_ids)))

    def entered(self, guard: Enforcer | None) -> AbstractContextManager[None]:
        """A long-lived task has the labels of whichever request started it, so these replace them."""
        return inside(replace(current_scope.get(), labels=self.labels), (*self.runs, Run(guard)))

    def stamp(self, guard: Enforcer, message: Sequence[object]) -> str:
        text = msgspec.json.encode(self).decode()
        return f"{_signature(guard, text, message)} {text}"


def read_stamp(guard: Enforcer, stamp: str, message: Sequence[object]) -> Carried | None:
    signature, _, text = stamp.partition(" ")
    is_ours = text and hmac.compare_digest(ascii(signature), ascii(_signature(guard, text, message)))
    return msgspec.json.decode(text, type=Carried) if is_ours else None


def _signature(guard: Enforcer, text: str, message: Sequence[object]) -> str:
    return guard.keyed_hash(json.dumps(["stamp", text, *message], default=str).encode())


@contextmanager
def stamped_request(guard: Enforcer, events: Sequence[BaseEvent], context: Context) -> Iterator[None]:
    """Around a request to an A2A server, which is sent the context's variables and the last event."""
    if events and any(carried := Carried.here()):
        context.variables[_VARIABLE] = carried.stamp(guard, _words(events[-1]))
    try:
        yield
    finally:  # a server without a guard sends it back
        context.variables.pop(_VARIABLE, None)


def carried_by_request(guard: Enforcer, event: BaseEvent, context: Context) -> Carried | None:
    """On the server's side."""
    if _VARIABLE not in context.variables:
        return None
    return read_stamp(guard, str(context.variables.pop(_VARIABLE)), _words(event))


def _words(event: BaseEvent) -> list[str]:
    """As much of an event as is sure to arrive unchanged."""
    if isinstance(event, ToolResultsEvent):
        return [result.parent_id for result in event.results]
    parts = event.parts if isinstance(event, ModelRequest) else []
    return [part.content for part in parts if isinstance(part, TextInput) and part.content]
