"""Recognises a request to a model, and reads what it could cost."""

import re
from collections import UserList
from collections.abc import Iterator
from functools import cached_property
from typing import Any, Literal
from urllib.parse import unquote, urlsplit

from ag2_tealtiger.wire.apis import APIS, Api
from ag2_tealtiger.wire.documents import decode, encode, find, first_text
from ag2_tealtiger.wire.media import without_media
from tealtiger.cache import BoundedCache
from tealtiger.usage import Media, ModelRequest

TIERS = ("service_tier", "serviceTier", "serviceTier.type")
# Servers of OpenAI's API that genai-prices does not know by these addresses.
_PROVIDERS = {":11434/": "ollama", "//api.together.ai/": "together"}
TOOL_ARGUMENTS = {"arguments", "args", "input"}
_FRAMING = {"role", "type", "id", "call_id", "tool_call_id", "tool_use_id", "toolUseId", "status"}

stored_tokens: BoundedCache[str, int] = BoundedCache(100_000)
"""The size of each response, conversation or cache that a later request may name."""


class Call:
    """One request to a model, as the SDK wrote it."""

    def __init__(
        self, api: Api, endpoint: str, model: str, body: dict[str, Any], size: int | None = None
    ) -> None:
        self.size = size
        self.api = api
        self.endpoint = endpoint
        self.model = model
        self.body = body
        self.choices = self._largest(api.choices) or 1
        self.cap = self._largest(api.caps)
        """For each choice."""
        self.stored = first_text(body, *api.stored)

    def describe(self) -> ModelRequest:
        content = _Content(self.api, self.body)
        by_address = next((name for part, name in _PROVIDERS.items() if part in self.endpoint), None)
        return ModelRequest(
            self.model,
            content.texts,
            max_output_tokens=self.cap and self.cap * self.choices,
            provider=by_address or self.api.provider,
            endpoint=self.endpoint,
            tier=first_text(self.body, *TIERS),
            media=_LazyMedia(content),
            stored_tokens=stored_tokens.get(self.stored) if self.stored else 0,
            output_kind=self._output_kind(),
            size=self.size,
        )

    def wants_structure(self) -> bool:
        formats = find(
            self.body, *(path for path in self.api.schemas if re.search("(?i)format|schema", path))
        )
        return any(each and each != {"type": "text"} for each in formats)

    def _largest(self, paths: tuple[str, ...]) -> int | None:
        # Ollama's -1 means that there is no cap.
        numbers = [value for value in find(self.body, *paths) if isinstance(value, int | float)]
        return max((int(number) for number in numbers if 1 <= number < 2**63), default=None)

    def _output_kind(self) -> Literal["text", "audio", "image"]:
        named = find(self.body, "modalities.*", "generationConfig.responseModalities.*")
        kinds = {str(kind).lower() for kind in named}
        if "image" in kinds or (not kinds and "-image" in self.model):  # Gemini's draw without being asked
            return "image"
        return "audio" if "audio" in kinds else "text"


def recognise(url: str, content: bytes | str) -> Call | None:
    """None for anything but a request that has a model generate something."""
    parts = urlsplit(url)
    for api in APIS:
        if match := api.url.search(parts.path.rstrip("/")):
            body = decode(content)
            model = first_text(body, "model") or unquote(match.groupdict().get("model") or "")
            if model and find(body, *api.messages):
                host = parts.netloc.rpartition("@")[2]
                return Call(api, f"{parts.scheme}://{host}{parts.path}", model, body, len(content))
    return None


class _Content:
    """A request's input. Only a budget needs it, so it is worked out on first use."""

    def __init__(self, api: Api, body: dict[str, Any]) -> None:
        self._api = api
        self._body = body

    @cached_property
    def split(self) -> tuple[list[Any], list[Media]]:
        media: list[Media] = []
        return without_media(self._items(*self._api.prompts, *self._api.messages), media), media

    def texts(self) -> list[str]:
        schemas = [encode(schema).decode() for schema in self._items(*self._api.schemas)]
        return ["".join(_texts_in(message)) for message in self.split[0]] + schemas

    def _items(self, *paths: str) -> list[Any]:
        values = find(self._body, *paths)
        return [item for value in values for item in (value if isinstance(value, list) else [value])]


def _texts_in(value: Any) -> Iterator[str]:
    """What the model reads of a message, without the provider's format around it."""
    if isinstance(value, list):
        for item in value:
            yield from _texts_in(item)
    elif isinstance(value, dict):
        for key, item in value.items():
            if isinstance(item, dict) and key in (*TOOL_ARGUMENTS, "json", "response"):
                yield encode(item).decode()
            elif key not in _FRAMING:
                yield from _texts_in(item)
    elif value is not None:
        yield str(value)


class _LazyMedia(UserList[Media]):
    def __init__(self, source: _Content | list[Media]) -> None:
        self._source = source  # UserList passes a list when it makes a slice or a sum

    @property
    def data(self) -> list[Media]:  # type: ignore[override]
        return self._source.split[1] if isinstance(self._source, _Content) else self._source
