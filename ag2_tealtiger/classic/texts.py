"""Reads AG2's messages, whose content may be text, a list of parts, or anything else."""

import json
from typing import Any

Message = dict[str, Any]


def text_of(content: Any) -> str:
    if isinstance(content, str):
        return content
    if isinstance(content, list) and all(isinstance(part, dict) and "type" in part for part in content):
        texts = [str(part["text"]) for part in content if "text" in part]
        return "\n".join(texts or [f"<{part['type']}>" for part in content])
    return "" if content is None else json.dumps(content, default=str, ensure_ascii=False)


def text_in(message: Message | str) -> str:
    return message if isinstance(message, str) else text_of(message.get("content"))


def is_result(message: Message | str) -> bool:
    return isinstance(message, dict) and message.get("role") in ("tool", "function")


def parts_of(message: Message) -> list[Message]:
    """The message, and each result that it bundles."""
    return [message, *(message.get("tool_responses") or ())]


def calls_with_ids(message: object) -> list[tuple[Message, str | None]]:
    """The name and arguments of each call, and its id. Given both kinds, AG2 runs only the legacy one."""
    if not isinstance(message, dict):
        return []
    if legacy := message.get("function_call"):
        return [(legacy, None)]
    return [(call.get("function", {}), call.get("id")) for call in message.get("tool_calls") or ()]


def calls_in(message: object) -> list[Message]:
    return [call for call, _ in calls_with_ids(message)]


def tool_answered(result: Message, history: list[Message], position: int) -> str:
    """The tool whose result this is. Its call is in the last message before `position` that is no result."""
    before = (history[index] for index in reversed(range(position)))
    proposal = next((message for message in before if not is_result(message)), {})
    for call in proposal.get("tool_calls") or ():
        if call.get("id") == result.get("tool_call_id"):
            return str(call.get("function", {}).get("name"))
    return str(result.get("name") or "unknown")
