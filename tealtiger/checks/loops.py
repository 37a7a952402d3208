"""The check behind `loop_limit`: it ends the turn of an agent that repeats itself and gets nowhere."""

import hashlib
import json
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import replace

from tealtiger.actions import Action, Labels, Violation
from tealtiger.store.tables import Table
from tealtiger.store.transaction import Transaction, forget_by_labels

if TYPE_CHECKING:
    from tealtiger.policies.limits import LoopLimit

CALLS_REMEMBERED = 16
"""The longest cycle of different calls that counts as a loop."""
RESULTS_REMEMBERED = 8
"""For each call. Going back to one of these is no progress."""


class Streak(Struct, frozen=True, array_like=True):
    """Of one agent in a conversation. The record of no agent holds only the conversation's `question`."""

    repeats: dict[str, int] = {}
    """For each recent call, how often it was made since the last progress."""
    denials: int = 0
    expires_at: int = 0
    results: dict[str, tuple[str, ...]] = {}
    """For each recent call, hashes of what it has returned."""
    question: str = ""
    """Stands for the last message from a person. A streak ends when there is another."""
    labels: Labels = ()


STREAKS = Table("streaks", Streak, on_forget=forget_by_labels("streaks"))


class LoopCheck:
    def __init__(self, policy: "LoopLimit") -> None:
        self.id = policy.id
        self._policy = policy

    def check_state(self, action: Action, fingerprint: str, tx: Transaction) -> Violation | None:
        if action.kind == "tool_call":
            if (
                self._streak(action, tx).repeats.get(_hash(action.tool, fingerprint), 0)
                < self._policy.max_repeats
            ):
                return None
            times = self._policy.max_repeats
            return self._exceeded(f"The same call has been made {times} times with no new result.")
        if action.kind != "model_call" or not self._ends_turn(action, self._streak(action, tx)):
            return None
        stop = self._exceeded("The agent was stopped because its calls kept repeating or being denied.")
        return replace(stop, effect="deny") if self._policy.action == "refer" else stop

    def record(self, action: Action, fingerprint: str, tx: Transaction, passed: bool) -> None:
        if action.kind == "message":
            if action.from_person and passed:
                self._save(action, None, Streak(question=tx.version), tx)
            return
        streak = updated = self._streak(action, tx)
        if action.kind == "tool_call":
            updated = self._with_call(streak, _hash(action.tool, fingerprint), passed)
        elif action.call is not None and action.call.row is not None:
            # An error's text may differ each time, by a time or an id, and is still no progress.
            result = _hash(fingerprint if action.outcome == "executed" else None)
            updated = _with_result(streak, _hash(action.tool, action.call.row.params_hash), result)
        elif self._ends_turn(action, streak):
            updated = Streak(question=streak.question)
        # The counts stop at their limits, so calls past them do not put off the end of the window.
        if updated != streak:
            self._save(action, action.actor.agent, updated, tx)

    def _ends_turn(self, action: Action, streak: Streak) -> bool:
        # When repeats are referred, only an approved one gets past the limit, and its turn must go on.
        looping = (
            self._policy.action != "refer"
            and max(streak.repeats.values(), default=0) > self._policy.max_repeats
        )
        return action.resumable and (looping or streak.denials >= self._policy.max_denials)

    def _with_call(self, streak: Streak, call: str, passed: bool) -> Streak:
        repeats, results = streak.repeats, streak.results
        if call in repeats:
            repeats = {**repeats, call: min(repeats[call], self._policy.max_repeats) + 1}
        else:
            repeats = {**dict.fromkeys(list(repeats)[1 - CALLS_REMEMBERED :], 0), call: 1}
            results = {kept: seen for kept, seen in results.items() if kept in repeats}
        denials = 0 if passed else min(streak.denials + 1, self._policy.max_denials)
        return replace(streak, repeats=repeats, denials=denials, results=results)

    def _key(self, action: Action, agent: str | None) -> str:
        return json.dumps(
            [self.id, agent, action.actor.session, action.actor.conversation, *action.actor.labels]
        )

    def _streak(self, action: Action, tx: Transaction) -> Streak:
        streak = tx.get(STREAKS, self._key(action, action.actor.agent))
        asked = tx.get(STREAKS, self._key(action, None))
        if streak and streak.expires_at > tx.now and (asked is None or asked.question == streak.question):
            return streak
        return Streak(question=asked.question if asked else "")

    def _save(self, action: Action, agent: str | None, streak: Streak, tx: Transaction) -> None:
        key, expires_at = self._key(action, agent), tx.now + int(self._policy.window_seconds * 1000)
        if tx.get(STREAKS, key) is None:
            tx.expire(STREAKS, key, expires_at)
        tx.put(STREAKS, key, replace(streak, expires_at=expires_at, labels=action.actor.labels))

    def _exceeded(self, reason: str) -> Violation:
        return self._policy.violation("LOOP_LIMIT_EXCEEDED", reason, 70)


def _with_result(streak: Streak, call: str, result: str) -> Streak:
    seen = streak.results.get(call, ())
    if call not in streak.repeats or result in seen:
        return streak
    # A call's first result is no news: the call itself started the counts again.
    repeats = {**dict.fromkeys(streak.repeats, 0), call: 1} if seen else streak.repeats
    results = {**streak.results, call: (*seen[1 - RESULTS_REMEMBERED :], result)}
    return replace(streak, repeats=repeats, results=results)


def _hash(*parts: str | None) -> str:
    """Fingerprints are keyed already, but a model can put anything in a tool's name."""
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:16]
