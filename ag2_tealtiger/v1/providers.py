"""What each provider's client will ask for, and how it reports what was used."""

from contextlib import suppress
from functools import partial
from operator import attrgetter
from typing import Any

from ag2.events import ModelResponse

from tealtiger import actions
from tealtiger.state.items import Item

_MODEL_NAMES = ("model", "_model", "_model_name")
_CAP_NAMES = ("max_completion_tokens", "max_output_tokens", "max_tokens", "num_predict")
_PRICE_LIST_NAMES = {"bedrock": "aws", "gemini": "google", "xai": "x-ai"}
_INPUT_WITHOUT_CACHE = ("anthropic", "bedrock")
_OUTPUT_WITHOUT_THINKING = ("google", "xai")


def request_for(
    client: object, config: object, items: list[Item], options: dict[str, Any]
) -> actions.ModelRequest:
    """The client goes before the config, which `reply.ask(config=...)` leaves out of date."""
    own = getattr(client, "__dict__", {})
    settings = {**own, **(own.get("_create_options") or own.get("_create_config") or {})}
    model = _first(settings, _MODEL_NAMES, str)
    if model is None:
        settings = {name: _setting(config, name) for name in ("model", *_CAP_NAMES)}
        model = _first(settings, _MODEL_NAMES, str) or type(client).__name__
    package, _, module = type(client).__module__.partition(".config.")
    provider = module.partition(".")[0] if package == "ag2" else ""
    return actions.ModelRequest(
        model,
        partial(_input_parts, items, options),
        _first(settings, _CAP_NAMES, int),
        _PRICE_LIST_NAMES.get(provider, provider) or None,
    )


def _first(settings: dict[str, Any], names: tuple[str, ...], kind: type) -> Any:
    return next((settings[name] for name in names if isinstance(settings.get(name), kind)), None)


def _setting(config: object, name: str) -> object:
    with suppress(AttributeError, NotImplementedError):
        return getattr(config, name)
    return None


def _input_parts(items: list[Item], options: dict[str, Any]) -> list[str]:
    schema = options.get("response_schema")
    schemas = [*options.get("tools", ()), *([] if schema is None else [schema.json_schema])]
    return [*map(attrgetter("text"), items), *map(str, schemas)]


def usage_of(response: ModelResponse, request: actions.ModelRequest) -> actions.Usage | None:
    used = response.usage
    if not used:
        return None
    read, written = int(used.cache_read_input_tokens or 0), int(used.cache_creation_input_tokens or 0)
    sent, received = int(used.prompt_tokens or 0), int(used.completion_tokens or 0)
    if response.provider in _INPUT_WITHOUT_CACHE:
        sent += read + written
    if response.provider in _OUTPUT_WITHOUT_THINKING:
        received += int(used.thinking_tokens or 0)
    return actions.Usage(response.model or request.model, sent, received, read, written)
