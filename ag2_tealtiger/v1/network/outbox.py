"""Where a governed agent's envelopes leave its process. Those of other agents pass by."""

from collections.abc import Awaitable, Callable
from functools import wraps
from typing import NamedTuple
from weakref import WeakKeyDictionary

from ag2.network import AccessDeniedError, AgentClient, Envelope

from ag2_tealtiger.v1.network import envelopes
from ag2_tealtiger.v1.network.seals import Standing, seal
from ag2_tealtiger.v1.turn import Turn, running_turn
from tealtiger.actions import Actor
from tealtiger.governor import Governor


class Reply(NamedTuple):
    """The end of a turn. AG2 puts it in an envelope only after the turn is over."""

    guard: Governor
    actor: Actor
    text: str
    standing: Standing
    is_wanted: bool


_replies: WeakKeyDictionary[AgentClient, dict[str, Reply]] = WeakKeyDictionary()
_send: Callable[[AgentClient, Envelope], Awaitable[str]] = AgentClient.send_envelope


def expect(client: AgentClient, channel_id: str, reply: Reply) -> None:
    _replies.setdefault(client, {})[channel_id] = reply


@wraps(_send)
async def _send_envelope(client: AgentClient, envelope: Envelope) -> str:
    envelope.sender_id = envelope.sender_id or client.agent_id
    turn = running_turn.get()
    has_one_name = client.agent.name == client.passport.name  # or the hub must apply the other's policies
    if reply := _take_reply(client, envelope):
        if not reply.is_wanted:
            return ""
        await envelopes.judge(reply.guard, envelope, reply.actor, with_body=False)
        seal(reply.guard, envelope, reply.standing, vouch=has_one_name)
    elif turn is not None and turn.actor.agent == client.agent.name and not envelopes.is_protocol(envelope):
        await _judge_sent_by_tool(turn, client, envelope)
        seal(turn.guard, envelope, Standing.SPOKE, vouch=has_one_name)
    return await _send(client, envelope)


def _take_reply(client: AgentClient, envelope: Envelope) -> Reply | None:
    replies = _replies.get(client, {})
    reply = replies.get(envelope.channel_id)
    if reply is None or envelopes.body_of(envelope) != reply.text:
        return None
    return replies.pop(envelope.channel_id)


async def _judge_sent_by_tool(turn: Turn, client: AgentClient, envelope: Envelope) -> None:
    """Such as a delegated question. Judged in the sender's conversation, it takes that one's taint along."""
    hub = client._hub_client
    recipient = envelopes.other_party(hub, await hub.get_channel(envelope.channel_id), client.agent_id)
    decision = await envelopes.judge(turn.guard, envelope, turn.actor, recipient=recipient)
    if decision is not None and not decision.allowed:
        raise AccessDeniedError(decision.denial)


AgentClient.send_envelope = _send_envelope  # type: ignore[assignment, method-assign]
