"""The turn under way, which is how a seam learns whose action it sees, and in which chat."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from autogen.io.base import IOStream

from ag2_tealtiger.classic.agents import Agent
from ag2_tealtiger.classic.pace import SYNC, Pace
from ag2_tealtiger.classic.patching import Original
from ag2_tealtiger.classic.texts import Message
from tealtiger.scope import Scope, current_scope

if TYPE_CHECKING:
    from ag2_tealtiger.classic.chats import Chat
    from ag2_tealtiger.classic.tools import Panel

NO_SCOPE = Scope()


@dataclass(eq=False, slots=True)
class Turn:
    """An agent working on one reply."""

    agent: Agent
    chat: "Chat"
    sender: Agent = None
    messages: list[Message] = field(default_factory=list)
    given: list[Message] | None = None
    """The caller's own list, of which `messages` may be a copy."""
    pace: Pace = SYNC
    payer: Agent = None
    """Whom the work is done for, when not the agent: a call's proposer, or the manager who is choosing."""
    internal: bool = False
    """AG2 is doing work of its own, such as choosing a speaker, so there are no messages to judge."""
    summarising: bool = False
    by_hand: bool = False
    """It is one call of a chat, which the caller carried to its executor."""
    serving: bool = False
    """This is a whole request to a server, in which each model call is a turn."""
    cancelled: bool = False
    refusal: str | None = None
    """The denial that took the place of the whole reply."""
    panel: "Panel | None" = None
    call_denial: str | None = None
    """The last denial of a tool call."""
    code_output: str | None = None
    approved_code: str | None = None

    @property
    def last_message(self) -> Message:
        return self.messages[-1] if self.messages else {}

    def add_notice(self, text: str) -> None:
        """Put a line of the guard's own into every copy of the conversation."""
        manager = self.chat.manager
        histories = [self.messages, self.given]
        if manager is not None:
            histories.append(manager.groupchat.messages)
            histories += [member._oai_messages.get(manager) for member in manager.groupchat.agents]
        else:
            histories.append(getattr(self.sender, "_oai_messages", {}).get(self.agent))
        for history in {id(history): history for history in histories if history is not None}.values():
            history.append({"role": "user", "content": text})
        self.chat.know(text)


current_turn: ContextVar[Turn | None] = ContextVar("tealtiger_classic_turn", default=None)


@contextmanager
def during(turn: Turn | None) -> Iterator[None]:
    token = current_turn.set(turn)
    try:
        yield
    finally:
        current_turn.reset(token)


def new_stream(original: Original, stream: Any, *arguments: Any, **options: Any) -> None:
    """`run` and its kin start a thread that inherits nothing but the event stream."""
    original(stream, *arguments, **options)
    stream._tealtiger_scope, stream._tealtiger_turn = current_scope.get(), current_turn.get()


def enclosing_turn() -> Turn | None:
    return current_turn.get() or getattr(IOStream._default_io_stream.get(), "_tealtiger_turn", None)


def enclosing_scope() -> Scope:
    scope = current_scope.get()
    if scope == NO_SCOPE:
        scope = getattr(IOStream._default_io_stream.get(), "_tealtiger_scope", NO_SCOPE)
    return scope
