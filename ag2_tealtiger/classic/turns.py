"""One reply of one agent: the history is checked before it, and its text is judged after it."""

from collections.abc import Callable
from typing import Any

from ag2_tealtiger.classic import remote
from ag2_tealtiger.classic.chats import Agent, Chat, Message, Turn, current_turn, is_remote, seat_of
from ag2_tealtiger.classic.messages import (
    Blocked,
    Ruling,
    check,
    check_history,
    is_result,
    judge,
    know_results,
    rewritten,
    text_in,
)
from ag2_tealtiger.classic.tools import remember_proposals

Reply = Any
Generate = Callable[[list[Message]], Any]


async def take_turn(blocking: bool, turn: Turn, generate: Generate) -> Reply:
    agent, chat, given = turn.agent, turn.chat, turn.given
    if given is None or given is agent._oai_messages.get(turn.sender):
        turn.messages = agent._oai_messages[turn.sender]
    else:
        turn.messages = list(given)
    chat.turns += agent is not chat.manager
    token = current_turn.set(turn)
    try:
        if chat.parent and chat.parent.internal:
            turn.internal, turn.payer = True, chat.parent.agent
            return await _generate(blocking, turn, generate)
        await _check_histories(blocking, turn)
        for notice in chat.notices.pop(agent.name, ()):
            turn.add_notice(notice)
        reply = await _judge_reply(blocking, turn, await _generate(blocking, turn, generate))
    except Blocked as blocked:
        reply = turn.refusal = str(blocked)
    finally:
        current_turn.reset(token)
        _end(turn)
    if reply is None or _is_stuck(turn):
        return None
    remember_proposals(turn, reply)
    if turn.sender is not None:
        seat_of(agent).cleared[turn.sender] = text_in(reply)
    return reply


def _end(turn: Turn) -> None:
    turn.ended = True
    turn.chat.barred.pop(turn.agent, None)
    under_way = seat_of(turn.agent).turns
    for key, other in list(under_way.items()):
        if other is turn:
            del under_way[key]


async def _generate(blocking: bool, turn: Turn, generate: Generate) -> Reply:
    if blocking:
        return generate(turn.messages)
    if is_remote(turn.agent):
        return await remote.ask(turn, generate)
    return await generate(turn.messages)


async def _check_histories(blocking: bool, turn: Turn) -> None:
    agent, sender, chat = turn.agent, turn.sender, turn.chat
    await check_history(blocking, chat, agent, turn.messages, sender)
    if agent is chat.manager:
        await check_history(blocking, chat, agent.name, agent.groupchat.messages, agent)
    elif chat.manager is None and (theirs := getattr(sender, "_oai_messages", {}).get(agent)):
        await check_history(blocking, chat, sender, theirs, agent)


async def _judge_reply(blocking: bool, turn: Turn, reply: Reply) -> Reply:
    chat = turn.chat
    if reply is None:
        return None
    text = text_in(reply)
    if is_result(reply) and turn.proposed_in is not None:
        know_results(turn.proposed_in, reply)
        return reply
    if chat.judged_elsewhere or text in (turn.refusal, turn.approved_code) or _is_code_report(text, turn):
        chat.known[text] = text
        return reply
    reply, ruling = await judge_outgoing(blocking, chat, turn.agent, reply, turn.sender)
    if ruling.blocked:
        turn.refusal = ruling.text
    return reply


def _is_code_report(text: str, turn: Turn) -> bool:
    heading, _, output = text.partition("\nCode output: ") if turn.code_output is not None else ("", "", "")
    return output == turn.code_output and heading.startswith("exitcode: ")


def is_cleared(chat: Chat, sender: Agent, message: Any, recipient: Agent) -> bool:
    """It was judged in its turn, or a manager is passing it on."""
    if (chat.parent and chat.parent.internal) or id(message) in chat.replayed:
        return True
    text = text_in(message)
    if sender is chat.manager:
        return chat.known.get(text) == text or is_result(message)
    return seat_of(sender).cleared.get(recipient) == text


async def judge_outgoing(
    blocking: bool, chat: Chat, sender: Agent, message: Any, recipient: Agent
) -> tuple[Any, Ruling]:
    """What an agent says now is judged even if it has been said before."""
    ruling = Ruling("")
    if not is_result(message):
        ruling = await judge(blocking, chat, sender, text_in(message))
        message = rewritten(message, ruling)
    if isinstance(message, dict):
        before = sender._oai_messages.get(recipient, [])[-1:]
        message = await check(blocking, chat, sender, message, before)
    return message, ruling


def _is_stuck(turn: Turn) -> bool:
    """Refused twice running, in a chat that nothing else would end."""
    agent, chat = turn.agent, turn.chat
    if turn.refusal is None:
        chat.refused.discard(agent)
        return False
    was_refused = agent in chat.refused
    chat.refused.add(agent)
    return was_refused and chat.manager is None and agent.reply_at_receive.get(turn.sender, False)
