"""One reply of one agent: the history is checked before it, and its text is judged after it."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from ag2_tealtiger.classic import pace, remote
from ag2_tealtiger.classic.chats import Turn, current_turn, is_remote, seat_of
from ag2_tealtiger.classic.finding import remember_proposals
from ag2_tealtiger.classic.messages import Blocked, check_history, judge, judge_outgoing, know_results
from ag2_tealtiger.classic.texts import Message, calls_in, is_result, text_in
from tealtiger.storage import BackendUnavailable

Reply = Any
Generate = Callable[[list[Message]], Any]

_STOCK_REPLY_FUNCTIONS = {
    prefix + name
    for prefix in ("", "a_")
    for name in (
        "check_termination_and_human_reply",
        "generate_function_call_reply",
        "generate_tool_calls_reply",
        "generate_code_execution_reply",
        "_generate_code_execution_reply_using_executor",
        "generate_oai_reply",
    )
}


async def take_turn(blocking: bool, turn: Turn, generate: Generate) -> Reply:
    agent, given = turn.agent, turn.given
    is_stored = given is None or given is agent._oai_messages.get(turn.sender)
    turn.messages = agent._oai_messages[turn.sender] if is_stored else list(given or ())
    turn.chat.turns += agent is not turn.chat.manager
    token = current_turn.set(turn)
    try:
        reply = await _reply(blocking, turn, generate)
    except Blocked as blocked:
        reply = _refusal(turn, str(blocked))
    except asyncio.CancelledError:
        turn.cancelled = True
        raise
    finally:
        current_turn.reset(token)
        _end(turn)
    if reply is None or _is_stuck(turn):
        return None
    remember_proposals(turn, reply)
    if turn.sender is not None:
        seat_of(agent).cleared[turn.sender] = text_in(reply)
    return reply


async def _reply(blocking: bool, turn: Turn, generate: Generate) -> Reply:
    chat = turn.chat
    if chat.parent and chat.parent.internal:
        turn.internal, turn.payer = True, chat.parent.agent
    else:
        await _check_histories(blocking, turn)
        await _stop_if_frozen(blocking, turn)
        for notice in chat.notices.pop(turn.agent.name, ()):
            turn.add_notice(notice)
    reply = generate(turn.messages) if blocking else await generate(turn.messages)
    return reply if turn.internal else await _judge_reply(blocking, turn, reply)


def _refusal(turn: Turn, denial: str) -> Reply:
    """It leaves no call unanswered."""
    turn.refusal, last = denial, turn.messages[-1] if turn.messages else {}
    if last.get("function_call"):
        return {"role": "function", "name": last["function_call"].get("name"), "content": denial}
    calls = last.get("tool_calls") or ()
    answers = [{"role": "tool", "tool_call_id": call.get("id"), "content": denial} for call in calls]
    return {"role": "tool", "tool_responses": answers, "content": denial} if answers else denial


def _end(turn: Turn) -> None:
    turn.chat.barred.pop(turn.agent, None)
    under_way = seat_of(turn.agent).turns
    for key, other in list(under_way.items()):
        if other is turn:
            del under_way[key]
    if is_remote(turn.agent):
        remote.remove_seal(turn)


async def _stop_if_frozen(blocking: bool, turn: Turn) -> None:
    """A user's own reply function, or a nested chat, could act before any action of the agent is judged."""
    agent, chat = turn.agent, turn.chat
    names = (getattr(entry["reply_func"], "__name__", "") for entry in agent._reply_func_list)
    if chat.manager is not None or _STOCK_REPLY_FUNCTIONS.issuperset(names):
        return
    if turn.messages and calls_in(turn.messages[-1]):  # each is denied, and recorded, as a call
        return
    for guard in chat.guards_of(agent):
        with suppress(BackendUnavailable):
            if await pace.call(blocking, guard, guard.is_frozen, agent.name):
                ruling = await judge(blocking, chat, agent, "(a reply)")
                if ruling.blocked:
                    raise Blocked(ruling.text)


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
    if is_result(reply) and turn.panel is not None:
        know_results(turn.panel.chat, reply)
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


def _is_stuck(turn: Turn) -> bool:
    """Refused twice running, in a chat that nothing else would end."""
    agent, chat = turn.agent, turn.chat
    if turn.refusal is None:
        chat.refused.discard(agent)
        return False
    was_refused = agent in chat.refused
    chat.refused.add(agent)
    is_open_ended = chat.manager in (None, agent) and agent.reply_at_receive.get(turn.sender, False)
    return was_refused and is_open_ended and not (turn.messages and calls_in(turn.messages[-1]))
