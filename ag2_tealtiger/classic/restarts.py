"""A conversation ends when its history is cleared, and a group's can be resumed from saved messages."""

from contextlib import suppress
from typing import Any

from ag2_tealtiger.classic import finding
from ag2_tealtiger.classic.agents import Agent, seat_of
from ag2_tealtiger.classic.history import Blocked, check_history
from ag2_tealtiger.classic.pace import Pace
from ag2_tealtiger.classic.patching import Original
from ag2_tealtiger.classic.turn import enclosing_turn


def clear_history(original: Original, agent: Agent, *arguments: Any, **options: Any) -> None:
    """Whoever talks to the agent next must not inherit the approvals of the one before."""
    seat = seat_of(agent)
    remembered = [peer for peer in seat.chats if agent._oai_messages.get(peer)]
    original(*arguments, **options)
    turn = enclosing_turn()
    under_way = [outer.chat for outer in (turn, *turn.chat.outer_turns())] if turn else []
    for peer in remembered:
        chat = seat.chats.get(peer)
        if chat and not (agent._oai_messages.get(peer) or chat.is_resuming or chat in under_way):
            finding.close(chat)


async def resume(
    pace: Pace, original: Original, manager: Agent, messages: Any, *rest: Any, **options: Any
) -> Any:
    """AG2 sends all the messages round again but the last, which is left for `initiate_chat`."""
    if isinstance(messages, str):
        messages = manager.messages_from_string(messages)
    is_valid = isinstance(messages, list) and all(isinstance(message, dict) for message in messages)
    chat = finding.resumed_chat(manager, messages) if is_valid else None
    if chat is None:
        return await pace.result_of(original(manager, messages, *rest, **options))
    earlier = messages[:-1]
    with suppress(Blocked):  # the first turn checks them instead
        await check_history(pace, chat, manager.name, earlier, manager)
    chat.is_resuming = True
    try:
        return await pace.result_of(original(manager, earlier + messages[-1:], *rest, **options))
    finally:
        chat.is_resuming = False
