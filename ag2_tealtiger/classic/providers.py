"""What a request to a provider could cost."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from ag2_tealtiger.classic.texts import calls_with_ids, text_of
from ag2_tealtiger.providers import OUTPUT_CAPS, price_list_name
from tealtiger.actions import ModelRequest

Params = dict[str, Any]


def request_for(config: Params, params: Params) -> ModelRequest:
    """`config` is the entry of the `config_list` that `params` were made from."""
    cap = next((params[name] for name in OUTPUT_CAPS if isinstance(params.get(name), int)), None)
    provider = str(config.get("api_type") or "").removesuffix("_v2")
    price = config.get("price")
    return ModelRequest(
        str(params.get("model") or config.get("model_client_cls") or "unknown"),
        partial(_input_parts, params),
        cap and cap * (params.get("n") or 1),
        price_list_name(provider),
        (price, price) if isinstance(price, int | float) else price and (price[0], price[1]),
    )


def _input_parts(params: Params) -> Iterator[str]:
    """AG2's own strings where possible, since their token counts are remembered by their cached hashes."""
    for message in params.get("messages") or [{"content": params.get("prompt")}]:
        content = message.get("content")
        yield content if type(content) is str else text_of(content)
        if "tool_calls" in message or "function_call" in message:
            for call, _ in calls_with_ids(message):
                yield str(call.get("arguments"))
    yield from map(str, [*(params.get("tools") or ()), *(params.get("functions") or ())])


def field_of(holder: Any, name: str) -> Any:
    return holder.get(name) if isinstance(holder, dict) else getattr(holder, name, None)
