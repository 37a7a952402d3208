"""Judges what agents and users say, and history that arrives already written. Each text is judged once."""

from typing import Any

from msgspec import Struct

from ag2_tealtiger.classic.chats import Agent, Chat, distinct, guard_of, has_model, seat_of
from ag2_tealtiger.classic.pace import decide
from ag2_tealtiger.classic.texts import Message, is_result, text_in, text_of, tool_answered
from tealtiger.actions import Action, Kind
from tealtiger.names import MAX_NAME_LENGTH

_PASSING_TROUBLE = {"AGENT_FROZEN", "BACKEND_UNAVAILABLE"}


class Ruling(Struct):
    text: str
    denied: bool = False
    blocked: bool = False
    """Denied for now, whatever it says."""


class Blocked(Exception):
    """History cannot be checked now. It is left as it is, and the turn is refused with this denial."""


def rewritten(message: Any, ruling: Ruling) -> Any:
    """A copy with the text replaced, or the message itself if it stands."""
    if ruling.text == text_in(message):
        return message
    if isinstance(message, str):
        return ruling.text
    content, changed = dict(message).get("content"), dict(message, content=ruling.text)
    if isinstance(content, list) and not ruling.denied:
        images = [
            part for part in content if isinstance(part, dict) and "text" not in part and "type" in part
        ]
        changed["content"] = [{"type": "text", "text": ruling.text}, *images]
    return changed


async def judge(
    blocking: bool,
    chat: Chat,
    author: Agent | str,
    text: str,
    *,
    recalled: bool = False,
    kind: Kind = "message",
    tool: str | None = None,
) -> Ruling:
    ruling = Ruling(text)
    for guard in distinct([guard_of(author), *chat.guards]) if text else ():
        action = Action(kind, chat.actor(guard, author), tool, ruling.text, recalled=recalled)
        action.recipient = _recipient(chat, author, recalled)
        decision = await decide(blocking, guard, action)
        if not decision.allowed:
            ruling = Ruling(decision.denial, True, not _PASSING_TROUBLE.isdisjoint(decision.reason_codes))
            break
        if decision.modified:
            ruling.text = decision.payload
    chat.known[ruling.text] = ruling.text
    return ruling


def know_results(chat: Chat, reply: Message) -> None:
    """These were judged as results, so they are not judged again in either form that AG2 gives them."""
    for part in reply.get("tool_responses") or [reply]:
        content = part.get("content")
        for text in (text_of(content), str(content)):
            chat.known[text] = text


def _recipient(chat: Chat, author: Agent | str, recalled: bool) -> str | None:
    """An author with a model says an approved message again. Otherwise someone who has one is handed it."""
    if has_model(author) and not recalled:
        return None
    return next(
        (agent.name for agent in chat.members if has_model(agent) and agent is not chat.manager), None
    )


async def check_history(
    blocking: bool, chat: Chat, owner: Agent, history: list[Message], peer: Agent
) -> None:
    """Replace, in place, what may not be read. Without a `peer`, a user's last message is a new one."""
    checked = chat.checked.setdefault(owner, [])
    if history[: len(checked)] != checked:
        checked.clear()
    for index in range(len(checked), len(history)):
        message = history[index]
        is_last = peer is None and index == len(history) - 1 and not chat.judged_elsewhere
        is_new = is_last and message.get("role", "user") == "user"
        if is_new or not _is_known(chat, message):
            reader = _Reader(blocking, chat, _author(chat, message, owner, peer), history, index, is_new)
            history[index] = await reader.checked(message)
        checked.append(history[index])


async def judge_outgoing(
    blocking: bool, chat: Chat, sender: Agent, message: Any, recipient: Agent
) -> tuple[Any, Ruling]:
    """What an agent says now is judged even if it has been said before."""
    ruling = Ruling("")
    if not is_result(message):
        ruling = await judge(blocking, chat, sender, text_in(message))
        message = rewritten(message, ruling)
    if isinstance(message, dict):  # it may hold results that no governed tool gave
        history = sender._oai_messages.get(recipient, [])
        message = await _Reader(blocking, chat, sender, history, len(history), is_stored=False).checked(
            message
        )
        if isinstance(content := message.get("content"), dict):  # a group passes it on as text
            chat.known[str(content)] = str(content)
    return message, ruling


def is_cleared(chat: Chat, sender: Agent, message: Any, recipient: Agent) -> bool:
    """It was judged in its turn, or a manager is passing it on."""
    if (chat.parent and chat.parent.internal) or id(message) in chat.replayed:
        return True
    text = text_in(message)
    if sender is chat.manager:
        return chat.known.get(text) == text or is_result(message)
    return seat_of(sender).cleared.get(recipient) == text


def _is_known(chat: Chat, message: Message) -> bool:
    parts = message.get("tool_responses") or ()
    texts = [text_in(part) for part in (parts if parts and is_result(message) else [message, *parts])]
    return all(chat.known.get(text) == text for text in texts)


def _author(chat: Chat, message: Message, owner: Agent, peer: Agent) -> Agent | str:
    """Only a group's manager stamps names. Between two agents, the role says who spoke."""
    name = message.get("name")
    if chat.manager is None and message.get("role") == "assistant":
        return owner
    if chat.manager is None and peer is not None:
        return peer
    is_usable = isinstance(name, str) and name.isprintable() and 0 < len(name) <= MAX_NAME_LENGTH
    return chat.named(name) or (name if is_usable and name != "*" and not is_result(message) else "user")


class _Reader(Struct):
    """Judges each text of the message at one position in a history, unless the text is known."""

    blocking: bool
    chat: Chat
    author: Agent | str
    history: list[Message]
    position: int
    is_new: bool = False
    is_stored: bool = True

    async def checked(self, message: Message) -> Any:
        responses = message.get("tool_responses") or []
        answers = [await self._checked_text(response, "tool_result") for response in responses]
        if answers != responses:
            message = {**message, "tool_responses": answers}
            if is_result(message):
                message["content"] = "\n\n".join(map(text_in, answers))
        if responses and is_result(message):
            return message
        return await self._checked_text(message, "tool_result" if is_result(message) else "message")

    async def _checked_text(self, part: Message, kind: Kind) -> Any:
        chat, text = self.chat, text_in(part)
        if text in chat.known and not self.is_new:
            return rewritten(part, Ruling(chat.known[text], denied=True))
        tool = tool_answered(part, self.history, self.position) if kind == "tool_result" else None
        ruling = await judge(
            self.blocking, chat, self.author, text, recalled=not self.is_new, kind=kind, tool=tool
        )
        if not ruling.blocked:
            chat.known[text] = ruling.text
        elif self.is_stored:
            raise Blocked(ruling.text)
        return rewritten(part, ruling)
