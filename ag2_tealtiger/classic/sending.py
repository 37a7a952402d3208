"""Judges each message on its way out, unless it was judged in its author's turn."""

from typing import Any

from ag2_tealtiger.classic.agents import Agent
from ag2_tealtiger.classic.call_style import ASYNC, CallStyle, run_now
from ag2_tealtiger.classic.chats import Chat, binding_of
from ag2_tealtiger.classic.judging import judge_outgoing
from ag2_tealtiger.classic.lifecycle import follow_carryover
from ag2_tealtiger.classic.lookup import chat_between, existing_chat
from ag2_tealtiger.classic.messages import is_result, text_in
from ag2_tealtiger.patching import Original


def judge_before_send(sender: Agent, message: Any, recipient: Agent, silent: bool) -> Any:
    """The last of the sender's `process_message_before_send` hooks. It gives the message to send."""
    if chat := existing_chat(sender, recipient):
        if not _is_cleared(chat, sender, message, recipient):
            message = run_now(_judged(chat.blocking_style, chat, sender, message, recipient))
        binding_of(sender).cleared.pop(recipient, None)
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
        binding_of(agent).cleared[recipient] = text_in(judged)
        await original(judged, recipient, *rest, **options)

    return judge_and_send()


async def _judged(style: CallStyle, chat: Chat, sender: Agent, message: Any, recipient: Agent) -> Any:
    await follow_carryover(style, chat, sender, text_in(message))
    message, _ = await judge_outgoing(style, chat, sender, message, recipient)
    return message


def _is_cleared(chat: Chat, sender: Agent, message: Any, recipient: Agent) -> bool:
    """It was judged in its turn, or a manager is passing it on."""
    if chat.is_resuming or (chat.parent and chat.parent.internal):
        return True
    if sender is chat.manager:
        return chat.verdicts.is_known(text_in(message)) or is_result(message)
    return binding_of(sender).cleared.get(recipient) == text_in(message)
