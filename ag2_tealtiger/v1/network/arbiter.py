"""Judges each envelope before the hub logs it."""

import logging
from copy import deepcopy
from typing import Any

from ag2.network import Allow, ChannelMetadata, Deny, Envelope, Hub, HubArbiter, Passport, Rule

from ag2_tealtiger.v1.network import envelopes
from ag2_tealtiger.v1.network.chair import Chair
from ag2_tealtiger.v1.network.seals import Standing, is_sealed, seal, standing_of
from tealtiger.actions import Decision, GovernanceAction
from tealtiger.governor import Governor

_LATE = Deny("This reply came after its turn was skipped.")

logger = logging.getLogger("tealtiger")


class GovernedArbiter:
    """Asks the hub's own arbiter first, and leaves every other gate to it."""

    def __init__(self, guard: Governor, hub: Hub, chair: Chair, own: HubArbiter) -> None:
        self.guard = guard
        self.chair = chair
        self._hub = hub
        self._own = own
        self._warned_of: set[str] = set()

    def __getattr__(self, gate: str) -> Any:
        return getattr(self._own, gate)

    async def authorize_send(
        self, envelope: Envelope, sender: Passport, sender_rule: Rule, recipients: list[Passport]
    ) -> Allow | Deny:
        if self.chair.is_skip(envelope):
            return Allow()
        answer = await self._own.authorize_send(envelope, sender, sender_rule, recipients)
        # An arbiter that was registered later may wrap this one, and is itself wrapped in its successor.
        if isinstance(answer, Deny) or envelopes.is_protocol(envelope) or self._hub.arbiter is not self:
            return answer
        channel = await self._hub.get_channel(envelope.channel_id)
        if channel.is_terminal():
            return answer
        if not self.chair.is_late(envelope) and not is_sealed(self.guard, envelope):
            self._warn_if_unguarded(envelope, sender)
            answer = await self._judge(envelope, sender, channel)
        return _LATE if self.chair.is_late(envelope) else answer

    async def authorize_dispatch(
        self, envelope: Envelope, sender: Passport, recipient: Passport, recipient_rule: Rule
    ) -> Allow | Deny:
        turn = await self.chair.follow(envelope)
        is_speaker = turn is not None and recipient.agent_id == turn.speaker and recipient.kind != "human"
        if turn is not None and is_speaker and not await turn.is_granted():
            return Deny("The recipient may not speak.")
        return await self._own.authorize_dispatch(envelope, sender, recipient, recipient_rule)

    def _warn_if_unguarded(self, envelope: Envelope, sender: Passport) -> None:
        is_agents_reply = sender.kind != "human" and envelope.causation_id is not None
        if is_agents_reply and sender.name not in self._warned_of:
            self._warned_of.add(sender.name)
            logger.warning(
                "No agent named %r has a guard with this hub's store, policies and mode. The hub governs"
                " its messages and turns, but cannot see its tool calls or what it spends.",
                sender.name,
            )

    async def _judge(self, envelope: Envelope, sender: Passport, channel: ChannelMetadata) -> Allow | Deny:
        state = self._hub.adapter_state(channel.channel_id)
        # What the hub will refuse as out of turn must not use up an approval, nor stand in the trail as sent.
        self._hub.adapter_for(channel.channel_id).validate_send(channel, envelope, state)
        as_sent = deepcopy(envelope)
        actor = self.chair.actor(channel, sender)
        recipient = None
        if sender.kind == "human" and not envelopes.is_group_chat(channel):
            # Here a person has no next turn in which an approved message could be sent.
            recipient = envelopes.other_party(self._hub, channel, envelope.sender_id)
        decision = await envelopes.judge(self.guard, envelope, actor, recipient=recipient)
        assert decision is not None
        if not envelopes.has_body(envelope):
            return Allow() if decision.allowed else Deny(decision.denial)
        if not decision.allowed and decision.action is GovernanceAction.REFER:
            self.chair.keep_until_resolved(channel, decision.decision_id, as_sent)
        seal(self.guard, envelope, _standing(envelope, decision))
        return Allow()


def _standing(envelope: Envelope, decision: Decision) -> Standing:
    return Standing.REFUSED if "AGENT_FROZEN" in decision.reason_codes else standing_of(envelope)
