"""Judges each message on its way out, unless it was judged in its author's turn."""

from typing import Any

from ag2_tealtiger.classic import summaries
from ag2_tealtiger.classic.agents import Agent, seat_of
from ag2_tealtiger.classic.chats import Chat
from ag2_tealtiger.classic.finding import chat_between
from ag2_tealtiger.classic.history import Reader
from ag2_tealtiger.classic.messages import Ruling, judge
from ag2_tealtiger.classic.pace import ASYNC, Pace, run_now
from ag2_tealtiger.classic.patching import Original
from ag2_tealtiger.classic.texts import is_result, text_in


async def judge_outgoing(
    pace: Pace, chat: Chat, sender: Agent, message: Any, recipient: Agent
) -> tuple[Any, Ruling]:
    """What an agent says now is judged even if it has been said before."""
    ruling = Ruling("")
    if not is_result(message):
        ruling = await judge(pace, chat, sender, text_in(message))
        message = ruling.applied_to(message)
    if isinstance(message, dict):  # it may hold results that no governed tool gave
        history = sender._oai_messages.get(recipient, [])
        message = await Reader(pace, chat, sender, history, len(history)).checked(message)
        if isinstance(content := message.get("content"), dict):  # a group passes it on as text
            chat.know(str(content))
    return message, ruling


def send(chat: Chat, sender: Agent, message: Any, recipient: Agent) -> Any:
    """The message to send. The user's hooks have had it by now."""
    if not _is_cleared(chat, sender, message, recipient):
        message = run_now(_judged(chat.blocking_pace, chat, sender, message, recipient))
    seat_of(sender).cleared.pop(recipient, None)
    return message


def a_send(
    original: Original, agent: Agent, message: Any, recipient: Agent, *rest: Any, **options: Any
) -> Any:
    """Judges without blocking the loop. A chat recurses, so a cleared message adds no frame of ours."""
    chat = chat_between(agent, recipient)
    if chat is None or _is_cleared(chat, agent, message, recipient):
        return original(message, recipient, *rest, **options)

    async def judge_and_send() -> None:
        chat.is_async = True
        judged = await _judged(ASYNC, chat, agent, message, recipient)
        seat_of(agent).cleared[recipient] = text_in(judged)
        await original(judged, recipient, *rest, **options)

    return judge_and_send()


async def _judged(pace: Pace, chat: Chat, sender: Agent, message: Any, recipient: Agent) -> Any:
    await summaries.follow_carryover(pace, chat, sender, text_in(message))
    message, _ = await judge_outgoing(pace, chat, sender, message, recipient)
    return message


def _is_cleared(chat: Chat, sender: Agent, message: Any, recipient: Agent) -> bool:
    """It was judged in its turn, or a manager is passing it on."""
    if chat.is_resuming or (chat.parent and chat.parent.internal):
        return True
    if sender is chat.manager:
        return chat.is_known(text_in(message)) or is_result(message)
    return seat_of(sender).cleared.get(recipient) == text_in(message)
