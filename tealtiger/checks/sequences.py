"""The check behind `sequence`, and the record of the calls that it depends on.

A call leaves marks, which are named by a policy's globs. So no name that a model invents is stored, and
the record is small. All the users of a conversation share it, as they may share its history.
"""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import replace

from tealtiger.actions import Action, Actor, Decision, Labels, Violation
from tealtiger.checks.context.taint import user_of
from tealtiger.checks.conversations import Kept, keep, note_nesting, outermost
from tealtiger.store.tables import Table
from tealtiger.store.transaction import Step, Transaction, forget_by_labels
from tealtiger.store.waiting import storable

if TYPE_CHECKING:
    from tealtiger.policies.sequence import ToolSequence

RUNNING_MS = 15 * 60_000
"""A call whose end is not reported for this long is taken to have died with its process."""
_MAX_RUNNING = 1024
_BY = " by "
_NEVER_RAN = ("[GOVERNANCE DENIAL]", "[GOVERNANCE PENDING]")


class Running(Struct, frozen=True, array_like=True):
    started: int
    started_ms: int
    marks: tuple[str, ...]
    if_finished: tuple[str, ...]


class Calls(Kept, frozen=True):
    clock: int = 0
    """Rises with each start and each end. The store's time could not order two in one millisecond."""
    marks: dict[str, int] = {}
    """When each was last made. That of a finished call has the time of its start."""
    running: dict[str, Running] = {}


def _on_forget(key: str, calls: Calls, labels: Labels) -> Step | None:
    """What one user's calls have closed stays closed for the others in the conversation."""
    user, removal = dict(labels).get("user"), forget_by_labels("tealcalls")(key, calls, labels)
    if removal and user and any(name == "user" and value != user for name, value in calls.labels):
        return partial(_forget_user, key, user)
    return removal


def _forget_user(key: str, user: str, tx: Transaction) -> None:
    if (calls := tx.fetch(CALLS, key)) is None:
        return
    own = f"{_BY}{user}"
    marks = {mark: clock for mark, clock in calls.marks.items() if not mark.endswith(own)}
    running = {
        name: replace(call, if_finished=tuple(mark for mark in call.if_finished if not mark.endswith(own)))
        for name, call in calls.running.items()
    }
    labels = tuple(label for label in calls.labels if label != ("user", user))
    tx.put(CALLS, key, replace(calls, marks=marks, running=running, labels=labels))


CALLS: Table[Calls] = Table("tealcalls", Calls, on_forget=_on_forget)
_NO_CALLS = Calls()


class SequenceCheck:
    def __init__(self, policy: "ToolSequence") -> None:
        self.id = policy.id
        self._policy = policy

    def check_state(self, action: Action, fingerprint: str, tx: Transaction) -> list[Violation]:
        policy, calls = self._policy, tx.get(CALLS, outermost(tx, action.actor)) or _NO_CALLS
        violations = [
            policy.violation("SEQUENCE_FORBIDDEN", f"This tool may not be called after {glob!r}.", 80)
            for glob in policy.not_after or ()
            if policy.started_mark(glob) in calls.marks
        ]
        changed = policy.changed_mark
        is_changing = any(
            changed in call.marks and call.started_ms + RUNNING_MS > tx.now for call in calls.running.values()
        )
        since = f", after the last call of {' or '.join(map(repr, policy.since))}" if policy.since else ""
        for glob in policy.requires or ():
            finished = calls.marks.get(_of_user(policy.finished_mark(glob), action.actor), 0)
            if is_changing or finished <= calls.marks.get(changed, 0):
                reason = f"First {glob!r} must run and finish without an error{since}."
                violations.append(policy.violation("SEQUENCE_REQUIRED", reason, 70))
        return violations

    def record(self, action: Action, fingerprint: str, tx: Transaction, passed: bool) -> None:
        """`CallRecorder` does that, for every agent and tool."""


class CallRecorder:
    """Made for one decision."""

    id = "sequence"

    def __init__(self, policies: Sequence["ToolSequence"], decision: Decision) -> None:
        self._policies = policies
        self._decision = decision

    def check_state(self, action: Action, fingerprint: str, tx: Transaction) -> None:
        return None

    def record(self, action: Action, fingerprint: str, tx: Transaction, passed: bool) -> None:
        note_nesting(tx, action.actor)
        key = outermost(tx, action.actor)
        if action.kind == "tool_call" and self._decision.allowed:
            self._start(action, key, tx)
        elif action.kind == "tool_result":
            for step in ran_elsewhere(self._policies, action):
                step(tx)
        elif action.kind == "message" and (calls := tx.get(CALLS, key)):
            keep(tx, CALLS, key, calls, action.actor)  # A conversation that goes on must not outlive it.

    def _start(self, action: Action, key: str, tx: Transaction) -> None:
        marks, if_finished = _marks_of(self._policies, action)
        if marks or if_finished:
            calls = _marked(tx.get(CALLS, key) or _NO_CALLS, marks)
            running = dict(list(calls.running.items())[1 - _MAX_RUNNING :])
            running[self._decision.decision_id] = Running(calls.clock, tx.now, marks, if_finished)
            keep(tx, CALLS, key, replace(calls, running=running), action.actor)
            self._decision.is_in_sequence = True


def ran_elsewhere(policies: Sequence["ToolSequence"], action: Action) -> list[Step]:
    """A result from a history or a provider can forbid a call. Anyone may have written it, so no more."""
    if action.kind != "tool_result" or action.call is not None:
        return []
    marks, _ = _marks_of(policies, action)
    never_ran = isinstance(action.payload, str) and action.payload.startswith(_NEVER_RAN)
    return [partial(_add_marks, action.actor, marks, action.recalled)] if marks and not never_ran else []


@storable("sequence_marked")
def _add_marks(actor: Actor, marks: tuple[str, ...], recalled: bool, tx: Transaction) -> None:
    key = outermost(tx, actor)
    calls = tx.get(CALLS, key) or _NO_CALLS
    # A history is read again by each new process, and its calls are then no news.
    if news := [mark for mark in marks if not (recalled and mark in calls.marks)]:
        keep(tx, CALLS, key, _marked(calls, news), actor)


def _marks_of(policies: Sequence["ToolSequence"], action: Action) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Those that a call leaves however it ends, and those that it leaves by finishing."""
    return (
        tuple(mark for policy in policies for mark in policy.marks_of(action.tool)),
        tuple(
            _of_user(mark, action.actor)
            for policy in policies
            for mark in policy.finished_marks_of(action.tool)
        ),
    )


def _of_user(mark: str, actor: Actor) -> str:
    """Anyone's call can close a tool, but only a user's own can open one."""
    return _BY.join([mark, *user_of(actor)])


def _marked(calls: Calls, marks: Sequence[str]) -> Calls:
    clock = calls.clock + 1
    return replace(calls, clock=clock, marks=calls.marks | dict.fromkeys(marks, clock))


def ending(call: Decision, has_finished: bool) -> Step:
    return partial(_call_ended, call.subject.actor, call.decision_id, has_finished)


@storable("sequence_call_ended")
def _call_ended(actor: Actor, decision_id: str, has_finished: bool, tx: Transaction) -> None:
    key = outermost(tx, actor)
    calls = tx.get(CALLS, key)
    if calls is None or (call := calls.running.get(decision_id)) is None:
        return
    calls = _marked(calls, call.marks)
    finished = {
        mark: max(call.started, calls.marks.get(mark, 0)) for mark in call.if_finished if has_finished
    }
    running = {other: each for other, each in calls.running.items() if other != decision_id}
    keep(tx, CALLS, key, replace(calls, marks=calls.marks | finished, running=running), actor)
