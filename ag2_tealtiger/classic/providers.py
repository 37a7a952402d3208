"""What a request to a provider could cost, what it would run there, and what the provider reported."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from ag2_tealtiger.classic.texts import calls_in, text_of
from tealtiger.actions import ModelRequest, Usage

Params = dict[str, Any]

_CAPS = ("max_completion_tokens", "max_output_tokens", "max_tokens", "num_predict")
_PRICE_LIST_NAMES = {"bedrock": "aws", "gemini": "google", "responses": "openai"}


def request_for(config: Params, params: Params) -> ModelRequest:
    """`config` is the entry of the `config_list` that `params` were made from."""
    cap = next((params[name] for name in _CAPS if isinstance(params.get(name), int)), None)
    provider = str(config.get("api_type") or "").removesuffix("_v2")
    price = config.get("price")
    return ModelRequest(
        str(params.get("model") or config.get("model_client_cls") or "unknown"),
        partial(_input_parts, params),
        cap and cap * (params.get("n") or 1),
        _PRICE_LIST_NAMES.get(provider, provider) or None,
        (price, price) if isinstance(price, int | float) else price and (price[0], price[1]),
    )


def _input_parts(params: Params) -> Iterator[str]:
    """AG2's own strings where possible, since their token counts are remembered by their cached hashes."""
    for message in params.get("messages") or [{"content": params.get("prompt")}]:
        content = message.get("content")
        yield content if type(content) is str else text_of(content)
        if "tool_calls" in message or "function_call" in message:
            yield from [str(call.get("arguments")) for call in calls_in(message)]
    yield from map(str, [*(params.get("tools") or ()), *(params.get("functions") or ())])


def hosted_tools(params: Params) -> list[str]:
    """The tools that the provider or its client runs, with no call that AG2 could judge."""
    names = list(params.get("built_in_tools") or ())
    if params.get("web_search_options") is not None:
        names.append("web_search")
    for tool in params.get("tools") or ():
        if _field(tool, "type") not in ("function", None):
            names.append(_field(tool, "type"))
        elif _field(_field(tool, "function"), "name") == "prebuilt_google_search":
            names.append("prebuilt_google_search")
    return names


def usage_of(client: Any, response: Any, model: str) -> Usage | None:
    used = _field(response, "usage") or _asked_of(client, response)
    sent = _field(used, "prompt_tokens") or _field(used, "input_tokens") or 0
    received = _field(used, "completion_tokens") or _field(used, "output_tokens") or 0
    details = _field(used, "prompt_tokens_details") or _field(used, "input_tokens_details")
    if not (sent or received):
        return None
    # Some providers count thinking in the total only.
    received = max(received, (_field(used, "total_tokens") or 0) - sent)
    return Usage(_field(response, "model") or model, sent, received, _field(details, "cached_tokens") or 0)


def _asked_of(client: Any, response: Any) -> Any:
    try:
        return client.get_usage(response)
    except AttributeError:  # it may want the cost, which AG2 adds later
        return None


def _field(holder: Any, name: str) -> Any:
    return holder.get(name) if isinstance(holder, dict) else getattr(holder, name, None)
