"""One reply of one agent: the history is checked before it, and its text is judged after it."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from contextlib import nullcontext
from typing import Any

from ag2_tealtiger.classic import llama_index, remote
from ag2_tealtiger.classic.agents import Agent, history_of, is_remote
from ag2_tealtiger.classic.call_style import CallStyle
from ag2_tealtiger.classic.chats import ClassicTurn, binding_of, current_turn, during
from ag2_tealtiger.classic.chunks import finish_chunks, governed_chunks
from ag2_tealtiger.classic.judging import Refused, check_history, judge_outgoing
from ag2_tealtiger.classic.lookup import chat_for, remember_proposals
from ag2_tealtiger.classic.messages import calls_in, calls_with_ids, is_result, text_in
from ag2_tealtiger.classic.refusals import as_reply, refusal_that_caused
from ag2_tealtiger.classic.registration import refuse_if_frozen, replying_first, sparing_ours
from ag2_tealtiger.classic.verdicts import Verdicts
from ag2_tealtiger.patching import Original

Generate = Callable[[Any], Awaitable[Any]]


async def generate_reply(
    style: CallStyle, original: Original, agent: Agent, *given: Any, **named: Any
) -> Any:
    if "exclude" in named:
        named["exclude"] = sparing_ours(agent, named["exclude"])
    elif len(given) > 2:
        given = (*given[:2], sparing_ours(agent, given[2]), *given[3:])
    messages, sender, ask = _read_call(style, original, *given, **named)
    chat = None if messages is None and sender is None else chat_for(agent, sender, messages)
    if chat is None:
        return await ask(messages)
    with replying_first(agent):
        return await _take_turn(ClassicTurn(agent, chat, sender, given=messages, style=style), ask)


async def generate_oai_reply(
    style: CallStyle, original: Original, agent: Agent, *given: Any, **named: Any
) -> Any:
    """Joins the turn under way, even from AG2's model thread. Called directly, it is a turn of its own."""
    messages, sender, ask = _read_call(style, original, *given, **named)
    messages, turns = agent.chat_messages[sender] if messages is None else messages, binding_of(agent).turns
    turn = current_turn.get() or turns.get(id(messages))
    if turn is not None and turn.agent is agent and not turn.serving:
        if not style.blocking:
            turns[id(messages)] = turn
        return await _within(turn, ask(messages))
    chat = chat_for(agent, sender, messages)
    if chat is None:
        return await ask(messages)
    own_turn = ClassicTurn(agent, chat, sender, given=messages, style=style)

    async def reply_to(checked: Any) -> Any:
        turns[id(checked)] = own_turn
        _, reply = await ask(checked)
        return reply

    reply = await _take_turn(own_turn, reply_to)
    return reply is not None, reply


def run_in_thread(original: Original, agent: Agent, work: Coroutine[Any, Any, Any]) -> Any:
    return original(_within(current_turn.get(), work))


def _read_call(
    style: CallStyle, original: Original, messages: Any = None, sender: Any = None, *rest: Any, **options: Any
) -> tuple[Any, Agent, Generate]:
    """A call's messages and sender, and a way to make it with other messages."""

    async def ask(messages: Any) -> Any:
        if rest:
            return await style.result_of(original(messages, sender, *rest, **options))
        # AG2 passes keywords, so a subclass may rely on that.
        return await style.result_of(original(messages=messages, sender=sender, **options))

    return list(messages) if isinstance(messages, Iterator) else messages, sender, ask


async def _within(turn: ClassicTurn | None, work: Awaitable[Any]) -> Any:
    with during(turn):
        return await work


async def _take_turn(turn: ClassicTurn, generate: Generate) -> Any:
    if _ends_stalled_chat(turn):
        return None
    _begin(turn)
    try:
        reply = await _within(turn, _reply(turn, generate))
    except Refused as refused:
        reply = _refusal(turn, str(refused))
    except asyncio.CancelledError:
        turn.cancelled = True
        raise
    except Exception as error:
        if (cause := refusal_that_caused(turn, error)) is None:
            raise
        reply = _refusal(turn, cause.denial)
    finally:
        _end(turn)
    if turn.run.refusals:
        reply = as_reply(turn, reply)
    if turn.chunks:
        finish_chunks(turn, reply)
    if turn.refusal is None:
        turn.chat.refusals.pop(turn.agent, None)
    else:
        turn.chat.refusals[turn.agent] += 1
        turn.chat.verdicts.keep(turn.refusal, "ours")
    if reply is None or _ends_stalled_chat(turn):
        return None
    remember_proposals(turn, reply)
    if turn.sender is not None:
        binding_of(turn.agent).cleared[turn.sender] = text_in(reply)
    return reply


def _ends_stalled_chat(turn: ClassicTurn) -> bool:
    """One side was refused twice running, in a chat that nothing else would end."""
    agent, chat, sender = turn.agent, turn.chat, turn.sender
    if max(chat.refusals.get(agent, 0), chat.refusals.get(sender, 0)) < 2:
        return False
    is_open_ended = chat.manager in (None, agent) and agent.reply_at_receive.get(sender)
    is_attended = any(getattr(side, "human_input_mode", None) == "ALWAYS" for side in (agent, sender))
    history = history_of(agent, sender)
    if not is_open_ended or is_attended or (history and calls_in(history[-1])):  # a call needs its answer
        return False
    chat.refusals.clear()
    return True


def _begin(turn: ClassicTurn) -> None:
    agent, chat, given = turn.agent, turn.chat, turn.given
    is_stored = given is None or given is history_of(agent, turn.sender)
    turn.messages = agent.chat_messages[turn.sender] if is_stored else list(given or ())
    chat.is_async = not turn.style.blocking
    if agent is not chat.manager:
        chat.turns += 1


def _end(turn: ClassicTurn) -> None:
    turn.chat.barred.pop(turn.agent, None)
    under_way = binding_of(turn.agent).turns
    for key, other in list(under_way.items()):
        if other is turn:
            under_way.pop(key, None)
    if is_remote(turn.agent):
        remote.remove_signature(turn)


async def _reply(turn: ClassicTurn, generate: Generate) -> Any:
    style, agent, sender, chat = turn.style, turn.agent, turn.sender, turn.chat
    if chat.parent and chat.parent.internal:
        turn.internal, turn.payer = True, chat.parent.agent
        return await generate(turn.messages)
    # This comes before the user's hooks, which may store the history or hand on a copy of it.
    await check_history(style, chat, agent, turn.messages, sender)
    if agent is chat.manager:
        await check_history(style, chat, agent.name, agent.groupchat.messages, agent)
    elif chat.manager is None and (theirs := history_of(sender, agent)):
        await check_history(style, chat, sender, theirs, agent)
    for notice in chat.notices.pop(agent, ()):
        turn.add_notice(notice)
    if inner := getattr(agent, "_llama_index_agent", None):
        await llama_index.admit(turn, inner)
    turn.chunks, verdicts = [], chat.verdicts
    with governed_chunks(turn, {}, is_reply=True) if is_remote(agent) else nullcontext():
        reply = await generate(turn.messages)
    reply = await _judge_reply(turn, verdicts, reply)
    # A frozen proxy's silence would keep its peer's model going.
    if isinstance(reply, str) and not reply and chat.manager is None and await refuse_if_frozen(style, turn):
        raise Refused(turn.refusal)
    return reply


def _refusal(turn: ClassicTurn, denial: str) -> Any:
    """It leaves no call unanswered."""
    turn.refusal, calls = denial, calls_with_ids(turn.last_message)
    if calls and turn.last_message.get("function_call"):
        return {"role": "function", "name": calls[0][0].get("name"), "content": denial}
    answers = [{"role": "tool", "tool_call_id": call_id, "content": denial} for _, call_id in calls]
    return {"role": "tool", "tool_responses": answers, "content": denial} if answers else denial


async def _judge_reply(turn: ClassicTurn, verdicts: Verdicts, reply: Any) -> Any:
    """`verdicts` are the chat's from before the reply. If they have been dropped, its results are too."""
    if reply is None:
        return None
    if is_result(reply) and turn.proposer is not None and verdicts is turn.chat.verdicts:
        turn.proposer.verdicts.know_results(reply)
        return reply
    text = text_in(reply)
    # AG2 puts a frame around the output of code, which has been judged.
    is_code_report = (
        text.startswith("exitcode: ") and text.partition("\nCode output: ")[2] == turn.code_output
    )
    if is_code_report:
        verdicts.keep(text, verdicts.standing_of(str(turn.code_output)))
    elif text == turn.approved_code:
        verdicts.keep(text, "approved")
    if is_code_report or text in (turn.refusal, turn.approved_code) or verdicts.judged_elsewhere:
        verdicts.know(text)
        return reply
    reply, judged = await judge_outgoing(turn.style, turn.chat, turn.agent, reply, turn.sender)
    if judged.blocked:
        turn.refusal = judged.text
    return reply
