"""One reply of one agent: the history is checked before it, and its text is judged after it."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from ag2_tealtiger.classic import proposals, remote
from ag2_tealtiger.classic.agents import is_remote, seat_of
from ag2_tealtiger.classic.history import Blocked, check_history
from ag2_tealtiger.classic.messages import judge, know_results
from ag2_tealtiger.classic.sending import judge_outgoing
from ag2_tealtiger.classic.texts import Message, calls_in, is_result, text_in
from ag2_tealtiger.classic.turn import Turn, during
from tealtiger.storage import BackendUnavailable

Reply = Any
Generate = Callable[[list[Message]], Awaitable[Reply]]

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


async def take_turn(turn: Turn, generate: Generate) -> Reply:
    if _ends_stalled_chat(turn):
        return None
    _begin(turn)
    try:
        with during(turn):
            reply = await _reply(turn, generate)
    except Blocked as blocked:
        reply = _refusal(turn, str(blocked))
    except asyncio.CancelledError:
        turn.cancelled = True
        raise
    finally:
        _end(turn)
    if reply is None or _ends_stalled_chat(turn):
        return None
    proposals.remember(turn, reply)
    if turn.sender is not None:
        seat_of(turn.agent).cleared[turn.sender] = text_in(reply)
    return reply


def _ends_stalled_chat(turn: Turn) -> bool:
    """One side was refused twice running, in a chat that nothing else would end."""
    agent, chat, sender = turn.agent, turn.chat, turn.sender
    if max(chat.refusals.get(agent, 0), chat.refusals.get(sender, 0)) < 2:
        return False
    is_open_ended = chat.manager in (None, agent) and agent.reply_at_receive.get(sender)
    is_attended = any(getattr(side, "human_input_mode", None) == "ALWAYS" for side in (agent, sender))
    history = agent._oai_messages.get(sender)
    if not is_open_ended or is_attended or (history and calls_in(history[-1])):  # a call needs its answer
        return False
    chat.refusals.clear()
    return True


def _begin(turn: Turn) -> None:
    agent, chat, given = turn.agent, turn.chat, turn.given
    is_stored = given is None or given is agent._oai_messages.get(turn.sender)
    turn.messages = agent._oai_messages[turn.sender] if is_stored else list(given or ())
    chat.is_async = not turn.pace.blocking
    if agent is not chat.manager:
        chat.turns += 1


def _end(turn: Turn) -> None:
    turn.chat.barred.pop(turn.agent, None)
    under_way = seat_of(turn.agent).turns
    for key, other in list(under_way.items()):
        if other is turn:
            del under_way[key]
    if is_remote(turn.agent):
        remote.remove_seal(turn)


async def _reply(turn: Turn, generate: Generate) -> Reply:
    chat = turn.chat
    if chat.parent and chat.parent.internal:
        turn.internal, turn.payer = True, chat.parent.agent
        return await generate(turn.messages)
    await _check_histories(turn)
    if _could_act_unjudged(turn):
        await _stop_if_frozen(turn)
    for notice in chat.notices.pop(turn.agent.name, ()):
        turn.add_notice(notice)
    reply = await _judge_reply(turn, await generate(turn.messages))
    if reply == "" and chat.manager is None:  # a frozen proxy's silence would keep its peer's model going
        await _stop_if_frozen(turn)
    if turn.refusal is None:
        chat.refusals.pop(turn.agent, None)
    else:
        chat.refusals[turn.agent] += 1
    return reply


def _refusal(turn: Turn, denial: str) -> Reply:
    """It leaves no call unanswered."""
    turn.chat.refusals[turn.agent] += 1
    last = turn.last_message
    if last.get("function_call"):
        return {"role": "function", "name": last["function_call"].get("name"), "content": denial}
    calls = last.get("tool_calls") or ()
    answers = [{"role": "tool", "tool_call_id": call.get("id"), "content": denial} for call in calls]
    return {"role": "tool", "tool_responses": answers, "content": denial} if answers else denial


async def _check_histories(turn: Turn) -> None:
    pace, agent, sender, chat = turn.pace, turn.agent, turn.sender, turn.chat
    await check_history(pace, chat, agent, turn.messages, sender)
    if agent is chat.manager:
        await check_history(pace, chat, agent.name, agent.groupchat.messages, agent)
    elif chat.manager is None and (theirs := getattr(sender, "_oai_messages", {}).get(agent)):
        await check_history(pace, chat, sender, theirs, agent)


def _could_act_unjudged(turn: Turn) -> bool:
    """It has a reply function of the user's, or a nested chat. A group has checked its speaker already."""
    if turn.chat.manager is not None or calls_in(turn.last_message):  # each call gets a denial of its own
        return False
    names = (getattr(entry["reply_func"], "__name__", "") for entry in turn.agent._reply_func_list)
    return not _STOCK_REPLY_FUNCTIONS.issuperset(names)


async def _stop_if_frozen(turn: Turn) -> None:
    for party in turn.chat.parties(turn.agent):
        for name in (party.actor.agent, *party.works_for):
            with suppress(BackendUnavailable):
                if await turn.pace.use_store(party.guard, party.guard.is_frozen, name):
                    ruling = await judge(turn.pace, turn.chat, turn.agent, "(a reply)")
                    if ruling.blocked:
                        raise Blocked(ruling.text)


async def _judge_reply(turn: Turn, reply: Reply) -> Reply:
    if reply is None:
        return None
    if is_result(reply) and turn.panel is not None:
        know_results(turn.panel.chat, reply)
        return reply
    text = text_in(reply)
    is_ours = text in (turn.refusal, turn.approved_code) or _is_code_report(text, turn)
    if is_ours or turn.chat.judged_elsewhere:
        turn.chat.know(text)
        return reply
    reply, ruling = await judge_outgoing(turn.pace, turn.chat, turn.agent, reply, turn.sender)
    if ruling.blocked:
        turn.refusal = ruling.text
    return reply


def _is_code_report(text: str, turn: Turn) -> bool:
    """It is AG2's frame around an output that has been judged."""
    if turn.code_output is None or not text.startswith("exitcode: "):
        return False
    return text.partition("\nCode output: ")[2] == turn.code_output
