"""Reads AG2's messages, whose content may be text, a list of parts, or anything else."""

import json
from copy import deepcopy
from typing import Any

Message = dict[str, Any]


def text_of(content: Any) -> str:
    if isinstance(content, str):
        return content
    if isinstance(content, list) and all(isinstance(part, dict) and "type" in part for part in content):
        texts = [str(part["text"]) for part in content if "text" in part]
        return "\n".join(texts or [f"<{part['type']}>" for part in content])
    try:
        return "" if content is None else json.dumps(content, default=str, ensure_ascii=False)
    except (TypeError, ValueError):  # it has a key that JSON lacks, or it holds itself
        return str(content)


def text_in(message: object) -> str:
    """A reply function may answer with any object, which is then its own content."""
    return text_of(message.get("content") if isinstance(message, dict) else message)


def field_of(holder: Any, name: str) -> Any:
    return holder.get(name) if isinstance(holder, dict) else getattr(holder, name, None)


def is_result(message: object) -> bool:
    return isinstance(message, dict) and message.get("role") in ("tool", "function")


def parts_of(message: Message) -> list[Message]:
    """The message, and each result that it bundles."""
    return [message, *(field_of(message, "tool_responses") or ())]


def calls_with_ids(message: object) -> list[tuple[Message, str | None]]:
    """The name and arguments of each call, and its id. Given both kinds, AG2 runs only the legacy one."""
    if not isinstance(message, dict):
        return []
    if legacy := message.get("function_call"):
        return [(legacy, None)]
    calls = message.get("tool_calls") or ()
    return [(call.get("function") or {}, call.get("id")) for call in calls if isinstance(call, dict)]


def calls_in(message: object) -> list[Message]:
    return [call for call, _ in calls_with_ids(message)]


def with_arguments(message: Message, position: int, text: str) -> Message:
    message = deepcopy(message)
    calls_in(message)[position]["arguments"] = text
    return message


def tool_answered(result: Message, history: list[Message], position: int) -> str:
    """The tool whose result this is. Its call is in the last message before `position` that is no result."""
    before = (history[index] for index in reversed(range(position)))
    proposal = next((message for message in before if not is_result(message)), {})
    for call, call_id in calls_with_ids(proposal):
        if call_id == result.get("tool_call_id"):
            return str(call.get("name"))
    return str(result.get("name") or "unknown")
