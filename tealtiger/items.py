"""What an adapter gives TealState before a model request, and what it gets back."""

from typing import Literal

from msgspec import Struct

from tealtiger.actions import Decision
from tealtiger.tokens import count_tokens
from tealtiger.usage import Media

FRAMING_TOKENS = 4
"""What a provider adds to each message."""


class Item(Struct, frozen=True, gc=False):
    """One message of a request. A "tool" item stays or leaves with the item before it."""

    role: Literal["system", "user", "assistant", "tool"]
    text: str
    """All the text that the model reads in it. For tool calls, that is their names and arguments."""
    author: str | None = None
    """The agent that wrote it. None for a person, and for the agent's own "assistant" items."""
    tool: str | None = None
    """The tool whose result it holds."""
    key: str | None = None
    """Tells it from items with the same text, such as a call id. It must be the same in every process."""
    extra_tokens: int = 0
    """What its images and files take."""
    media: tuple[Media, ...] = ()
    """Those images and files, for the request's quote."""


def tokens_of(item: Item) -> int:
    return count_tokens(item.text) + item.extra_tokens + FRAMING_TOKENS


class View(Struct, frozen=True):
    """What the model may receive. The defaults leave the request as it is."""

    refusal: Decision | None = None
    keep: list[int] | None = None
    """The positions of the items to send, rising. None means all."""
    shared: str | None = None
    """If set, send this as a user message after the system prompt. It does not enter the history."""

    @property
    def denial(self) -> str | None:
        """If set, make no request, and answer with this line."""
        return None if self.refusal is None else self.refusal.denial
