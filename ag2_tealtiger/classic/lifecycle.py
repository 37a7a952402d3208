"""How one conversation leads to the next: cleared history, resumed groups, and summaries."""

from contextlib import suppress
from typing import Any

from ag2_tealtiger.classic import lookup
from ag2_tealtiger.classic.agents import Agent, history_of
from ag2_tealtiger.classic.call_style import CallStyle, run_now
from ag2_tealtiger.classic.chats import (
    NO_SCOPE,
    Chat,
    ClassicTurn,
    binding_if_any,
    binding_of,
    during,
    enclosing_turn,
)
from ag2_tealtiger.classic.judging import Refused, check_history, judge
from ag2_tealtiger.classic.messages import Message, text_in
from ag2_tealtiger.patching import Original
from tealtiger.actions import Actor
from tealtiger.cache import BoundedCache

_DISTINCTIVE_LENGTH = 20
"""Any chat could end with a shorter text."""

_recent_summaries: BoundedCache[tuple[str, Actor], None] = BoundedCache(256)


def clear_history(original: Original, agent: Agent, *arguments: Any, **options: Any) -> None:
    """Whoever talks to the agent next must not inherit the approvals of the one before."""
    remembered = {peer: chat for peer, chat in binding_of(agent).chats.items() if history_of(agent, peer)}
    original(*arguments, **options)
    turn = enclosing_turn()
    under_way = [outer.chat for outer in (turn, *turn.chat.outer_turns())] if turn else []
    for peer, chat in remembered.items():
        if not (history_of(agent, peer) or chat.is_resuming or chat in under_way):
            lookup.close(chat)


async def resume(
    style: CallStyle, original: Original, manager: Agent, messages: Any, *rest: Any, **options: Any
) -> Any:
    """AG2 sends all the messages round again but the last, which is left for `initiate_chat`."""
    if isinstance(messages, str):
        messages = manager.messages_from_string(messages)
    is_valid = isinstance(messages, list) and all(isinstance(message, dict) for message in messages)
    chat = _resumed_chat(manager, messages) if is_valid else None
    if chat is None:
        return await style.result_of(original(manager, messages, *rest, **options))
    earlier = messages[:-1]
    with suppress(Refused):  # the first turn checks them instead
        await check_history(style, chat, manager.name, earlier, manager)
    chat.is_resuming = True
    try:
        return await style.result_of(original(manager, earlier + messages[-1:], *rest, **options))
    finally:
        chat.is_resuming = False


def _resumed_chat(manager: Agent, messages: list[Message]) -> Chat | None:
    """It goes on from the members' earlier group chat only if the messages begin with all of that one's."""
    bindings = filter(None, map(binding_if_any, [manager, *manager.groupchat.agents]))
    groups = dict.fromkeys(chat for binding in bindings for chat in binding.chats.values() if chat.manager)
    chat, said = lookup.new_chat(manager, manager), _texts(messages)
    for earlier in groups:
        start = _texts(earlier.manager.groupchat.messages)
        if chat and chat.scope in (NO_SCOPE, earlier.scope) and start and said[: len(start)] == start:
            chat.scope, chat.conversation, chat.turns = earlier.scope, earlier.conversation, earlier.turns
            if set(chat.guards) <= set(earlier.guards):
                chat.verdicts.known = earlier.verdicts.known
                chat.verdicts.standings = earlier.verdicts.standings
    return chat


def _texts(messages: list[Message]) -> list[str]:
    return [text for text in map(text_in, messages) if text not in ("", "None")]


def reflect(
    original: Original, agent: Agent, prompt: str, messages: Any, llm_agent: Agent = None, **options: Any
) -> Any:
    """A summary is written with the recipient's model, if it has one, so it is the recipient's message."""
    author = llm_agent if getattr(llm_agent, "client", None) is not None else agent
    chat = lookup.existing_chat(agent, llm_agent or agent) or getattr(lookup.turn_of(agent), "chat", None)
    turn = chat and ClassicTurn(author, chat, summarising=True)
    with during(turn):
        summary = original(prompt, messages, llm_agent, **options)
    if not turn or turn.refusal or summary is None:
        return summary
    return run_now(judge(turn.chat.blocking_style, turn.chat, author, text_in(summary))).applied_to(summary)


def summarize(
    original: Original, agent: Agent, method: Any, settings: Any, recipient: Agent = None, **options: Any
) -> Any:
    summary, chat = original(method, settings, recipient, **options), lookup.existing_chat(agent, recipient)
    if chat is not None and isinstance(summary, str) and len(summary.strip()) >= _DISTINCTIVE_LENGTH:
        for guard in chat.guards:
            if guard.engine.state is not None:
                _recent_summaries.put((summary.strip(), chat.actor(guard, agent)), None)
    return summary


async def follow_carryover(style: CallStyle, chat: Chat, sender: Agent, text: str) -> None:
    """A message that quotes an earlier chat's summary brings that chat's taint."""
    for guard in chat.guards:
        if guard.engine.state is not None:
            target = chat.actor(guard, sender)
            for summary, source in list(_recent_summaries):
                if summary in text and source.conversation != target.conversation:
                    await style.use_store(guard, guard.carry_over, source, target)
