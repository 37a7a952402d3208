"""A chat's summary: a model may write it, and the next chat may open with it."""

from collections import deque
from typing import Any, NamedTuple

from ag2_tealtiger.classic.agents import Agent
from ag2_tealtiger.classic.chats import Chat
from ag2_tealtiger.classic.finding import existing_chat, turn_of
from ag2_tealtiger.classic.messages import judge
from ag2_tealtiger.classic.pace import Pace, run_now
from ag2_tealtiger.classic.patching import Original
from ag2_tealtiger.classic.texts import text_in
from ag2_tealtiger.classic.turn import Turn, during
from tealtiger.actions import Actor

_DISTINCTIVE_LENGTH = 20
"""Any chat could end with a shorter text."""


class _Summary(NamedTuple):
    text: str
    source: Actor


_recent: deque[_Summary] = deque(maxlen=256)


def reflect(
    original: Original,
    agent: Agent,
    prompt: str,
    messages: Any,
    llm_agent: Agent = None,
    *rest: Any,
    **options: Any,
) -> Any:
    """A summary is written with the recipient's model, if it has one, so it is the recipient's message."""
    author = llm_agent if getattr(llm_agent, "client", None) is not None else agent
    chat = existing_chat(agent, llm_agent or agent) or getattr(turn_of(agent), "chat", None)
    turn = chat and Turn(author, chat, summarising=True)
    with during(turn):
        summary = original(prompt, messages, llm_agent, *rest, **options)
    if not turn or turn.refusal or summary is None:
        return summary
    return run_now(judge(turn.chat.blocking_pace, turn.chat, author, text_in(summary))).applied_to(summary)


def summarize(
    original: Original, agent: Agent, method: Any, settings: Any, recipient: Agent = None, **options: Any
) -> Any:
    summary, chat = original(method, settings, recipient, **options), existing_chat(agent, recipient)
    if chat is not None and isinstance(summary, str) and len(summary.strip()) >= _DISTINCTIVE_LENGTH:
        for guard in chat.guards:
            if guard.engine.state is not None:
                _recent.append(_Summary(summary.strip(), chat.actor(guard, agent)))
    return summary


async def follow_carryover(pace: Pace, chat: Chat, sender: Agent, text: str) -> None:
    """A message that quotes an earlier chat's summary brings that chat's taint."""
    for guard in chat.guards:
        if guard.engine.state is not None:
            target = chat.actor(guard, sender)
            for summary in list(_recent):
                if summary.text in text and summary.source.conversation != target.conversation:
                    await pace.use_store(guard, guard.carry_over, summary.source, target)
