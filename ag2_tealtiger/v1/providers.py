"""What each provider's client will ask for, and how it reports what was used."""

from functools import partial
from itertools import chain
from operator import attrgetter
from typing import Any, NamedTuple

from ag2.config import LLMClient
from ag2.events import ModelResponse

from ag2_tealtiger.providers import OUTPUT_CAPS, price_list_name
from tealtiger import actions
from tealtiger.items import Item

_MODEL_NAMES = ("model", "_model", "_model_name")
_INPUT_WITHOUT_CACHE = ("anthropic", "bedrock")
_OUTPUT_WITHOUT_THINKING = ("google", "xai")
# A test double, or a remote agent or MCP client that pays for its own model.
_UNBILLED = ("ag2.testing", "ag2.a2a.", "ag2.extensions.nlip.", "ag2.mcp.")


class Model(NamedTuple):
    client: LLMClient
    config: object


def request_for(model: Model, items: list[Item], options: dict[str, Any]) -> actions.ModelRequest:
    setting = partial(_setting, _settings_of(model.client), model.config)
    name, cap, provider = setting(_MODEL_NAMES, str), setting(OUTPUT_CAPS, int), setting(("provider",), str)
    return actions.ModelRequest(
        name or type(model.config).__name__,
        partial(_input_parts, items, options),
        cap and cap * (setting(("n",), int) or 1),
        price_list_name(getattr(provider, "value", provider or "")),
        unbilled=name is None and type(model.client).__module__.startswith(_UNBILLED),
    )


def _settings_of(client: object) -> dict[str, Any]:
    """Where AG2's clients keep them. They go first, since a user's config may build one and say nothing."""
    own = getattr(client, "__dict__", {})
    return {**own, **(own.get("_create_options") or own.get("_create_config") or {})}


def _setting(of_client: dict[str, Any], config: object, names: tuple[str, ...], kind: type) -> Any:
    values = chain(map(of_client.get, names), (_attribute(config, name) for name in names))
    return next((value for value in values if isinstance(value, kind)), None)


def _attribute(config: object, name: str) -> object:
    try:
        return getattr(config, name, None)
    except NotImplementedError:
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
