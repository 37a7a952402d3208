"""A request to a provider: what it could cost, what it did cost, and the tools that the provider runs."""

from collections.abc import Iterator
from contextvars import ContextVar
from functools import partial
from typing import Any

from ag2_tealtiger.classic.chats import Identity
from ag2_tealtiger.classic.judging import Refused
from ag2_tealtiger.classic.messages import calls_in, field_of, text_of
from ag2_tealtiger.patching import Original, Patch, PatchTable
from ag2_tealtiger.providers import OUTPUT_CAPS, price_list_name
from tealtiger.actions import ModelRequest, Usage

Params = dict[str, Any]

_RUN_ON_THIS_MACHINE = ("shell", "apply_patch", "apply_patch_async")

_overheard: ContextVar[dict[str, Any] | None] = ContextVar("tealtiger_classic_usage", default=None)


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
        yield text_of(field_of(message, "content"))
        for call in calls_in(message):
            yield str(call.get("arguments"))
    yield from map(str, [*(params.get("tools") or ()), *(params.get("functions") or ())])


class Meter:
    """Sends one request. AG2 drops the cached tokens of streams and of Anthropic, so it asks their SDKs."""

    def __init__(self, client: Any) -> None:
        self._client = client
        self._counts: dict[str, Any] = {}

    def create(self, params: Params) -> Any:
        kind = type(self._client).__name__
        if kind == "AnthropicClient":
            listener = _listener_on(self._client._client.messages)
        elif kind == "OpenAIClient" and params.get("stream"):
            listener = _listener_on(self._client._oai_client.chat.completions)
        else:
            return self._client.create(params)
        listener.add_user(self)
        token = _overheard.set(self._counts)
        try:
            return self._client.create(params)
        finally:
            _overheard.reset(token)
            listener.remove_user(self)

    def usage(self, response: Any, model: str) -> Usage | None:
        try:
            counts = self._counts or field_of(response, "usage") or self._client.get_usage(response)
            return usage_in(counts, str(field_of(response, "model") or model))
        except Exception:  # a user's client may need the cost, which AG2 adds later, or report anything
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
    return Usage(model, int(sent), int(received), int(cached), int(written)) if sent or received else None


def _listener_on(resource: Any) -> PatchTable:
    """It wraps one SDK client's methods, and only while a governed request is using them."""
    reason = "AG2 drops some of the counts that the SDK reports."
    rows = [
        Patch(resource, name, _overhear, reason) for name in ("create", "parse") if hasattr(resource, name)
    ]
    listener: PatchTable = vars(resource).setdefault("_tealtiger", PatchTable(*rows))
    return listener


def _overhear(original: Original, *arguments: Any, **params: Any) -> Any:
    answer, counts = original(*arguments, **params), _overheard.get()
    if counts is None:
        return answer
    return (_noted(chunk, counts) for chunk in answer) if params.get("stream") else _noted(answer, counts)


def _noted(answer: Any, counts: dict[str, Any]) -> Any:
    """A stream's counts are running totals, and may come in different chunks."""
    usage = field_of(answer, "usage") or field_of(field_of(answer, "message"), "usage")
    counts.update({name: value for name, value in dict(usage or ()).items() if value})
    return answer


def refuse_unsafe_tools(identity: Identity, params: Params) -> None:
    """A provider or its client runs these tools with no call that AG2 could judge."""
    guard, engine = identity.guard, identity.guard.engine
    for tool in _provider_tools(params):
        for name in identity.enforced_names:
            is_local = tool in _RUN_ON_THIS_MACHINE
            if engine.needs_to_see(name, tool) or (is_local and engine.may_withhold("tool_call", name, tool)):
                reason = (
                    "The model's client would run this out of a policy's reach. Remove it from llm_config."
                )
                raise Refused(
                    guard.note(
                        identity.actor, "model_call", "TOOL_NOT_ALLOWED", reason, denied=True, tool=tool
                    )
                )


def record_tool_use(identity: Identity, params: Params, response: Any) -> None:
    for tool in _provider_tools(params):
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
    return any(tool.startswith(str(field_of(item, "type")).removesuffix("_call")) for item in output)


def _provider_tools(params: Params) -> list[str]:
    names = list(params.get("built_in_tools") or ())
    if params.get("web_search_options") is not None:
        names.append("web_search")
    for tool in params.get("tools") or ():
        if field_of(tool, "type") not in ("function", None):
            names.append(field_of(tool, "type"))
        elif field_of(field_of(tool, "function"), "name") == "prebuilt_google_search":
            names.append("prebuilt_google_search")
    return list(map(str, names))
