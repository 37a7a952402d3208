"""Works out who acts in a turn: an agent by itself, a member of a channel, or another agent's child."""

import sys
from typing import Any

from ag2 import Agent, Context
from msgspec.structs import asdict, replace

from ag2_tealtiger.v1.memory import recall, transcript_of
from ag2_tealtiger.v1.turn import Turn, delegating_tool, running_turn
from tealtiger.actions import Actor
from tealtiger.governor import Governor
from tealtiger.names import check_name
from tealtiger.scope import Scope


async def start_turn(own_guard: Governor | None, scope: Scope, agent: Agent[Any], context: Context) -> Turn:
    """An agent with no guard of its own takes that of the turn that started it."""
    parent = running_turn.get()
    guard = own_guard or (parent.guard if parent else None)
    assert guard is not None
    name, stream_id = check_name("An agent's name", agent.name), str(context.stream.id)
    session, conversation = scope.session or guard.settings.session, scope.conversation or stream_id
    turn = Turn(
        guard, Actor(name, session, conversation, context=scope.context), scope, stream_id, agent.config
    )
    if "ag2.network" in sys.modules:
        # The import also gates what the network's tools send from a turn that is in no channel.
        from ag2_tealtiger.v1.network import member

        turn.channel = await member.join(guard, name, context)
    if turn.channel is not None:
        turn.actor = turn.channel.actor
    elif parent is not None:
        _work_for(turn, parent, is_attached=own_guard is not None)
    turn.memory = recall(guard, turn.actor)
    turn.transcript = transcript_of(context.stream.history, turn.memory)
    turn.memory.turns += 1
    turn.actor = replace(turn.actor, turn=turn.actor.turn or turn.memory.turns)
    return turn


def _work_for(turn: Turn, parent: Turn, *, is_attached: bool) -> None:
    """A child stays in its parent's conversation, so that approvals and distrust outlive its stream."""
    turn.parent, turn.started_by = parent, delegating_tool.get()
    inherited = asdict(parent.scope)
    named_since = {
        what: name for what, name in asdict(turn.scope).items() if name and name != inherited[what]
    }
    actor = replace(parent.actor, parent_conversation=parent.actor.conversation, **named_since)
    if turn.started_by is not None and turn.started_by.builds_agents:
        # Its name is random or the model's own choice, so it must buy no new budget or rights.
        turn.actor = replace(actor, role="subtask")
        turn.works_for, turn.bound_by = parent.works_for, parent.bound_by
        return
    turn.actor = replace(actor, agent=turn.actor.agent, role="subagent")
    turn.works_for = _each_once(*parent.works_for, parent.actor.agent)
    if not is_attached:  # nobody gave it rights of its own, so it is no way round its parent's limits
        turn.bound_by = _each_once(*parent.bound_by, parent.actor.agent)


def _each_once(*names: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(names))
