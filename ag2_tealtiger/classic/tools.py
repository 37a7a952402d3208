"""A tool call is judged before it runs, as its proposer's, and its result is judged after."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from autogen.agentchat.group import ReplyResult
from autogen.agentchat.group.targets.transition_target import TransitionTarget
from msgspec.structs import replace

from ag2_tealtiger.classic import pace
from ag2_tealtiger.classic.chats import Agent, Chat, Panel, Turn
from ag2_tealtiger.classic.texts import Message
from tealtiger.actions import Action, Decision, Outcome
from tealtiger.governor import Governor

Run = Callable[[Any], Awaitable[tuple[bool, Any]]]
"""Takes the arguments if they were changed, or else None. Gives whether it succeeded, and its result."""


def author_of(turn: Turn, message: Message) -> Agent:
    """Only a group's manager stamps names. Between two agents, a name is whatever the sender wrote."""
    if turn.chat.manager is None and turn.sender is not None:
        return turn.sender
    return turn.chat.named(message.get("name")) or turn.agent


def convene(turn: Turn, proposer: Agent, chat: Chat) -> Panel:
    """The guards of both the proposer and the executor judge a call."""
    guards = chat.guards_of(proposer, turn.agent)
    executor = None if proposer is turn.agent else turn.agent.name
    turn.payer = proposer
    turn.panel = Panel(chat, [(guard, chat.actor(guard, proposer)) for guard in guards], executor)
    return turn.panel


async def run_judged(blocking: bool, turn: Turn, panel: Panel, action: Action, run: Run) -> tuple[bool, Any]:
    """Whether it succeeded, and the result or the denial that the conversation gets."""
    if turn.chat.barred and turn.agent in turn.chat.barred:
        return False, await _refuse_barred(blocking, turn, panel.judges[0][0], action)
    allowed: list[tuple[Governor, Decision]] = []
    outcome: Outcome = "cancelled"
    changed = None
    try:
        for guard, actor in panel.judges:
            if allowed:
                action = replace(action, actor=actor, payload=allowed[-1][1].payload)
            call = guard.decide(action) if blocking else await guard.a_decide(action)
            if not call.allowed:
                turn.denial = call.denial
                return False, turn.denial
            allowed.append((guard, call))
            if call.modified:
                changed = call.payload
        try:
            succeeded, result = await run(changed)
        except Exception:
            outcome = "failed"
            raise
        outcome = "executed" if succeeded else "failed"
        while allowed:
            guard, call = allowed.pop()
            payload = result if type(result) is str else _readable(result)
            ending = Action("tool_result", call.subject.actor, action.tool, payload, action.executor)
            ending.call, ending.outcome, ending.plumbing = call, outcome, action.plumbing
            judged = guard.decide(ending) if blocking else await guard.a_decide(ending)
            if not judged.allowed:
                succeeded, result = False, judged.denial
            elif judged.modified:
                result = _redacted(result, judged.payload)
        return succeeded, result
    finally:
        for guard, call in allowed:
            await pace.call(blocking, guard, guard.settle, call, None, outcome)


async def _refuse_barred(blocking: bool, turn: Turn, guard: Governor, action: Action) -> str:
    reason = f"Only {turn.agent.name!r} can run this, and it may not take a turn."
    note = partial(guard.note, denied=True, tool=action.tool)
    return await pace.call(
        blocking, guard, note, action.actor, "tool_call", turn.chat.barred[turn.agent], reason
    )


def _readable(result: Any) -> Any:
    """In a pattern, a result can carry a handoff. Only its message reaches a model."""
    return str(result) if isinstance(result, ReplyResult | TransitionTarget) else result


def _redacted(result: Any, payload: Any) -> Any:
    return result.model_copy(update={"message": payload}) if isinstance(result, ReplyResult) else payload
