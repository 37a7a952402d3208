"""How each referral stands or ended. A status holds no arguments, so it is kept after they are erased."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Literal

from msgspec import Struct

from tealtiger.actions import Actor, Labels, Outcome, has_labels
from tealtiger.checks import inboxes
from tealtiger.store.tables import DAY_MS, Table
from tealtiger.store.transaction import Step, Transaction
from tealtiger.store.waiting import storable

KEPT_DAYS = 90

State = Literal["pending", "approved", "rejected", "revoked", "expired", "ran", "failed", "blocked"]


@dataclass(frozen=True, slots=True)
class ReferralStatus:
    """How a referral stands or ended. Times are in milliseconds since 1970."""

    decision_id: str
    """The referral's id."""
    state: State
    """`pending` or `approved` while it is open. Then `rejected`, `revoked`, `expired`, `ran`, `failed` or
    `blocked`.
    """
    reason: str
    """More about how it ended, in words. It may be empty."""
    agent_id: str
    """The agent that asked."""
    tool_name: str | None
    """The tool that was called, or None for a message."""
    action_kind: str
    """What was referred, such as `tool_call`, `tool_result` or `message`."""
    session: str
    """The session's name."""
    conversation_id: str
    """The conversation's name or id."""
    labels: dict[str, str]
    """The request's labels. Compare them with the signed-in user before you show the status."""
    issued_at: int
    """When it was referred."""
    expires_at: int
    """When it expires if it has not run."""
    by: str | None
    """Who approved or rejected it, or None if nobody has."""
    approval_id: str | None
    """The `approval_id` that the reviewer gave, or else their name."""
    note: str
    """The note that came with the answer or the revocation."""
    resolved_at: int | None
    """When it was approved or rejected, or None."""
    edited: bool
    """Whether the reviewer changed the arguments."""
    edited_arguments: list[str]
    """The names of the arguments that the reviewer changed."""
    person_wrote: bool
    """Whether a person wrote in the conversation while it was open, perhaps to call it off."""
    revoked_by: str | None
    """Who revoked it, or None."""
    ended_at: int | None
    """When it ended, or None while it is open."""
    edited_numbers: dict[str, list[int | float]] = field(default_factory=dict)
    """The old and the new value of each edited argument that is a small number, such as an amount."""

    def __str__(self) -> str:
        answer = "rejected" if self.state == "rejected" else "approved"
        steps = [f"was already {answer} by {self.by!r}"] if self.by else []
        if self.state == "revoked":
            steps.append(f"was revoked by {self.revoked_by!r}")
        elif self.state in _PHRASES:
            steps.append(_PHRASES[self.state])
        return f"Referral {self.decision_id!r} {' and '.join(steps)}. {self.reason}".strip()


_PHRASES = {
    "pending": "is pending",
    "expired": "has expired",
    "ran": "ran",
    "failed": "failed",
    "blocked": "was blocked",
}


class Ended(Struct, frozen=True):
    status: ReferralStatus
    actor: Actor
    recipient: str
    expires_at: int


def forget(referral_id: str, actor: Actor, recipient: str, tx: Transaction) -> None:
    tx.delete(STATUSES, referral_id)
    inboxes.forget(tx, actor, recipient)


def _on_forget(referral_id: str, ended: Ended, labels: Labels) -> Step | None:
    step = partial(forget, referral_id, ended.actor, ended.recipient)
    return step if has_labels(ended.actor.labels, labels) else None


STATUSES = Table("tealstatuses", Ended, cached=False, on_forget=_on_forget)


def keep(tx: Transaction, status: ReferralStatus, actor: Actor, recipient: str) -> None:
    expires_at = tx.now + KEPT_DAYS * DAY_MS
    tx.put(STATUSES, status.decision_id, Ended(status, actor, recipient, expires_at))
    tx.expire(STATUSES, status.decision_id, expires_at)


@storable("referred_call_ended")
def call_ended(referral_id: str, outcome: Outcome, tx: Transaction) -> None:
    ended = tx.fetch(STATUSES, referral_id)
    if ended is not None and ended.status.state == "ran":
        state, reason = _ENDINGS[outcome]
        status = replace(ended.status, state=state, reason=reason, ended_at=tx.now)
        tx.put(STATUSES, referral_id, Ended(status, ended.actor, ended.recipient, ended.expires_at))


_ENDINGS: dict[Outcome, tuple[State, str]] = {
    "executed": ("ran", "The call has finished."),
    "cached": ("ran", "The call was answered from a cache."),
    "failed": ("failed", "The call ended in an error."),
    "cancelled": ("failed", "The call was cancelled, perhaps after it had taken effect."),
}
