"""The turns of one group chat: each is granted or skipped, and the chat closes when nobody can speak.

A channel moves on only when its expected speaker posts, so a skip is a line posted in that speaker's name.
"""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

from ag2.network import ChannelMetadata, Envelope, Hub, NetworkError, Passport
from msgspec.structs import replace

from ag2_tealtiger.v1.network.envelopes import actor_in, name_of, passport_of
from ag2_tealtiger.v1.network.signatures import TurnStatus, carried_by, sign, stamp, status_of
from ag2_tealtiger.v1.stamps import Carried
from tealtiger.actions import Action, Actor, Decision, GovernanceMode
from tealtiger.enforcer import Enforcer
from tealtiger.operations.controls import Controls
from tealtiger.scope import current_scope
from tealtiger.storage import BackendUnavailable

_POLL_SECONDS = 0.5


@dataclass
class SpeakerDecision:
    actor: Actor
    decision: Decision | None = None
    """None when the turn has come back to a speaker and nobody has spoken since."""
    reviewed: Envelope | None = None
    """An earlier message of the speaker's that a reviewer has now answered. It takes this turn."""


@dataclass
class SpeakerSlot:
    """One speaker's turn, as the hub sees it."""

    trigger: Envelope
    speaker: str
    decided: "asyncio.Task[SpeakerDecision]"
    skip: Envelope | None = None
    ended: asyncio.Event = field(default_factory=asyncio.Event)
    """The chat has moved on, or the speaker has failed or left."""

    async def is_granted(self) -> bool:
        decided = await asyncio.shield(self.decided)
        return decided.decision is not None and decided.decision.allowed and decided.reviewed is None

    async def ends_within(self, seconds: float) -> bool:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):  # On Python 3.11, `wait_for` can lose a cancellation.
                await self.ended.wait()
        return self.ended.is_set()


class TurnScheduler:
    def __init__(self, guard: Enforcer, hub: Hub, channel: ChannelMetadata, base: Actor) -> None:
        self.turn: SpeakerSlot | None = None
        self.latest: Envelope | None = None
        """The envelope that last moved the chat on."""
        self.skipped: set[tuple[str, str | None]] = set()
        """Each speaker and trigger that can no longer be answered."""
        self.referred: dict[str, Envelope] = {}
        """Messages as they were sent, by referral id."""
        self._guard = guard
        self._hub = hub
        self._channel = channel
        self._base = base
        self._last_speaker: str | None = None
        self._lost_turn: dict[str, TurnStatus] = {}
        """Who has lost a turn since anyone spoke."""
        self._lost_under = guard.policy_set

    def follow(self, envelope: Envelope) -> SpeakerSlot | None:
        """The turn that a logged envelope gives, if any."""
        state: Any = self._hub.adapter_state(envelope.channel_id)
        if state is None or state.last_envelope_id != envelope.envelope_id:
            return None
        if self.latest is None or self.latest.envelope_id != envelope.envelope_id:
            self.end_turn()
            self._count(envelope)
            adapter = self._hub.adapter_for(envelope.channel_id)
            expected = adapter.expected_next(self._channel, state)
            if expected and adapter.on_accepted(self._channel, envelope, state).next_state is None:
                with (carried_by(self._guard, envelope) or Carried()).entered(self._guard):
                    decided = asyncio.create_task(self._decide_speaker(expected.agent_id, state))
                self.turn = SpeakerSlot(envelope, expected.agent_id, decided)
        return self.turn

    def end_turn(self) -> None:
        if self.turn is not None:
            self.turn.ended.set()
        self.turn = None

    async def supervise(self, turn: SpeakerSlot, timeout: float) -> None:
        decided = await turn.decided
        if decided.decision is None:
            await self._close_or_resume(turn, decided.actor, timeout)
        elif not decided.decision.allowed:
            if decided.decision.reason_codes == ["BACKEND_UNAVAILABLE"]:
                await self._wait_to_resume(turn, timeout=0)
            await self._skip(
                turn, self._guard.reply_for(decided.decision), TurnStatus.after(decided.decision)
            )
        elif decided.reviewed is not None:
            await self._post(turn, decided.reviewed)
        else:
            await self._await_answer(turn, decided.actor, timeout)

    def _count(self, envelope: Envelope) -> None:
        self.latest = envelope
        status = status_of(envelope)
        if status is TurnStatus.SPOKE:
            self._last_speaker = name_of(self._hub, envelope.sender_id)
            self._lost_turn.clear()
        elif envelope.sender_id in self._lost_turn:  # only resuming after a wait does that
            self._lost_turn.clear()
        else:
            self._lost_turn[envelope.sender_id] = status

    async def _decide_speaker(self, speaker: str, state: object) -> SpeakerDecision:
        base = replace(self._base, labels=current_scope.get().labels)
        actor = actor_in(self._channel, state, base, await passport_of(self._hub, speaker))
        if self._lost_under is not self._guard.policy_set:  # those who were refused may be allowed now
            self._lost_under = self._guard.policy_set
            self._lost_turn.clear()
        if speaker in self._lost_turn:
            return SpeakerDecision(actor)
        decision = await self._guard.a_decide(Action("speaker", actor, recipient=self._last_speaker))
        return SpeakerDecision(
            actor, decision, await self._take_reviewed(speaker) if decision.allowed else None
        )

    async def _take_reviewed(self, speaker: str) -> Envelope | None:
        with suppress(BackendUnavailable):
            for referral_id in [key for key, sent in self.referred.items() if sent.sender_id == speaker]:
                state = await self._guard.off_loop(self._guard.referral_state, referral_id)
                if state is None:
                    del self.referred[referral_id]
                elif state != "pending":
                    return self.referred.pop(referral_id)
        return None

    async def _await_answer(self, turn: SpeakerSlot, actor: Actor, timeout: float) -> None:
        failed = _has_left(self._hub, turn.speaker) or await turn.ends_within(timeout)
        if self.turn is not turn:
            return
        code = "TURN_FAILED" if failed else "TURN_TIMEOUT"
        reason = "The speaker failed or has left." if failed else f"The speaker was silent for {timeout:g} s."
        if self._guard.mode is not GovernanceMode.ENFORCE:
            await self._note(actor, code, reason, denied=False)
        while self.turn is turn and self._guard.mode is not GovernanceMode.ENFORCE:  # the mode can change
            await asyncio.sleep(_POLL_SECONDS)
        if self.turn is turn:
            await self._note(actor, code, reason, denied=True)
            await self._skip(turn, _skip_line(code, reason), TurnStatus.REFUSED)

    async def _close_or_resume(self, turn: SpeakerSlot, actor: Actor, timeout: float) -> None:
        if TurnStatus.WAITING not in self._lost_turn.values():
            last = replace(actor, agent=self._last_speaker or actor.agent)
            await self._close(last, "No speaker that the channel can reach may speak.")
            return
        await self._wait_to_resume(turn, timeout)
        # A hub cannot notify a speaker twice, so the chat goes on from the next one.
        await self._skip(turn, _skip_line("CHAT_RESUMED", "The chat has been waiting."), TurnStatus.WAITING)

    async def _wait_to_resume(self, turn: SpeakerSlot, timeout: float) -> None:
        """Wait until the store answers, and then for up to `timeout` until a referred turn is resolved."""
        deadline = time.monotonic() + timeout
        waiting = {
            name_of(self._hub, key) for key, how in self._lost_turn.items() if how is TurnStatus.WAITING
        }
        while not await turn.ends_within(_POLL_SECONDS):
            with suppress(BackendUnavailable):
                under_review = await self._guard.off_loop(self._speakers_under_review)
                if waiting - under_review or time.monotonic() > deadline:
                    return

    def _speakers_under_review(self) -> set[str]:
        return {
            receipt.agent_id
            for receipt in Controls(self._guard.store).pending_referrals()
            if receipt.conversation_id == self._channel.channel_id
            and receipt.action_kind in ("speaker", "model_call")
        }

    async def _skip(self, turn: SpeakerSlot, line: str, status: TurnStatus) -> None:
        channel_id, trigger_id = self._channel.channel_id, turn.trigger.envelope_id
        adapter = self._hub.adapter_for(channel_id)
        turn.skip = adapter.build_text_envelope(channel_id, turn.speaker, line, causation_id=trigger_id)
        sign(self._guard, turn.skip, status, self._guard.policy_set)
        self.skipped.add((turn.speaker, trigger_id))
        await self._post(turn, turn.skip)

    async def _post(self, turn: SpeakerSlot, envelope: Envelope) -> None:
        if self.turn is not turn:
            return
        carried = carried_by(self._guard, turn.trigger if envelope is turn.skip else envelope)
        envelope.causation_id = turn.trigger.envelope_id
        stamp(self._guard, envelope, carried or Carried())
        try:
            with _registered(self._hub, turn.speaker):
                await self._hub.post_envelope(envelope)
        except NetworkError as error:
            if self.turn is turn:
                reason = f"The hub cannot pass this speaker's turn on: {type(error).__name__}."
                await self._close(turn.decided.result().actor, reason)

    async def _close(self, actor: Actor, reason: str) -> None:
        await self._note(actor, "ALL_SPEAKERS_DENIED", reason, denied=True)
        await self._hub.close_channel(self._channel.channel_id, reason="ALL_SPEAKERS_DENIED")

    async def _note(self, actor: Actor, code: str, reason: str, *, denied: bool) -> None:
        await self._guard.off_loop(lambda: self._guard.note(actor, "speaker", code, reason, denied=denied))


def _has_left(hub: Hub, agent_id: str) -> bool:
    return hub.find_agent_id(hub.name_for(agent_id)) != agent_id


@contextmanager
def _registered(hub: Hub, agent_id: str) -> Iterator[None]:
    """An agent that has left keeps its place in the order, but a hub takes no post in its name."""
    has_left = _has_left(hub, agent_id)
    hub._passports.setdefault(agent_id, Passport(name=agent_id, agent_id=agent_id))
    try:
        yield
    finally:
        if has_left:
            hub._passports.pop(agent_id, None)


def _skip_line(code: str, reason: str) -> str:
    return f"[GOVERNANCE SKIPPED] Reason: {reason} | Codes: {code}"
