"""The ways into a turn, and how a turn follows its work onto AG2's threads."""

from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

from ag2_tealtiger.classic import remote
from ag2_tealtiger.classic.agents import Agent, is_remote, seat_of
from ag2_tealtiger.classic.finding import chat_for
from ag2_tealtiger.classic.pace import Pace
from ag2_tealtiger.classic.patching import Original
from ag2_tealtiger.classic.turn import Turn, current_turn, during
from ag2_tealtiger.classic.turn_taking import take_turn


async def generate_reply(
    pace: Pace,
    original: Original,
    agent: Agent,
    messages: Any = None,
    sender: Agent = None,
    *rest: Any,
    **options: Any,
) -> Any:
    ask = _asker(pace, original, sender, rest, options)
    chat = None if messages is None and sender is None else chat_for(agent, sender, messages)
    if chat is None:
        return await ask(messages)
    return await take_turn(Turn(agent, chat, sender, given=messages, pace=pace), ask)


async def generate_oai_reply(
    pace: Pace,
    original: Original,
    agent: Agent,
    messages: Any = None,
    sender: Agent = None,
    *rest: Any,
    **options: Any,
) -> Any:
    """Joins the turn under way, even from AG2's model thread. Called directly, it is a turn of its own."""
    ask = _asker(pace, original, sender, rest, options)
    messages = agent._oai_messages[sender] if messages is None else messages
    turn = current_turn.get() or seat_of(agent).turns.get(id(messages))
    if turn is not None and turn.agent is agent and not turn.serving:
        if not pace.blocking:
            seat_of(agent).turns[id(messages)] = turn
        return await _within(turn, ask(messages))
    chat = chat_for(agent, sender, messages)
    if chat is None:
        return await ask(messages)
    own_turn = Turn(agent, chat, sender, given=messages, pace=pace)

    async def reply_to(checked: Any) -> Any:
        seat_of(agent).turns[id(checked)] = own_turn
        _, reply = await ask(checked)
        return reply

    reply = await take_turn(own_turn, reply_to)
    return reply is not None, reply


def after_hooks(original: Original, agent: Agent, messages: Any) -> Any:
    """The user's hooks have run, so these are the messages that the reply functions get."""
    messages, turn = original(messages), current_turn.get()
    if turn is not None and turn.agent is agent:
        seat_of(agent).turns[id(messages)] = turn
        if is_remote(agent):
            remote.seal_request(turn, messages)
    return messages


def run_in_thread(original: Original, agent: Agent, work: Coroutine[Any, Any, Any]) -> Any:
    return original(_within(current_turn.get(), work))


def _asker(
    pace: Pace, original: Original, sender: Agent, rest: tuple[Any, ...], options: dict[str, Any]
) -> Callable[[Any], Awaitable[Any]]:
    async def ask(messages: Any) -> Any:
        if rest:
            return await pace.result_of(original(messages, sender, *rest, **options))
        # AG2 passes keywords, so a subclass may rely on that.
        return await pace.result_of(original(messages=messages, sender=sender, **options))

    return ask


async def _within(turn: Turn | None, work: Awaitable[Any]) -> Any:
    with during(turn):
        return await work
