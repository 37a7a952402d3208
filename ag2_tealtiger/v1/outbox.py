"""Where a governed agent's envelopes leave and enter its process. Those of other agents pass by."""

from typing import Any

from ag2.network import AccessDeniedError, AgentClient, Envelope, HubClient

from ag2_tealtiger.names import valid_name
from ag2_tealtiger.patching import Original
from ag2_tealtiger.v1.middleware import registered_on
from ag2_tealtiger.v1.network import envelopes
from ag2_tealtiger.v1.network.member import unsent_replies
from ag2_tealtiger.v1.network.signatures import TurnStatus, carried_by, sign, stamp
from ag2_tealtiger.v1.stamps import Carried
from ag2_tealtiger.v1.turn import Turn, running_turn
from tealtiger.scope import current_runs


async def receive(original: Original, client: AgentClient, envelope: Envelope) -> None:
    """An agent answers an envelope under the labels that came with it, and under no others."""
    guard = next((ours.guard for ours in registered_on(client.agent)), None)
    with ((guard and carried_by(guard, envelope)) or Carried()).entered(guard):
        await original(client, envelope)


async def post_envelope(original: Original, hub: HubClient, envelope: Envelope) -> Any:
    guard = next((run.guard for run in reversed(current_runs.get()) if run.guard), None)
    if guard is not None and not envelopes.is_protocol(envelope):
        stamp(guard, envelope, Carried.here())
    return await original(hub, envelope)


async def send_envelope(original: Original, client: AgentClient, envelope: Envelope) -> Any:
    envelope.sender_id = envelope.sender_id or client.agent_id
    turn, replies = running_turn.get(), unsent_replies.get(client, {})
    reply = replies.get(envelope.channel_id)
    has_one_name = client.agent.name == client.passport.name  # or the hub must apply the other's policies
    if reply is not None and envelopes.body_of(envelope) == reply.text:
        del replies[envelope.channel_id]
        if not reply.is_wanted:
            return ""
        await envelopes.judge(reply.guard, envelope, reply.actor, with_body=False)
        sign(reply.guard, envelope, reply.status, reply.judged_under if has_one_name else None)
    elif turn and turn.actor.agent == valid_name(client.agent.name) and not envelopes.is_protocol(envelope):
        judged_under = turn.guard.policy_set
        await _judge_sent_by_tool(turn, client, envelope)
        sign(turn.guard, envelope, TurnStatus.SPOKE, judged_under if has_one_name else None)
    return await original(client, envelope)


async def _judge_sent_by_tool(turn: Turn, client: AgentClient, envelope: Envelope) -> None:
    """Such as a delegated question. Judged in the sender's conversation, it takes that one's taint along."""
    hub = client._hub_client
    recipient = envelopes.other_party(hub, await hub.get_channel(envelope.channel_id), client.agent_id)
    decision = await envelopes.judge(turn.guard, envelope, turn.actor, recipient=recipient)
    if decision is not None and not decision.allowed:
        raise AccessDeniedError(decision.denial)
