"""What a model or the console may see of a conversation.

A call travels as a message before it is judged, and the PII and secrets that stop it must not travel on.
TealState also limits what a model receives.
"""

from typing import Any

from ag2_tealtiger.classic import arguments
from ag2_tealtiger.classic.agents import Agent, has_model, is_user, name_of
from ag2_tealtiger.classic.call_style import run_now
from ag2_tealtiger.classic.chats import Chat, ClassicTurn
from ag2_tealtiger.classic.identity import Identity
from ag2_tealtiger.classic.judging import Reader, Refused, author_in
from ag2_tealtiger.classic.lookup import existing_chat, proposal_of
from ag2_tealtiger.classic.messages import (
    Message,
    calls_in,
    calls_with_ids,
    is_result,
    text_in,
    tool_answered,
    with_arguments,
)
from ag2_tealtiger.patching import Original
from tealtiger.actions import GovernanceMode
from tealtiger.enforcer import Enforcer
from tealtiger.items import Item

_SYSTEM_ROLES = ("system", "developer")


def show(original: Original, agent: Agent, message: Any, sender: Agent, *rest: Any, **options: Any) -> None:
    """AG2 prints and logs a scrubbed copy."""
    if chat := existing_chat(agent, sender):
        for position, call in enumerate(calls_in(message)):
            given = text = str(call.get("arguments"))
            for guard in _enforcing(chat):
                text = guard.engine.scrub(text)
            if text != given and _is_private(chat, sender, call):
                message = with_arguments(message, position, text)
    original(message, sender, *rest, **options)


def readable_by_model(
    turn: ClassicTurn, limited: list[Identity], messages: list[Message], schemas: list[str]
) -> list[Message]:
    """The messages to send. `limited` are those whose TealState applies to this request."""
    # The agent that chooses a speaker has a chat of its own, but reads the group's messages.
    chat = turn.chat.parent.chat if turn.internal and turn.chat.parent else turn.chat
    verdicts = chat.verdicts
    if (limited or turn.internal) and verdicts.follow_a_change and turn.agent not in verdicts.checked:
        messages = _judged_again(turn, chat, messages)
    for identity in limited:
        messages = _within_limits(turn, identity, messages, schemas)
    if _enforcing(chat) and (chat.group is not None or sum(map(has_model, chat.members)) > 1):
        messages = [_without_private_calls(turn.agent, chat, message) for message in messages]
    return messages


def _judged_again(turn: ClassicTurn, chat: Chat, messages: list[Message]) -> list[Message]:
    """The policies have changed since this history was checked, and no turn has begun that would check it."""
    judged = list(messages)
    for index, message in enumerate(messages):
        if message.get("role") not in _SYSTEM_ROLES:
            author = author_in(chat, message, turn.agent, turn.sender)
            judged[index] = run_now(
                Reader(chat.blocking_style, chat, author, messages, index).checked(message)
            )
    return judged


def _without_private_calls(reader: Agent, chat: Chat, message: Message) -> Message:
    for position, (call, call_id) in enumerate(calls_with_ids(message)):
        private_to, key = chat.verdicts.private_to, (call_id, str(call.get("arguments")))
        if key not in private_to:
            proposal = proposal_of(call, call_id)
            author = proposal.agent if proposal else chat.named(message.get("name")) or "user"
            private_to[key] = author if _is_private(chat, author, call) else None
        if private_to[key] not in (None, reader):
            message = with_arguments(message, position, "{}")
    return message


def _is_private(chat: Chat, author: Agent | str, call: Message) -> bool:
    payload, _ = arguments.read(call.get("arguments"))
    for guard in _enforcing(chat):
        action = chat.identity(guard, author).action("tool_call", call.get("name"), payload)
        verdict = guard.engine.evaluate(action)
        if verdict.findings and any(violation.effect != "flag" for violation in verdict.violations):
            return True
    return False


def _enforcing(chat: Chat) -> list[Enforcer]:
    return [guard for guard in chat.guards if guard.mode is GovernanceMode.ENFORCE]


def _within_limits(
    turn: ClassicTurn, identity: Identity, messages: list[Message], schemas: list[str]
) -> list[Message]:
    if identity.guard.engine.state is None:
        return messages
    tools = [Item("system", "\n".join(schemas))] if schemas else []
    view = identity.guard.view(identity.actor, _items(turn, messages) + tools)
    if view.denial is not None:
        raise Refused(view.denial)
    kept = messages if view.keep is None else [messages[at] for at in view.keep if at < len(messages)]
    if view.shared is None:
        return kept
    start = next((index for index, message in enumerate(kept) if message.get("role") != "system"), len(kept))
    return [*kept[:start], {"role": "user", "content": view.shared}, *kept[start:]]


def _items(turn: ClassicTurn, messages: list[Message]) -> list[Item]:
    """Only what is new since the last turn is read, and the system message, which AG2 edits in place."""
    earlier, items = turn.chat.last_requests.get(turn.agent, ([], []))
    start = len(earlier) if messages[: len(earlier)] == earlier else 0
    items = items[:start] + [_item(turn, messages, index) for index in range(start, len(messages))]
    items[0] = _item(turn, messages, 0)
    turn.chat.last_requests[turn.agent] = list(messages), items
    return items


def _item(turn: ClassicTurn, messages: list[Message], index: int) -> Item:
    message = messages[index]
    role, name = message.get("role"), message.get("name")
    text = text_in(message) + "".join(
        f"{call.get('name')}{call.get('arguments')}" for call in calls_in(message)
    )
    if is_result(message):
        return Item(
            "tool", text, tool=tool_answered(message, messages, index), key=message.get("tool_call_id")
        )
    if role in _SYSTEM_ROLES:
        return Item("system", text)
    is_another_agent = name not in (None, turn.agent.name) and not is_user(turn.chat.named(name) or name)
    author = name_of(name) if is_another_agent else None
    key = ",".join(str(call.get("id")) for call in message.get("tool_calls") or ()) or None
    return Item("assistant" if role == "assistant" else "user", text, author, key=key)
