"""A request to a provider: what it could cost, what it did cost, and the tools that the provider runs."""

from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from typing import Any

from ag2_tealtiger import hosted
from ag2_tealtiger.billing import endpoint, output_cap, price_list_name
from ag2_tealtiger.classic.identity import Identity
from ag2_tealtiger.classic.judging import Refused
from ag2_tealtiger.classic.messages import calls_with_ids, field_of, text_of
from ag2_tealtiger.schemas import schema_text
from ag2_tealtiger.wire.media import without_media
from tealtiger.usage import Media, ModelRequest, Usage

Params = dict[str, Any]

_WATCHED = ("autogen.oai.", "autogen.llm_clients.")
"""Where AG2's own clients are. `wire` sees their requests."""
RUN_ON_THIS_MACHINE = ("shell", "apply_patch", "apply_patch_async")


def request_for(client: Any, config: Params, params: Params) -> ModelRequest:
    """`config` is the entry of the `config_list` that `params` were made from."""
    price, tier = config.get("price"), params.get("service_tier")
    contents = _fields(params.get("messages") or (), "content")
    media: list[Media] = []
    without_media([content for content in contents if type(content) is list], media)
    return ModelRequest(
        str(params.get("model") or config.get("model_client_cls") or "unknown"),
        partial(_input_parts, params),
        output_cap(params),
        price_list_name(str(config.get("api_type") or "").removesuffix("_v2")),
        (price, price) if isinstance(price, int | float) else price and (price[0], price[1]),
        endpoint=endpoint(config, getattr(client, "_oai_client", None) or getattr(client, "client", None)),
        tier=tier if isinstance(tier, str) else None,
        media=media,
        can_cap=type(client).__module__.startswith(_WATCHED),
    )


def schema_texts(params: Params) -> list[str]:
    """The tools, which the model reads too."""
    return list(map(schema_text, [*(params.get("tools") or ()), *(params.get("functions") or ())]))


def _input_parts(params: Params) -> list[str]:
    """AG2's own strings where possible, since their token counts are remembered by their cached hashes."""
    messages = params.get("messages") or [{"content": params.get("prompt")}]
    parts = [each if type(each) is str else text_of(each) for each in _fields(messages, "content")]
    for message in messages:
        if isinstance(message, dict) and ("tool_calls" in message or "function_call" in message):
            for call, _ in calls_with_ids(message):
                parts.append(str(call.get("arguments")))
    parts += schema_texts(params)
    if schema := params.get("response_format"):
        with suppress(Exception):  # It may be a dict already, or a model that only AG2 can convert.
            schema = schema.model_json_schema()
        parts.append(str(schema))
    return parts


def _fields(messages: Iterable[Any], name: str) -> list[Any]:
    """A history is long, so its plain messages are read without a call."""
    return [each.get(name) if type(each) is dict else field_of(each, name) for each in messages]


def usage_of(client: Any, model: str, response: Any) -> Usage | None:
    """As a client of the user's own reports it, in OpenAI's words or Anthropic's."""

    def count(*names: str) -> Any:
        return next(filter(None, (field_of(counts, name) for name in names)), 0)

    try:
        counts = field_of(response, "usage") or client.get_usage(response)
        # Anthropic leaves these two out of its input count.
        read, written = count("cache_read_input_tokens"), count("cache_creation_input_tokens")
        sent = count("prompt_tokens") or count("input_tokens") + read + written
        # Some providers count thinking in the total only.
        received = max(count("completion_tokens", "output_tokens"), count("total_tokens") - sent)
        cached = field_of(count("prompt_tokens_details", "input_tokens_details"), "cached_tokens") or read
        usage = Usage(
            str(field_of(response, "model") or model), int(sent), int(received), int(cached), int(written)
        )
    except Exception:  # It may need the cost, which AG2 adds later, or report anything.
        return None
    return usage if sent or received else None


def refuse_unsafe_tools(identity: Identity, params: Params) -> None:
    """A provider or its client runs these tools with no call that AG2 could judge."""
    guard, names = identity.guard, identity.enforced_names
    for tool in hosted.tools_in(params):
        is_local = tool in RUN_ON_THIS_MACHINE
        if hosted.may_not_be_configured(guard, names, tool) or (
            is_local and any(guard.engine.may_withhold("tool_call", name, tool) for name in names)
        ):
            reason = "The model's client would run this out of a policy's reach. Remove it from llm_config."
            raise Refused(
                guard.note(identity.actor, "model_call", "TOOL_NOT_ALLOWED", reason, denied=True, tool=tool)
            )


def record_tool_use(identity: Identity, params: Params, response: Any) -> None:
    for tool in hosted.tools_in(params):
        if _was_used(tool, response):
            reason = "The provider could run this itself."
            identity.guard.note(identity.actor, "tool_call", "PROVIDER_TOOL_USED", reason, tool=tool)
            # The model has read the result already. Only its source still matters, to `require_trust`.
            identity.guard.decide(identity.action("tool_result", tool), wait_for_review=False)


def _was_used(tool: str, response: Any) -> bool:
    """Only the Responses API lists what it ran. Elsewhere, whatever was offered counts as used."""
    output = field_of(response, "output")
    if not isinstance(output, list):
        return True
    kinds = (str(field_of(item, "type")).removesuffix("_call") for item in output)
    return any(tool.startswith(hosted.name_of(kind)) for kind in kinds)
