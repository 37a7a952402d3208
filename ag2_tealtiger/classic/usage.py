"""What a provider reported for a request. AG2 drops the cached tokens of streams and of Anthropic."""

from contextvars import ContextVar
from functools import partial
from typing import Any

from ag2_tealtiger.classic.providers import Params, field_of
from tealtiger.actions import Usage

_overheard: ContextVar[dict[str, Any] | None] = ContextVar("tealtiger_classic_usage", default=None)


class Meter:
    """Sends one request. Where AG2 would lose counts, it listens to the provider's own SDK."""

    def __init__(self, client: Any) -> None:
        self._client = client
        self._counts: dict[str, Any] = {}

    def create(self, params: Params) -> Any:
        kind = type(self._client).__name__
        if kind == "AnthropicClient":
            _listen_to(self._client._client.messages, "create", "parse")
        elif kind == "OpenAIClient" and params.get("stream"):
            _listen_to(self._client._oai_client.chat.completions, "create")
        token = _overheard.set(self._counts)
        try:
            return self._client.create(params)
        finally:
            _overheard.reset(token)

    def usage(self, response: Any, model: str) -> Usage | None:
        counts = self._counts or field_of(response, "usage") or self._asked_of_client(response)
        return usage_in(counts, field_of(response, "model") or model)

    def _asked_of_client(self, response: Any) -> Any:
        try:
            return self._client.get_usage(response)
        except AttributeError:  # it may want the cost, which AG2 adds later
            return None


def usage_in(counts: Any, model: str) -> Usage | None:
    def count(*names: str) -> Any:
        return next(filter(None, (field_of(counts, name) for name in names)), 0)

    # Anthropic leaves these two out of its input count.
    read, written = count("cache_read_input_tokens"), count("cache_creation_input_tokens")
    sent = count("prompt_tokens") or count("input_tokens") + read + written
    # Some providers count thinking in the total only.
    received = max(count("completion_tokens", "output_tokens"), count("total_tokens") - sent)
    cached = field_of(count("prompt_tokens_details", "input_tokens_details"), "cached_tokens") or read
    return Usage(model, sent, received, cached, written) if sent or received else None


def _listen_to(resource: Any, *methods: str) -> None:
    for name in methods:
        if hasattr(resource, name):
            vars(resource).setdefault(name, partial(_overhear, resource, name))


def _overhear(resource: Any, name: str, *arguments: Any, **params: Any) -> Any:
    answer, counts = getattr(type(resource), name)(resource, *arguments, **params), _overheard.get()
    if counts is None:
        return answer
    return (_noted(chunk, counts) for chunk in answer) if params.get("stream") else _noted(answer, counts)


def _noted(answer: Any, counts: dict[str, Any]) -> Any:
    """A stream's counts are running totals, and may come in different chunks."""
    usage = field_of(answer, "usage") or field_of(field_of(answer, "message"), "usage")
    counts.update({name: value for name, value in dict(usage or ()).items() if value})
    return answer
