"""What TealState stores. The order of fields is the stored format: add only at the end."""

from collections.abc import Iterable
from typing import Any, Literal, get_args

from msgspec import Struct

from tealtiger.actions import TRUST_LEVELS, Labels
from tealtiger.store.tables import DAY_MS, NEVER

Priority = Literal["low", "medium", "high", "critical"]
PRIORITIES: tuple[Priority, ...] = get_args(Priority)
"""The least first. Records hold positions in it."""
MEDIUM = PRIORITIES.index("medium")
VERIFIED = TRUST_LEVELS.index("verified")

IDLE_MS = 30 * DAY_MS
"""How long a conversation is remembered after its last turn."""


class Taint(Struct, frozen=True, array_like=True, gc=False):
    """The least trusted content that something holds or was derived from. Its names are scrubbed."""

    trust: int
    entry_id: str | None
    """None for a tool's result that no request has held yet."""
    source: str
    agent: str
    tool: str | None = None

    def describe(self) -> str:
        what = f"entry {self.entry_id!r}" if self.entry_id else "a result"
        tool = f", tool {self.tool!r}" if self.tool else ""
        return f"{TRUST_LEVELS[self.trust]} {what} (source {self.source!r}{tool}, agent {self.agent!r})"


def worst(taints: Iterable[Taint | None]) -> Taint | None:
    """Of equals, the first that names an entry."""
    return min(filter(None, taints), key=lambda taint: (taint.trust, not taint.entry_id), default=None)


class Entry(Struct, frozen=True, array_like=True):
    id: str
    context: str
    number: int
    """Rises with each entry of its context."""
    source: str
    trust: int
    priority: int
    tokens: int
    added_at: int
    added_by: str
    correlation_id: str
    """Empty for a message. It is then the conversation, which `context` already names."""
    content_hash: str
    expires_at: int = NEVER
    tool: str | None = None
    taint: Taint | None = None
    content: str | None = None
    """None for a message: the agent's own history holds its text."""
    modifications: tuple[dict[str, Any], ...] = ()
    labels: Labels = ()
    """Those that its content was added under."""

    @property
    def effective_trust(self) -> int:
        return len(TRUST_LEVELS) - 1 if self.taint is None else self.taint.trust


class Ended(Struct, frozen=True, array_like=True):
    """A message of low trust that has left its context. Taint outlasts it, so a denial may still name it."""

    entry: Entry
    expires_at: int
    labels: Labels = ()


class Slot(Struct, frozen=True, array_like=True, gc=False):
    """An entry's place in the queue for eviction."""

    number: int
    entry_id: str
    tokens: int


class Header(Struct, frozen=True, array_like=True):
    """A context's totals. Every change rewrites it, so that changes to one context take turns."""

    born: str
    revision: str = ""
    """The versions of its first commit and of its latest."""
    next_number: int = 1
    tokens_by_priority: tuple[int, ...] = (0,) * len(PRIORITIES)
    entries_by_trust: tuple[int, ...] = (0,) * len(TRUST_LEVELS)
    """By effective trust."""
    untracked: int = 0
    """Tokens that no entry accounts for. In a conversation, the rest of its last request."""
    max_tokens: int | None = None
    warning_threshold: float = 1.0
    """The limits that the last writer had, for readers that have none."""
    last_request: int = 0
    expires_at: int = NEVER
    borrowed: int = 0
    """The part of a conversation's `untracked` that its agent's standing contexts count as well."""
    labels: Labels = ()
    """Those of a conversation's last turn."""

    @property
    def tokens(self) -> int:
        return sum(self.tokens_by_priority) + self.untracked

    @property
    def entries(self) -> int:
        return sum(self.entries_by_trust)

    @property
    def warning(self) -> bool:
        return self.max_tokens is not None and self.tokens / self.max_tokens >= self.warning_threshold


class Reading(Struct, frozen=True, array_like=True):
    """The worst that one agent of a conversation has read."""

    held: Taint | None = None
    """In its latest model request."""
    unseen: Taint | None = None
    """In the tool results since then."""
    ever: Taint | None = None
    in_chat: bool = False
    """Its model requests pass through TealState."""
    labels_id: str = ""
    """Stands for the labels of its latest one."""


class Exposure(Struct, frozen=True, array_like=True):
    """What the agents of one conversation have read."""

    agents: dict[str, Reading] = {}
    expires_at: int = 0
    labels: Labels = ()


class Mark(Struct, frozen=True, array_like=True):
    """The taint of a message that was sent, for whoever receives the same text."""

    taint: Taint
    expires_at: int
