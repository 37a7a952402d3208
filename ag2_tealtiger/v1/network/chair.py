"""Follows what happens on a hub, and keeps a `Floor` for each of its group chats."""

import asyncio
import sys
from typing import Any

from ag2.network import BaseHubListener, ChannelMetadata, ChannelState, Envelope, Hub, Passport

from ag2_tealtiger.v1.network.envelopes import actor_in, is_group_chat
from ag2_tealtiger.v1.network.floor import Floor, Turn
from tealtiger.actions import Actor
from tealtiger.governor import Governor


class Chair(BaseHubListener):
    def __init__(self, guard: Governor, hub: Hub, turn_timeout: float) -> None:
        self.turn_timeout = turn_timeout
        self._guard = guard
        self._hub = hub
        self._base = guard.actor("hub")
        self._find_answer = hub.find_envelope_by_causation
        self._floors: dict[str, Floor] = {}
        self._overseers: dict[str, asyncio.Task[None]] = {}

    def take_seat(self) -> None:
        self._hub.register_sweeper("tealtiger", 0.001, self._sit_until_the_hub_closes)
        self._hub.register_listener(self)
        vars(self._hub)["find_envelope_by_causation"] = self._find_reason_not_to_answer

    def actor(self, channel: ChannelMetadata, passport: Passport) -> Actor:
        return actor_in(channel, self._hub.adapter_state(channel.channel_id), self._base, passport)

    async def follow(self, envelope: Envelope) -> Turn | None:
        floor = self._floor(await self._hub.get_channel(envelope.channel_id))
        return floor.follow(envelope) if floor else None

    def is_skip(self, envelope: Envelope) -> bool:
        turn = self._turn(envelope.channel_id)
        return turn is not None and turn.skip is envelope

    def is_late(self, envelope: Envelope) -> bool:
        floor = self._floors.get(envelope.channel_id)
        return floor is not None and (envelope.sender_id, envelope.causation_id) in floor.skipped

    def keep_until_resolved(self, channel: ChannelMetadata, referral_id: str, envelope: Envelope) -> None:
        if floor := self._floor(channel):
            floor.referred[referral_id] = envelope

    async def on_envelope_posted(self, envelope: Envelope, metadata: ChannelMetadata) -> None:
        floor = self._floor(metadata)
        turn = floor.follow(envelope) if floor else None
        trigger_id = envelope.envelope_id
        if floor and turn and trigger_id not in self._overseers:
            self._overseers[trigger_id] = task = asyncio.create_task(floor.oversee(turn, self.turn_timeout))
            task.add_done_callback(lambda _: self._overseers.pop(trigger_id))

    async def on_turn_failed(
        self, channel_id: str, agent_id: str, envelope_id: str, exc: BaseException
    ) -> None:
        if turn := self._turn_of(channel_id, agent_id, envelope_id):
            turn.ended.set()

    async def on_agent_event(self, agent_id: str, kind: str, payload: dict[str, Any]) -> None:
        for floor in self._floors.values() if kind == "unregistered" else ():
            if floor.turn is not None and floor.turn.speaker == agent_id:
                floor.turn.ended.set()

    async def on_channel_event(self, channel_id: str, kind: str, payload: dict[str, Any]) -> None:
        if kind in ("closed", "expired") and (floor := self._floors.pop(channel_id, None)):
            floor.end_turn()

    async def _find_reason_not_to_answer(
        self, channel_id: str, *, sender_id: str, causation_id: str
    ) -> Envelope | None:
        """AG2's handler asks this first, and then calls its model for any envelope that finds it on turn.

        After a quick skip or a reconnection several do, so all but the turn's trigger count as answered.
        """
        answer = await self._find_answer(channel_id, sender_id=sender_id, causation_id=causation_id)
        floor = self._floors.get(channel_id)
        if answer is not None or floor is None:
            return answer
        turn = self._turn_of(channel_id, sender_id, causation_id)
        return None if turn and await turn.is_granted() else floor.latest

    async def _sit_until_the_hub_closes(self) -> None:
        """Run as a sweeper, because closing a hub cancels those."""
        for channel in await self._hub.list_channels(state=ChannelState.ACTIVE, limit=sys.maxsize):
            for envelope in await self._hub.read_wal(channel.channel_id):
                await self.on_envelope_posted(envelope, channel)
        try:
            await asyncio.Future()
        finally:
            for overseer in self._overseers.values():
                overseer.cancel()

    def _floor(self, channel: ChannelMetadata) -> Floor | None:
        if channel.channel_id not in self._floors and is_group_chat(channel) and not channel.is_terminal():
            self._floors[channel.channel_id] = Floor(self._guard, self._hub, channel, self._base)
        return self._floors.get(channel.channel_id)

    def _turn(self, channel_id: str) -> Turn | None:
        floor = self._floors.get(channel_id)
        return floor.turn if floor else None

    def _turn_of(self, channel_id: str, agent_id: str, trigger_id: str) -> Turn | None:
        turn = self._turn(channel_id)
        return turn if turn and (turn.speaker, turn.trigger.envelope_id) == (agent_id, trigger_id) else None
