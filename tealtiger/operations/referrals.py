"""The reviewer's side of a guard."""

from functools import partial
from typing import Any

from tealtiger.actions import EscalationReceipt
from tealtiger.checks import referrals
from tealtiger.checks.referrals import PENDING, REFERRALS, pending
from tealtiger.names import check_name
from tealtiger.operations import reports
from tealtiger.operations.notes import clean_note
from tealtiger.payload import encode
from tealtiger.store.store import Store


class ReferralControls:
    store: Store

    def pending_referrals(self) -> list[EscalationReceipt]:
        """Oldest first."""
        reports.catch_up(self.store)
        return [
            referral.receipt()
            for _, referral in self.store.scan(REFERRALS, page_size=20)
            if referral.status == "pending"
        ]

    def pending_referral_ids(self) -> list[str]:
        """Oldest first. Its cost does not depend on the size of the referred payloads."""
        reports.catch_up(self.store)
        return [referral_id for referral_id, _ in self.store.scan(PENDING)]

    def get_referral(self, decision_id: str) -> EscalationReceipt:
        reports.catch_up(self.store)
        return self.store.transact(lambda tx: pending(tx, decision_id)).receipt()

    def resolve_refer(
        self,
        decision_id: str,
        resolution: str,
        approval_id: str,
        *,
        note: str = "",
        arguments: dict[str, Any] | None = None,
    ) -> None:
        """Approve ("ALLOW") or reject ("DENY") a referral. `arguments` replace those of an approved call.

        The first resolution wins. Any other, or an unknown or expired id, raises `ReferralError`.
        """
        allowed = {"ALLOW": True, "DENY": False}.get(str(resolution).upper())
        if allowed is None:
            raise ValueError(f"A resolution is 'ALLOW' or 'DENY', not {resolution!r}.")
        if arguments is not None and not (allowed and isinstance(arguments, dict)):
            raise ValueError("Edited arguments must be a dict, and go with the resolution 'ALLOW'.")
        check_name("decision_id", decision_id)
        answer = {"approval_id": check_name("approval_id", approval_id), "note": clean_note(note)}
        encode(arguments)  # It refuses what is too large or too deep.
        reports.catch_up(self.store)
        self.store.transact(partial(referrals.resolve, decision_id, allowed, arguments, answer))

    def referral_state(self, decision_id: str) -> str | None:
        """For adapters: pending, approved or rejected, or None once it has been used or has expired."""
        return next((referral.status for referral in self.store.read(REFERRALS, [decision_id])), None)
