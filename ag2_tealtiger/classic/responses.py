"""Classic's two clients of the Responses API, which have the provider keep one history for all their chats.

The model would go on reading what TealState has evicted, or what an earlier chat brought in. Where a policy
rests on what the model has read, each request therefore carries its own history, and names no other.
"""

from collections.abc import Callable, Sequence
from copy import copy
from functools import partial
from typing import Any

from ag2_tealtiger import hosted
from ag2_tealtiger.classic.identity import Identity
from ag2_tealtiger.classic.judging import Refused
from ag2_tealtiger.classic.messages import Message, calls_with_ids
from ag2_tealtiger.classic.providers import RUN_ON_THIS_MACHINE, Params

_CONVERT = "_normalize_messages_for_responses_api"
_CHAIN = ("previous_response_id", "_previous_response_id")
_PARTS = ("text", "input_text", "output_text", "input_image", "image", "image_url", "image_params")
_NEEDS_HISTORY = (
    "This tool needs the history that the provider keeps, where the policies on context cannot see it."
    " Register a function in its place."
)


def create_for(identities: Sequence[Identity], client: Any, params: Params) -> Callable[[Params], Any]:
    """What makes this request. It refuses one that cannot do without the provider's history."""
    has_chain = hasattr(client, _CONVERT)
    for identity in identities:
        guard, names = identity.guard, identity.enforced_names
        if not any(map(guard.engine.follows_history, names)):
            continue
        local = next((tool for tool in hosted.tools_in(params) if tool in RUN_ON_THIS_MACHINE), None)
        if hosted.names_stored_history(params) or (has_chain and local):
            reason = _NEEDS_HISTORY if local else hosted.STORED_HISTORY
            note = partial(guard.note, denied=True, tool=local)
            raise Refused(note(identity.actor, "model_call", "HISTORY_NOT_VISIBLE", reason))
        if has_chain:
            return partial(_create_afresh, client)
    is_stale = has_chain and _holds_stale_text(identities, client, params)
    return partial(_create_afresh, client) if is_stale else partial(client.create)


def _holds_stale_text(identities: Sequence[Identity], client: Any, params: Params) -> bool:
    """Whether the provider's history began under other policies, which may have let more through."""
    digests = [
        identity.guard.engine.digest
        for identity in identities
        for name in identity.enforced_names
        if identity.guard.engine.may_withhold("message", name)
    ]
    earlier, vars(client)["_tealtiger_policies"] = vars(client).get("_tealtiger_policies", []), digests
    is_begun = any(getattr(client, name, None) for name in _CHAIN)
    has_local_tools = any(tool in RUN_ON_THIS_MACHINE for tool in hosted.tools_in(params))
    return bool(digests) and digests != earlier and is_begun and not has_local_tools


def _create_afresh(client: Any, params: Params) -> Any:
    """On a copy, since other threads may be using the client."""
    fresh = copy(client)
    methods = {"_get_delta_messages": list, _CONVERT: partial(_input_of, client)}
    vars(fresh).update(methods, **{name: None for name in _CHAIN if hasattr(client, name)})
    response = fresh.create(params)
    vars(client).update({name: value for name, value in vars(fresh).items() if name not in methods})
    return response


def _input_of(client: Any, messages: list[Message], **options: Any) -> list[Message]:
    """AG2 would send a result without its call, which it expects the provider to have kept."""
    items: list[Message] = []
    for message in messages:
        content = message.get("content")
        if isinstance(content, list):  # The rest are notes of what the provider ran.
            content = [part for part in content if not isinstance(part, dict) or part.get("type") in _PARTS]
        if content or message.get("role") == "tool":
            items += getattr(client, _CONVERT)([{**message, "content": content}], **options)
        for call, call_id in calls_with_ids(message):
            fields = {"call_id": call_id, "name": call.get("name"), "arguments": call.get("arguments")}
            items.append({"type": "function_call", **fields})
    return items
