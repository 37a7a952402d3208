"""A signature shows that an envelope was judged, so that sender, hub and receivers need not all do it.

It holds only for a guard with the same namespace, policies and mode. Any other guard judges for itself.
"""

import hmac
import json
from enum import StrEnum
from typing import Any, Self

from ag2.network import Envelope

from ag2_tealtiger.v1.stamps import Carried, read_stamp
from tealtiger.actions import Decision, GovernanceAction
from tealtiger.enforcer import Enforcer

_PREFIX = "tealtiger:"


class TurnStatus(StrEnum):
    """How the sender's turn went."""

    SPOKE = "spoke"
    REFUSED = "refused"
    WAITING = "waiting"
    """For a reviewer, or for the store."""

    @classmethod
    def after(cls, refusal: Decision | None) -> Self:
        if refusal is None:
            return cls(cls.SPOKE)
        waits = refusal.action is GovernanceAction.REFER or refusal.reason_codes == ["BACKEND_UNAVAILABLE"]
        return cls(cls.WAITING if waits else cls.REFUSED)


def sign(guard: Enforcer, envelope: Envelope, status: TurnStatus, judged_under: Any) -> None:
    """`judged_under` is the guard's policy set from before it judged. With None, only the status is told."""
    # AG2 carries this field and reads it nowhere, so what was said stays exactly as it was.
    if str(envelope.idempotency_key or _PREFIX).startswith(_PREFIX):
        signature = "" if judged_under is None else _signature(guard, envelope, judged_under)
        envelope.idempotency_key = f"{_PREFIX}{status}:{signature} {_split(envelope)[1]}".rstrip()


def stamp(guard: Enforcer, envelope: Envelope, carried: Carried) -> None:
    """It follows the signature in the same field, and holds under any policies."""
    if any(carried) and (signed := _split(envelope)[0]).startswith(_PREFIX):
        envelope.idempotency_key = f"{signed} {carried.stamp(guard, _place(envelope))}"


def carried_by(guard: Enforcer, envelope: Envelope) -> Carried | None:
    return read_stamp(guard, _split(envelope)[1], _place(envelope))


def _split(envelope: Envelope) -> tuple[str, str]:
    signed, _, stamped = str(envelope.idempotency_key or _PREFIX).partition(" ")
    return signed, stamped


def _place(envelope: Envelope) -> list[str | None]:
    return [envelope.channel_id, envelope.sender_id, envelope.causation_id]


def is_signed(guard: Enforcer, envelope: Envelope) -> bool:
    expected = f"{_PREFIX}{status_of(envelope)}:{_signature(guard, envelope, guard.policy_set)}"
    return hmac.compare_digest(ascii(_split(envelope)[0]), ascii(expected))


def status_of(envelope: Envelope) -> TurnStatus:
    """Taken on trust, since all that a sender can gain is to lose its turn."""
    key = str(envelope.idempotency_key)
    return next((status for status in TurnStatus if key.startswith(f"{_PREFIX}{status}:")), TurnStatus.SPOKE)


def _signature(guard: Enforcer, envelope: Envelope, policy_set: Any) -> str:
    content = [envelope.event_type, envelope.to_dict()["event_data"]]  # as the hub logs it
    covered = [policy_set.engine.digest, policy_set.mode, _place(envelope), *content]
    return guard.keyed_hash(json.dumps(covered, sort_keys=True).encode())
