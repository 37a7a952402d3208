"""Judges one text that an agent or a user says, and gives the message that may go on in its place."""

from typing import Any

from msgspec import Struct

from ag2_tealtiger.classic.agents import Agent, guard_of, has_model
from ag2_tealtiger.classic.chats import Chat, distinct
from ag2_tealtiger.classic.pace import Pace
from ag2_tealtiger.classic.texts import Message, text_in, text_of

_PASSING_TROUBLE = {"AGENT_FROZEN", "BACKEND_UNAVAILABLE"}


class Ruling(Struct):
    text: str
    denied: bool = False
    blocked: bool = False
    """Denied for now, whatever it says."""

    def applied_to(self, message: Any) -> Any:
        """A copy with the text replaced, or the message itself if it stands."""
        if self.text == text_in(message):
            return message
        if isinstance(message, str):
            return self.text
        content = message.get("content")
        if self.denied or not isinstance(content, list):
            return {**message, "content": self.text}
        images = [
            part for part in content if isinstance(part, dict) and "text" not in part and "type" in part
        ]
        return {**message, "content": [{"type": "text", "text": self.text}, *images]}


async def judge(
    pace: Pace, chat: Chat, author: Agent | str, text: str, *, recalled: bool = False, tool: str | None = None
) -> Ruling:
    """With a `tool`, the text is judged as its result."""
    ruling = Ruling(text)
    for guard in distinct([guard_of(author), *chat.guards]) if text else ():
        action = chat.party(guard, author).action("tool_result" if tool else "message", tool, ruling.text)
        action.recalled = recalled
        # An author with a model says an approved message again. Otherwise someone who has one is handed it.
        action.recipient = None if has_model(author) and not recalled else _first_reader(chat)
        decision = await pace.decide(guard, action)
        if not decision.allowed:
            is_passing = not _PASSING_TROUBLE.isdisjoint(decision.reason_codes)
            ruling = Ruling(decision.denial, denied=True, blocked=is_passing)
            break
        if decision.modified:
            ruling.text = decision.payload
    chat.know(ruling.text)
    return ruling


def _first_reader(chat: Chat) -> str | None:
    readers = (agent.name for agent in chat.members if has_model(agent) and agent is not chat.manager)
    return next(readers, None)


def know_results(chat: Chat, reply: Message) -> None:
    """These were judged as results, so they are not judged again in either form that AG2 gives them."""
    for part in reply.get("tool_responses") or [reply]:
        chat.know(text_of(part.get("content")))
        chat.know(str(part.get("content")))
