"""Checks messages that arrive already written. Each text is judged once in a conversation."""

from typing import Any

from msgspec import Struct

from ag2_tealtiger.classic.agents import Agent
from ag2_tealtiger.classic.chats import Chat
from ag2_tealtiger.classic.messages import Ruling, judge
from ag2_tealtiger.classic.pace import Pace
from ag2_tealtiger.classic.texts import Message, is_result, parts_of, text_in, tool_answered
from tealtiger.names import MAX_NAME_LENGTH


class Blocked(Exception):
    """The turn is refused with this denial. History that could not be checked is left as it is."""


async def check_history(pace: Pace, chat: Chat, owner: Agent, history: list[Message], peer: Agent) -> None:
    """Replace, in place, what may not be read. Without a `peer`, a user's last message is a new one."""
    checked = chat.checked.setdefault(owner, [])
    if history[: len(checked)] != checked:
        checked.clear()
    for index in range(len(checked), len(history)):
        message = history[index]
        is_last = peer is None and index == len(history) - 1 and not chat.judged_elsewhere
        is_new = is_last and message.get("role", "user") == "user"
        if is_new or not _is_known(chat, message):
            reader = Reader(pace, chat, _author(chat, message, owner, peer), history, index, is_new)
            history[index] = await reader.checked(message)
        checked.append(history[index])


def _is_known(chat: Chat, message: Message) -> bool:
    parts = (is_result(message) and message.get("tool_responses")) or parts_of(message)
    return "context" not in message and all(chat.is_known(text_in(part)) for part in parts)


def _author(chat: Chat, message: Message, owner: Agent, peer: Agent) -> Agent | str:
    """Only a group's manager stamps names. Between two agents, the role says who spoke."""
    name = message.get("name")
    if chat.manager is None and message.get("role") == "assistant":
        return owner
    if chat.manager is None and peer is not None:
        return peer
    is_usable = isinstance(name, str) and name.isprintable() and 0 < len(name) <= MAX_NAME_LENGTH
    return chat.named(name) or (name if is_usable and name != "*" and not is_result(message) else "user")


class Reader(Struct):
    """Judges each unknown text of the message at one position in a history, or about to join its end."""

    pace: Pace
    chat: Chat
    author: Agent | str
    history: list[Message]
    position: int
    is_new: bool = False

    async def checked(self, message: Message) -> Any:
        if isinstance(values := message.get("context"), dict):  # they fill a template in the content
            context = {name: (await self._part({"content": values[name]}))["content"] for name in values}
            message = message if context == values else {**message, "context": context}
        responses = message.get("tool_responses") or []
        answers = [await self._result(response) for response in responses]
        if answers != responses:
            message = {**message, "tool_responses": answers}
            if is_result(message):
                message["content"] = "\n\n".join(map(text_in, answers))
        if not is_result(message):
            return await self._part(message)
        return message if responses else await self._result(message)

    async def _result(self, result: Message) -> Any:
        return await self._part(result, tool_answered(result, self.history, self.position))

    async def _part(self, part: Message, tool: str | None = None) -> Any:
        chat, text = self.chat, text_in(part)
        if text in chat.known and not self.is_new:
            return Ruling(chat.known[text], denied=True).applied_to(part)
        ruling = await judge(self.pace, chat, self.author, text, recalled=not self.is_new, tool=tool)
        if not ruling.blocked:
            chat.known[text] = ruling.text
        elif self.position < len(self.history):  # a passing denial must not replace it for good
            raise Blocked(ruling.text)
        return ruling.applied_to(part)
