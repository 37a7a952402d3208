"""A call travels as a message before it is judged. The PII and secrets that stop it must not travel on."""

from copy import deepcopy
from typing import Any

from ag2_tealtiger.classic import arguments
from ag2_tealtiger.classic.agents import Agent, has_model
from ag2_tealtiger.classic.chats import Chat
from ag2_tealtiger.classic.finding import existing_chat
from ag2_tealtiger.classic.patching import Original
from ag2_tealtiger.classic.proposals import proposal_of
from ag2_tealtiger.classic.texts import Message, calls_in, calls_with_ids
from tealtiger.actions import GovernanceMode
from tealtiger.governor import Governor


def show(original: Original, agent: Agent, message: Any, sender: Agent, *rest: Any, **options: Any) -> None:
    """AG2 prints and logs a scrubbed copy."""
    chat = existing_chat(agent, sender)
    original(_scrubbed(chat, sender, message) if chat else message, sender, *rest, **options)


def _scrubbed(chat: Chat, sender: Agent, message: Any) -> Any:
    for position, call in enumerate(calls_in(message)):
        given = text = str(call.get("arguments"))
        for guard in _enforcing(chat):
            text = guard.engine.scrub(text)
        if text != given and _is_private(chat, sender, call):
            message = _with_arguments(message, position, text)
    return message


def hidden_from(reader: Agent, chat: Chat, messages: list[Message]) -> list[Message]:
    """A request in which such calls of other agents have no arguments."""
    has_others = chat.group is not None or sum(map(has_model, chat.members)) > 1
    if not (has_others and _enforcing(chat)):
        return messages
    return [
        _hidden_from(reader, chat, message)
        if "tool_calls" in message or "function_call" in message
        else message
        for message in messages
    ]


def _hidden_from(reader: Agent, chat: Chat, message: Message) -> Message:
    for position, (call, call_id) in enumerate(calls_with_ids(message)):
        key = (call_id, str(call.get("arguments")))
        if key not in chat.private_to:
            proposal = proposal_of(call, call_id)
            author = proposal.agent if proposal else chat.named(message.get("name")) or "user"
            chat.private_to[key] = author if _is_private(chat, author, call) else None
        if chat.private_to[key] not in (None, reader):
            message = _with_arguments(message, position, "{}")
    return message


def _is_private(chat: Chat, author: Agent | str, call: Message) -> bool:
    payload, _ = arguments.read(call.get("arguments"))
    for guard in _enforcing(chat):
        verdict = guard.engine.evaluate(
            chat.party(guard, author).action("tool_call", call.get("name"), payload)
        )
        if verdict.findings and any(violation.effect != "flag" for violation in verdict.violations):
            return True
    return False


def _enforcing(chat: Chat) -> list[Governor]:
    return [guard for guard in chat.guards if guard.mode is GovernanceMode.ENFORCE]


def _with_arguments(message: Message, position: int, text: str) -> Message:
    message = deepcopy(message)
    calls_in(message)[position]["arguments"] = text
    return message
