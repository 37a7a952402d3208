"""What each provider's client will ask for, and how it reports what was used."""

from itertools import chain
from operator import attrgetter
from typing import Any, NamedTuple

from ag2.config import LLMClient
from ag2.events import ModelResponse
from ag2.tools.final import FunctionToolSchema

from ag2_tealtiger.billing import ENDPOINTS, OUTPUT_CAPS, endpoint, output_cap, price_list_name
from ag2_tealtiger.schemas import schema_text
from tealtiger import usage
from tealtiger.items import Item

_MODEL_NAMES = ("model", "_model", "_model_name")
_SETTINGS = ("model", "provider", "n", "extra_body", "service_tier", *OUTPUT_CAPS, *ENDPOINTS)
_WATCHED = "ag2.config."
"""Where AG2's own clients are. `wire` sees their requests."""
_INPUT_WITHOUT_CACHE = ("anthropic", "bedrock")
_OUTPUT_WITHOUT_THINKING = ("google", "xai")
# A test double, or a remote agent or MCP client that pays for its own model.
_UNBILLED = ("ag2.testing", "ag2.a2a.", "ag2.extensions.nlip.", "ag2.mcp.")


class Model(NamedTuple):
    client: LLMClient
    config: object


def request_for(model: Model, items: list[Item], options: dict[str, Any]) -> usage.ModelRequest:
    settings, module = _settings_of(model), type(model.client).__module__
    name = next((value for value in map(settings.get, _MODEL_NAMES) if isinstance(value, str)), None)
    provider, tier = settings.get("provider"), settings.get("service_tier")
    return usage.ModelRequest(
        name or type(model.config).__name__,
        lambda: [*map(attrgetter("text"), items), *schema_texts(options)],
        output_cap(settings),
        price_list_name(getattr(provider, "value", provider)) if isinstance(provider, str) else None,
        unbilled=name is None and module.startswith(_UNBILLED),
        endpoint=endpoint(settings, settings.get("_client")),
        tier=tier if isinstance(tier, str) else None,
        media=list(chain.from_iterable(filter(None, map(attrgetter("media"), items)))),
        can_cap=module.startswith(_WATCHED),
    )


def schema_texts(options: dict[str, Any]) -> list[str]:
    """The tools and the reply's schema, which the model reads too."""
    tools = [
        (tool.function.name, tool.function.description, tool.function.parameters)
        if isinstance(tool, FunctionToolSchema)
        else tool
        for tool in options.get("tools", ())
    ]
    reply = options.get("response_schema")
    return list(map(schema_text, tools if reply is None else [*tools, reply.json_schema]))


def _settings_of(model: Model) -> dict[str, Any]:
    """What the client keeps goes first, since a user's config may build one and say nothing."""
    own = getattr(model.client, "__dict__", {})
    own = {**own, **(own.get("_create_options") or own.get("_create_config") or {})}
    configured = {name: _attribute(model.config, name) for name in _SETTINGS}
    # An SDK marks what was not given with a value that is false.
    return configured | {name: value for name, value in own.items() if value}


def options_of(model: Model) -> dict[str, Any]:
    """Those of its config that can have the provider run a tool, or read a history of its own."""
    names = ("model", "extra_body", "web_search_options", "previous_response_id")
    return {name: _attribute(model.config, name) for name in names}


def _attribute(config: object, name: str) -> object:
    try:
        return getattr(config, name, None)
    except NotImplementedError:
        return None


def usage_of(response: ModelResponse, request: usage.ModelRequest) -> usage.Usage | None:
    used = response.usage
    if not used:
        return None
    read, written = int(used.cache_read_input_tokens or 0), int(used.cache_creation_input_tokens or 0)
    sent, received = int(used.prompt_tokens or 0), int(used.completion_tokens or 0)
    if response.provider in _INPUT_WITHOUT_CACHE:
        sent += read + written
    if response.provider in _OUTPUT_WITHOUT_THINKING:
        received += int(used.thinking_tokens or 0)
    return usage.Usage(response.model or request.model, sent, received, read, written)
