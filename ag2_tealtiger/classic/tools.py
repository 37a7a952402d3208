"""A tool call is judged before it runs, as its proposer's, and its result is judged after."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from autogen.agentchat.group import ReplyResult
from autogen.agentchat.group.targets.transition_target import TransitionTarget
from msgspec import Struct
from msgspec.structs import replace

from ag2_tealtiger.classic.agents import Agent
from ag2_tealtiger.classic.chats import Chat, Party
from ag2_tealtiger.classic.pace import Pace
from ag2_tealtiger.classic.texts import Message
from ag2_tealtiger.classic.turn import Turn
from tealtiger.actions import Action, Decision, Outcome
from tealtiger.governor import Governor

Run = Callable[[Any], Awaitable[tuple[bool, Any]]]
"""Takes the arguments if they were changed, or else None. Gives whether it succeeded, and its result."""


class Panel(Struct):
    """Who judges the calls that one agent proposed in a chat: its guard, and the executor's."""

    chat: Chat
    parties: list[Party]
    executor: str | None

    def call(self, tool: str, arguments: Any) -> Action:
        action = self.parties[0].action("tool_call", tool, arguments)
        action.executor = self.executor
        return action


def author_of(turn: Turn, message: Message) -> Agent:
    """Only a group's manager stamps names. Between two agents, a name is whatever the sender wrote."""
    if turn.chat.manager is None and turn.sender is not None:
        return turn.sender
    return turn.chat.named(message.get("name")) or turn.agent


def convene(turn: Turn, proposer: Agent, chat: Chat) -> Panel:
    parties = [chat.party(guard, proposer) for guard in chat.guards_of(proposer, turn.agent)]
    turn.payer = proposer
    turn.panel = Panel(chat, parties, None if proposer is turn.agent else turn.agent.name)
    return turn.panel


async def run_judged(pace: Pace, turn: Turn, panel: Panel, action: Action, run: Run) -> tuple[bool, Any]:
    """Whether it succeeded, and the result or the denial that the conversation gets."""
    if turn.agent in turn.chat.barred:
        return False, await _refuse_barred(pace, turn, panel.parties[0].guard, action)
    unsettled: list[tuple[Governor, Decision]] = []
    outcome: Outcome = "cancelled"
    changed = None
    try:
        for party in panel.parties:
            if unsettled:  # the second guard judges what the first has left
                action = replace(action, actor=party.actor, payload=unsettled[-1][1].payload)
            call = await pace.decide(party.guard, action)
            if not call.allowed:
                return False, _denial(turn, call)
            unsettled.append((party.guard, call))
            changed = call.payload if call.modified else changed
        try:
            succeeded, result = await run(changed)
        except Exception:
            outcome = "failed"
            raise
        outcome = "executed" if succeeded else "failed"
        while unsettled:
            guard, call = unsettled.pop()
            judged = await pace.decide(guard, _result_action(call, result, outcome))
            if not judged.allowed:
                succeeded, result = False, judged.denial
            elif judged.modified:
                result = _redacted(result, judged.payload)
        return succeeded, result
    finally:
        for guard, call in unsettled:
            await pace.use_store(guard, guard.settle, call, None, outcome)


def _denial(turn: Turn, call: Decision) -> str:
    turn.call_denial = call.denial
    if "AGENT_FROZEN" in call.reason_codes:  # so will every other call be
        turn.refusal = call.denial
    return call.denial


async def _refuse_barred(pace: Pace, turn: Turn, guard: Governor, action: Action) -> str:
    reason = f"Only {turn.agent.name!r} can run this, and it may not take a turn."
    note = partial(guard.note, denied=True, tool=action.tool)
    return await pace.use_store(guard, note, action.actor, "tool_call", turn.chat.barred[turn.agent], reason)


def _result_action(call: Decision, result: Any, outcome: Outcome) -> Action:
    """In a pattern, a result can carry a handoff. Only its message reaches a model."""
    if type(result) is not str and isinstance(result, ReplyResult | TransitionTarget):
        result = str(result)
    return replace(
        call.subject,
        kind="tool_result",
        payload=result,
        call_id=None,
        proposed=None,
        call=call,
        outcome=outcome,
    )


def _redacted(result: Any, payload: Any) -> Any:
    return result.model_copy(update={"message": payload}) if isinstance(result, ReplyResult) else payload
