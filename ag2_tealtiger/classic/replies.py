"""The ways into a turn, and how a turn follows its work onto AG2's threads."""

from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any

from ag2_tealtiger.classic import remote
from ag2_tealtiger.classic.chats import Agent, Turn, current_turn, during, is_remote, seat_of
from ag2_tealtiger.classic.finding import chat_for, existing_chat, turn_of
from ag2_tealtiger.classic.pace import run_now
from ag2_tealtiger.classic.turns import take_turn

Original = Callable[..., Any]


def _asker(original: Original, sender: Agent, rest: tuple[Any, ...], options: dict[str, Any]) -> Original:
    """AG2 passes keywords, so a subclass may rely on that."""
    if rest:
        return lambda messages: original(messages, sender, *rest, **options)
    return lambda messages: original(messages=messages, sender=sender, **options)


async def generate_reply(
    blocking: bool,
    agent: Agent,
    original: Original,
    messages: Any = None,
    sender: Agent = None,
    *rest: Any,
    **options: Any,
) -> Any:
    generate = _asker(original, sender, rest, options)
    chat = None if messages is None and sender is None else chat_for(agent, sender, messages)
    if chat is None:
        return generate(messages) if blocking else await generate(messages)
    return await take_turn(blocking, Turn(agent, chat, sender, given=messages), generate)


def after_hooks(agent: Agent, original: Original, messages: Any) -> Any:
    """The user's hooks have run, so these are the messages that the reply functions get."""
    messages, turn = original(messages), current_turn.get()
    if turn is not None and turn.agent is agent:
        seat_of(agent).turns[id(messages)] = turn
        if is_remote(agent):
            remote.seal_request(turn, messages)
    return messages


async def generate_oai_reply(
    blocking: bool,
    agent: Agent,
    original: Original,
    messages: Any = None,
    sender: Agent = None,
    *rest: Any,
    **options: Any,
) -> Any:
    """Joins the turn under way, even from AG2's model thread. Called directly, it is a turn of its own."""
    ask = partial(_ask_model, blocking, agent, _asker(original, sender, rest, options))
    messages = agent._oai_messages[sender] if messages is None else messages
    turn = current_turn.get() or seat_of(agent).turns.get(id(messages))
    if turn is not None and turn.agent is agent and not turn.serving:
        return await _within(turn, ask(messages))
    chat = chat_for(agent, sender, messages)
    if chat is None:
        return await ask(messages)

    async def reply_to(checked: Any) -> Any:
        return (await ask(checked))[1]

    generate = (lambda checked: run_now(reply_to(checked))) if blocking else reply_to
    reply = await take_turn(blocking, Turn(agent, chat, sender, given=messages), generate)
    return reply is not None, reply


async def _ask_model(blocking: bool, agent: Agent, generate: Original, messages: Any) -> Any:
    if blocking:
        return generate(messages)
    if (turn := current_turn.get()) and turn.agent is agent:
        seat_of(agent).turns[id(messages)] = turn
    return await generate(messages)


async def _within(turn: Turn | None, work: Coroutine[Any, Any, Any]) -> Any:
    with during(turn):
        return await work


def run_in_thread(agent: Agent, original: Original, work: Coroutine[Any, Any, Any]) -> Any:
    return original(_within(current_turn.get(), work))


def reflect(
    agent: Agent,
    original: Original,
    prompt: str,
    messages: Any,
    llm_agent: Agent = None,
    *rest: Any,
    **options: Any,
) -> Any:
    """A summary is written with the recipient's model, if it has one, so the recipient pays."""
    author = llm_agent if getattr(llm_agent, "client", None) is not None else agent
    chat = existing_chat(agent, llm_agent or agent) or getattr(turn_of(agent), "chat", None)
    with during(Turn(author, chat, internal=True) if chat else None):
        return original(prompt, messages, llm_agent, *rest, **options)
