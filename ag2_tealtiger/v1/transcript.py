"""What earlier turns worked out about a stream's history, so that no turn works through it again."""

from collections.abc import Callable, Sequence
from itertools import compress
from operator import is_

from ag2.events import (
    BaseEvent,
    BuiltinToolCallEvent,
    BuiltinToolResultEvent,
    ToolCallEvent,
    ToolCallsEvent,
    ToolResultEvent,
)

from tealtiger.items import Item


class Transcript:
    def __init__(self) -> None:
        self.judged: list[BaseEvent] = []
        """The history as the last turn found it."""
        self.items: list[Item] = []
        """The last request, without its system prompt."""
        self._events: list[BaseEvent] = []
        self._positions: list[int] = []

    def follow(self, events: Sequence[BaseEvent], items_of: Callable[[BaseEvent], list[Item]]) -> None:
        if not starts_with(events, self._events):
            self.items, self._events, self._positions = [], [], []
        for event in list(events)[len(self._events) :]:
            # An event with no item shares the fate of the message that a provider pairs it with.
            self._positions.append(len(self.items) + (0 if _follows_its_reply(event) else 1))
            self._events.append(event)
            self.items += items_of(event)

    def events_of(self, positions: set[int]) -> list[BaseEvent]:
        """The system prompt has position 0."""
        return list(compress(self._events, map(positions.__contains__, self._positions)))


def starts_with(these: Sequence[object], those: Sequence[object]) -> bool:
    """With the very same objects."""
    return len(these) >= len(those) and all(map(is_, these, those))


def _follows_its_reply(event: BaseEvent) -> bool:
    is_providers = isinstance(event, (BuiltinToolCallEvent, BuiltinToolResultEvent))
    return isinstance(event, (ToolCallsEvent, ToolCallEvent, ToolResultEvent)) and not is_providers
