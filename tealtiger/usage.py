"""A model call as an adapter describes it for pricing: what it asks for, and what it used."""

from collections.abc import Callable, Iterable, Sequence
from typing import Literal

from msgspec import Struct


class Media(Struct, frozen=True):
    """An image, a sound, a video or a document in a request."""

    kind: Literal["image", "audio", "video", "document"]
    data: bytes | None = None
    """None if the request only names it, by a URL or a file id."""


class ModelRequest(Struct):
    """What a model call could cost."""

    model: str
    input_parts: Callable[[], Iterable[str]]
    """Gives each message and tool schema as text. Called only when its size is needed."""
    max_output_tokens: int | None = None
    """The caller's own cap, on all the choices together."""
    provider: str | None = None
    """As genai-prices names it, or `ollama`. An `endpoint` that genai-prices knows goes first."""
    price_per_1k: tuple[float, float] | None = None
    """Input and output dollars, where the agent's own configuration gives them."""
    unbilled: bool = False
    """No provider answers it, so it needs no price and no hold. Usage that it does report is charged."""
    endpoint: str | None = None
    """The URL, with no password and no query."""
    tier: str | None = None
    """The service tier that was asked for, such as `priority`."""
    media: Sequence[Media] = ()
    stored_tokens: int | None = 0
    """Input that the provider keeps and the request only names. None if its size is not known."""
    output_kind: Literal["text", "audio", "image"] = "text"
    """The dearest kind of output that it asks for."""
    size: int | None = None
    """In bytes, if it has been written out already."""
    can_cap: bool = False
    """The adapter can send the provider a cap of the guard's choosing."""


class TextSize(Struct, frozen=True):
    """Of a request's messages and tool schemas."""

    tokens: int
    characters: int
    parts: int


class Usage(Struct, gc=False):
    """What the provider reported. `input_tokens` includes the cached ones, `output_tokens` the thinking."""

    model: str
    input_tokens: int
    output_tokens: int
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    details: dict[str, int] = {}
    """Every other count, by its name in genai-prices, such as `input_audio_tokens`."""
    tier: str | None = None
    """The service tier that the provider says it used."""


class Reply(Struct):
    """How one request to a provider ended."""

    state: Literal["answered", "unfinished", "free"]
    """`unfinished`: it was sent, and its answer was cut off. `free`: it never left, or was refused."""
    usage: Usage | None = None
    """For an unfinished one, any counts that had arrived."""
    output_seen: str = ""
    """The text, thinking and tool calls that arrived, if the usage did not."""
    hit_cap: bool = False
    """The provider stopped because the output reached a cap."""
    is_unusable: bool = False
    """That left no text, or cut off a tool call or a structured answer."""
