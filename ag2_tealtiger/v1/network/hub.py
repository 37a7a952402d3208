"""The guard at a hub: an arbiter that judges each envelope, and a listener that follows each group chat."""

import asyncio
import logging
import sys
from collections.abc import Callable
from copy import copy, deepcopy
from typing import Any

from ag2.network import (
    Allow,
    BaseHubListener,
    ChannelMetadata,
    ChannelState,
    Deny,
    Envelope,
    Hub,
    HubArbiter,
    NotFoundError,
    Passport,
    Rule,
)
from msgspec.structs import replace

from ag2_tealtiger.patching import Original
from ag2_tealtiger.v1.network import envelopes
from ag2_tealtiger.v1.network.scheduler import SpeakerSlot, TurnScheduler
from ag2_tealtiger.v1.network.signatures import TurnStatus, carried_by, is_signed, sign, stamp, status_of
from ag2_tealtiger.v1.stamps import Carried
from tealtiger.actions import GovernanceAction
from tealtiger.enforcer import Enforcer
from tealtiger.scope import current_scope

_LATE = Deny("This reply came after its turn was skipped.")

logger = logging.getLogger("tealtiger")


class GroupChatListener(BaseHubListener):
    def __init__(self, guard: Enforcer, hub: Hub, turn_timeout: float) -> None:
        self.guard = guard
        self.hub = hub
        self.turn_timeout = turn_timeout
        self.base = guard.actor("hub")
        """The session of all that the hub judges."""
        self.carried: dict[str, Carried] = {}
        """By channel: what its latest message carried."""
        self.schedulers: dict[str, TurnScheduler] = {}
        self._supervisors: dict[str, asyncio.Task[None]] = {}

    def scheduler_of(self, channel: ChannelMetadata) -> TurnScheduler | None:
        is_new = channel.channel_id not in self.schedulers
        if is_new and envelopes.is_group_chat(channel) and not channel.is_terminal():
            self.schedulers[channel.channel_id] = TurnScheduler(self.guard, self.hub, channel, self.base)
        return self.schedulers.get(channel.channel_id)

    def slot_of(self, channel_id: str, agent_id: str, trigger_id: str | None) -> SpeakerSlot | None:
        """The open turn, if this envelope gave it to this agent."""
        turn = self.schedulers[channel_id].turn if channel_id in self.schedulers else None
        return turn if turn and (turn.speaker, turn.trigger.envelope_id) == (agent_id, trigger_id) else None

    async def run(self, on_close: Callable[[], None]) -> None:
        """Takes up the turns that a restored hub left open, and then waits to be cancelled."""
        try:
            for channel in await self.hub.list_channels(state=ChannelState.ACTIVE, limit=sys.maxsize):
                for envelope in await self.hub.read_wal(channel.channel_id):
                    await self.on_envelope_posted(envelope, channel)
            await asyncio.Future()
        except asyncio.CancelledError:
            for supervisor in self._supervisors.values():
                supervisor.cancel()
            on_close()
            raise

    async def on_envelope_posted(self, envelope: Envelope, metadata: ChannelMetadata) -> None:
        scheduler, trigger_id = self.scheduler_of(metadata), envelope.envelope_id
        carried = carried_by(self.guard, envelope) or Carried()
        if scheduler and (turn := scheduler.follow(envelope)) and trigger_id not in self._supervisors:
            with carried.entered(self.guard):
                task = asyncio.create_task(scheduler.supervise(turn, self.turn_timeout))
            self._supervisors[trigger_id] = task
            task.add_done_callback(lambda _: self._supervisors.pop(trigger_id))

    async def on_turn_failed(
        self, channel_id: str, agent_id: str, envelope_id: str, exc: BaseException
    ) -> None:
        if turn := self.slot_of(channel_id, agent_id, envelope_id):
            turn.ended.set()

    async def on_agent_event(self, agent_id: str, kind: str, payload: dict[str, Any]) -> None:
        for scheduler in self.schedulers.values() if kind == "unregistered" else ():
            if scheduler.turn is not None and scheduler.turn.speaker == agent_id:
                scheduler.turn.ended.set()

    async def on_channel_event(self, channel_id: str, kind: str, payload: dict[str, Any]) -> None:
        if kind in ("closed", "expired"):
            self.carried.pop(channel_id, None)
        if kind in ("closed", "expired") and (scheduler := self.schedulers.pop(channel_id, None)):
            scheduler.end_turn()


class GovernedArbiter:
    """Asks the hub's own arbiter first, and leaves to it all that is not a send or a dispatch."""

    def __init__(self, listener: GroupChatListener, own: HubArbiter) -> None:
        self.listener = listener
        self._guard, self._hub = listener.guard, listener.hub
        self._own = own
        self._warned_of: set[str] = set()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._own, name)

    async def authorize_send(
        self, envelope: Envelope, sender: Passport, sender_rule: Rule, recipients: list[Passport]
    ) -> Allow | Deny:
        turn = self.listener.slot_of(envelope.channel_id, envelope.sender_id, envelope.causation_id)
        if turn is not None and turn.skip is envelope:
            return Allow()
        answer = await self._own.authorize_send(envelope, sender, sender_rule, recipients)
        # An arbiter that was registered later may wrap this one, and is itself wrapped in its successor.
        if isinstance(answer, Deny) or envelopes.is_protocol(envelope) or self._hub.arbiter is not self:
            return answer
        channel = await self._channel_that_takes(envelope)
        if channel is None:
            return answer
        if self._is_late(envelope):
            return _LATE
        carried = self._carry_on(envelope, sender)
        if not is_signed(self._guard, envelope):
            self._warn_if_unguarded(envelope, sender)
            with carried.entered(self._guard):
                answer = await self._judge(envelope, sender, channel)
        return _LATE if self._is_late(envelope) else answer

    def _carry_on(self, envelope: Envelope, sender: Passport) -> Carried:
        """An agent that cannot stamp its reply passes on what the channel's latest message carried."""
        carried = carried_by(self._guard, envelope)
        if carried is None and sender.kind != "human" and envelope.causation_id is not None:
            stamp(self._guard, envelope, carried := self.listener.carried.get(envelope.channel_id, Carried()))
        if envelopes.has_body(envelope):
            self.listener.carried[envelope.channel_id] = carried or Carried()
        return carried or Carried()

    async def authorize_dispatch(
        self, envelope: Envelope, sender: Passport, recipient: Passport, recipient_rule: Rule
    ) -> Allow | Deny:
        scheduler = self.listener.scheduler_of(await self._hub.get_channel(envelope.channel_id))
        turn = scheduler.follow(envelope) if scheduler else None
        is_speaker = turn is not None and recipient.agent_id == turn.speaker and recipient.kind != "human"
        if turn is not None and is_speaker and not await turn.is_granted():
            return Deny("The recipient may not speak.")
        return await self._own.authorize_dispatch(envelope, sender, recipient, recipient_rule)

    async def _channel_that_takes(self, envelope: Envelope) -> ChannelMetadata | None:
        """None if the hub is about to refuse the envelope, which it must do with its own error."""
        try:
            channel = await self._hub.get_channel(envelope.channel_id)
            self._hub.adapter_for(envelope.channel_id)
        except NotFoundError:
            return None
        may_post = channel.state is ChannelState.ACTIVE and envelope.sender_id in channel.participant_ids()
        is_task_event = envelope.event_type.startswith("ag2.task.")  # the hub takes some from anyone
        return channel if may_post or (is_task_event and not channel.is_terminal()) else None

    def _is_late(self, envelope: Envelope) -> bool:
        scheduler = self.listener.schedulers.get(envelope.channel_id)
        return scheduler is not None and (envelope.sender_id, envelope.causation_id) in scheduler.skipped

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
        if state is not None:
            # What the hub will refuse as out of turn must not use up an approval, nor be recorded as sent.
            self._hub.adapter_for(channel.channel_id).validate_send(channel, envelope, state)
        as_sent, judged_under = copy(envelope), self._guard.policy_set
        base = replace(self.listener.base, labels=current_scope.get().labels)
        actor = envelopes.actor_in(channel, state, base, sender)
        recipient = None
        if sender.kind == "human" and not envelopes.is_group_chat(channel):
            # Here a person has no next turn in which an approved message could be sent.
            recipient = envelopes.other_party(self._hub, channel, envelope.sender_id)
        decision = await envelopes.judge(self._guard, envelope, actor, recipient=recipient)
        assert decision is not None
        if not envelopes.has_body(envelope):
            return Allow() if decision.allowed else Deny(decision.denial)
        if not decision.allowed and sender.kind != "human":
            envelope.event_data = dict.fromkeys(envelope.event_data, self._guard.reply_for(decision))
        is_referred = not decision.allowed and decision.action is GovernanceAction.REFER
        if is_referred and (scheduler := self.listener.scheduler_of(channel)):
            scheduler.referred[decision.decision_id] = deepcopy(as_sent)
        status = TurnStatus.REFUSED if decision.actor_is_frozen else status_of(envelope)
        sign(self._guard, envelope, status, judged_under)
        return Allow()


def register_arbiter(original: Original, hub: Hub, arbiter: HubArbiter) -> None:
    present = hub.arbiter
    original(
        hub, GovernedArbiter(present.listener, arbiter) if isinstance(present, GovernedArbiter) else arbiter
    )


async def find_envelope_by_causation(
    original: Original, hub: Hub, channel_id: str, *, sender_id: str, causation_id: str
) -> Any:
    """AG2's handler asks this before it calls its model. All but the turn's trigger count as answered."""
    answer = await original(hub, channel_id, sender_id=sender_id, causation_id=causation_id)
    listener = hub.arbiter.listener if isinstance(hub.arbiter, GovernedArbiter) else None
    if answer is not None or listener is None or channel_id not in listener.schedulers:
        return answer
    scheduler, turn = listener.schedulers[channel_id], listener.slot_of(channel_id, sender_id, causation_id)
    return None if turn and await turn.is_granted() else scheduler.latest
