"""A seal shows that an envelope was judged, so that the sender, the hub and each receiver need not all do it.

It holds only for a guard with the same namespace, policies and mode. Any other guard judges for itself.
"""

import hmac
import json
from enum import StrEnum
from typing import Self

from ag2.network import Envelope

from tealtiger.actions import Decision, GovernanceAction
from tealtiger.governor import Governor

_PREFIX = "tealtiger:"


class Standing(StrEnum):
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


def seal(guard: Governor, envelope: Envelope, standing: Standing, *, vouch: bool = True) -> None:
    """Without `vouch` it tells only the standing, and others still judge the envelope."""
    # AG2 carries this field and reads it nowhere, so what was said stays exactly as it was.
    if (envelope.idempotency_key or _PREFIX).startswith(_PREFIX):
        envelope.idempotency_key = _seal_for(guard, envelope, standing) if vouch else f"{_PREFIX}{standing}:"


def is_sealed(guard: Governor, envelope: Envelope) -> bool:
    expected = _seal_for(guard, envelope, standing_of(envelope))
    return hmac.compare_digest(ascii(envelope.idempotency_key), ascii(expected))


def standing_of(envelope: Envelope) -> Standing:
    """Taken on trust, since all that a sender can gain is to lose its turn."""
    key = str(envelope.idempotency_key)
    return next((s for s in Standing if key.startswith(f"{_PREFIX}{s}:")), Standing.SPOKE)


def _seal_for(guard: Governor, envelope: Envelope, standing: Standing) -> str:
    place = [envelope.channel_id, envelope.sender_id, envelope.causation_id]
    covered = [guard.engine.digest, guard.mode, place, envelope.event_type, envelope.event_data]
    return f"{_PREFIX}{standing}:{guard.keyed_hash(json.dumps(covered, sort_keys=True).encode())}"
