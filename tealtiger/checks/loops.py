"""The check behind `loop_limit`: it ends the turn of an agent that is going round in circles."""

import hashlib
import json
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import replace

from tealtiger.actions import Action, Violation
from tealtiger.store.tables import Table
from tealtiger.store.transaction import Transaction

if TYPE_CHECKING:
    from tealtiger.policies.limits import LoopLimit

CALLS_REMEMBERED = 16
"""The longest cycle of different calls that counts as a loop."""


class Streak(Struct, frozen=True, array_like=True):
    repeats: dict[str, int] = {}
    """For each recent call, how often it was made since the agent last tried a new one."""
    denials: int = 0
    expires_at: int = 0


STREAKS = Table("streaks", Streak)


class LoopCheck:
    def __init__(self, policy: "LoopLimit") -> None:
        self.id = policy.id
        self._policy = policy

    def check_state(self, action: Action, fingerprint: str, tx: Transaction) -> Violation | None:
        streak = self._streak(action, tx)
        if action.kind == "tool_call":
            if streak.repeats.get(_call_key(action, fingerprint), 0) < self._policy.max_repeats:
                return None
            return self._exceeded(f"The same call has been made {self._policy.max_repeats} times.")
        if not self._ends_turn(action, streak):
            return None
        stop = self._exceeded("The agent was stopped because its calls kept repeating or being denied.")
        return replace(stop, effect="deny") if self._policy.action == "refer" else stop

    def record(self, action: Action, fingerprint: str, tx: Transaction, passed: bool) -> None:
        streak = self._streak(action, tx)
        if action.kind == "tool_call":
            repeats = self._with_call(streak.repeats, _call_key(action, fingerprint))
            denials = 0 if passed else min(streak.denials + 1, self._policy.max_denials)
            # The counts stop at their limits, so calls past them do not put off the end of the window.
            if (repeats, denials) != (streak.repeats, streak.denials):
                self._save(action, tx, Streak(repeats, denials))
        elif self._ends_turn(action, streak):
            self._save(action, tx, Streak())

    def _ends_turn(self, action: Action, streak: Streak) -> bool:
        # When repeats are referred, only an approved one gets past the limit, and its turn must go on.
        looping = (
            self._policy.action != "refer"
            and max(streak.repeats.values(), default=0) > self._policy.max_repeats
        )
        return action.resumable and (looping or streak.denials >= self._policy.max_denials)

    def _with_call(self, repeats: dict[str, int], call: str) -> dict[str, int]:
        if call in repeats:
            return {**repeats, call: min(repeats[call], self._policy.max_repeats) + 1}
        return {**dict.fromkeys(list(repeats)[1 - CALLS_REMEMBERED :], 0), call: 1}

    def _key(self, action: Action) -> str:
        return json.dumps([self.id, action.actor.agent, action.actor.session, action.actor.conversation])

    def _streak(self, action: Action, tx: Transaction) -> Streak:
        streak = tx.get(STREAKS, self._key(action))
        return streak if streak and streak.expires_at > tx.now else Streak()

    def _save(self, action: Action, tx: Transaction, streak: Streak) -> None:
        key = self._key(action)
        expires_at = tx.now + int(self._policy.window_seconds * 1000)
        if tx.get(STREAKS, key) is None:
            tx.expire(STREAKS, key, expires_at)
        tx.put(STREAKS, key, replace(streak, expires_at=expires_at))

    def _exceeded(self, reason: str) -> Violation:
        return self._policy.violation("LOOP_LIMIT_EXCEEDED", reason, 70)


def _call_key(action: Action, fingerprint: str) -> str:
    """Hashed, because a model can put anything in a tool's name."""
    return hashlib.sha256(json.dumps([action.tool, fingerprint]).encode()).hexdigest()[:16]
