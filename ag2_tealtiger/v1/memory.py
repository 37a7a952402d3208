"""What this process remembers of a conversation from turn to turn. Without it, history is judged again."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import compress
from operator import is_
from typing import Any

from ag2.events import (
    BaseEvent,
    BuiltinToolCallEvent,
    BuiltinToolResultEvent,
    Input,
    ToolCallEvent,
    ToolCallsEvent,
    ToolResultEvent,
)
from ag2.history import History

from tealtiger.actions import Actor
from tealtiger.cache import BoundedCache
from tealtiger.enforcer import Enforcer
from tealtiger.items import Item

MAX_CONVERSATIONS = 10_000
MAX_VERDICTS = 100_000


@dataclass(slots=True)
class Memory:
    policy_set: Any = None
    """All but `turns` holds only under this value of `guard.policy_set`."""
    turns: int = 0
    verdicts: BoundedCache[int, list[Input] | None] = field(
        default_factory=lambda: BoundedCache(MAX_VERDICTS)
    )
    """By the hash of each content that was judged: what replaced it, if anything."""
    removed_tools: set[str] = field(default_factory=set)
    token: object = field(default_factory=object)
    """Stands for this memory on a history, which must not keep a guard's policies alive or copy them."""


def memory_of(guard: Enforcer, actor: Actor) -> Memory:
    # Kept on the guard, to be freed with it.
    memories: BoundedCache[tuple[object, ...], Memory] = vars(guard).setdefault(
        "_v1_memories", BoundedCache(MAX_CONVERSATIONS)
    )
    key = (actor.agent, actor.role, actor.session, actor.conversation, actor.labels)
    policy_set = guard.policy_set
    memory = memories.get(key) or Memory(policy_set)
    return memories.put(key, memory if memory.policy_set is policy_set else Memory(policy_set, memory.turns))


@dataclass
class Transcript:
    """What earlier turns worked out about a stream's history, so that no turn works through it again."""

    token: object = None
    judged: list[BaseEvent] = field(default_factory=list)
    """The history as the last turn found it."""
    items: list[Item] = field(default_factory=list)
    """The last request, without its system prompt."""
    _events: list[BaseEvent] = field(default_factory=list)
    _positions: list[int] = field(default_factory=list)

    def follow(self, events: Sequence[BaseEvent], items_of: Callable[[BaseEvent], list[Item]]) -> None:
        if not starts_with(events, self._events):
            self.items, self._events, self._positions = [], [], []
        for event in events[len(self._events) :]:
            # An event with no item shares the fate of the message that a provider pairs it with.
            self._positions.append(len(self.items) + (0 if _follows_its_reply(event) else 1))
            self._events.append(event)
            self.items += items_of(event)

    def events_of(self, positions: set[int]) -> list[BaseEvent]:
        """The system prompt has position 0."""
        return list(compress(self._events, map(positions.__contains__, self._positions)))


def transcript_of(history: History, memory: Memory) -> Transcript:
    """Kept on the history, to be freed with it. That of another memory is of no use."""
    kept: Transcript | None = vars(history).get("_tealtiger")
    if kept is None or kept.token is not memory.token:
        kept = vars(history)["_tealtiger"] = Transcript(memory.token)
    return kept


def starts_with(these: Sequence[object], those: Sequence[object]) -> bool:
    """With the very same objects."""
    return len(these) >= len(those) and all(map(is_, these, those))


def _follows_its_reply(event: BaseEvent) -> bool:
    is_providers = isinstance(event, (BuiltinToolCallEvent, BuiltinToolResultEvent))
    return isinstance(event, (ToolCallsEvent, ToolCallEvent, ToolResultEvent)) and not is_providers
