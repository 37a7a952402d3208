"""The reviewer's side of a guard."""

from collections.abc import Iterator, Mapping
from functools import partial
from itertools import islice
from typing import Any

from tealtiger.actions import EscalationReceipt, has_labels
from tealtiger.checks import answers, referrals
from tealtiger.checks.referrals import APPROVED, FORMAT_1_COUNT, PENDING, REFERRALS
from tealtiger.checks.statuses import ReferralStatus
from tealtiger.names import check_name
from tealtiger.operations import reports
from tealtiger.operations.notes import clean_note
from tealtiger.payload import encode
from tealtiger.store.store import Store

PAGE = 1000
READ_AT_ONCE = 20
"""A referral may hold megabytes."""

LabelFilter = Mapping[str, str] | None


class ReferralControls:
    """A list is one page, oldest first. For the next page, give the last id as `after`."""

    store: Store

    def pending_referrals(
        self, *, after: str = "", limit: int = PAGE, agent: str | None = None, labels: LabelFilter = None
    ) -> list[EscalationReceipt]:
        """List the referrals that wait for an answer, oldest first, for everyone or for an `agent` or
        `labels`.

        A page holds up to 1,000. For the next page, pass the last `decision_id` as `after`.
        """
        return list(islice(self._receipts("pending", after, agent, labels), _checked(limit)))

    def approved_referrals(
        self, *, after: str = "", limit: int = PAGE, agent: str | None = None, labels: LabelFilter = None
    ) -> list[EscalationReceipt]:
        """Like `pending_referrals`, for those that are approved and have not run. They show any edits."""
        return list(islice(self._receipts("approved", after, agent, labels), _checked(limit)))

    def pending_referral_ids(self, *, after: str = "", limit: int = PAGE) -> list[str]:
        """Like `pending_referrals`, but only the ids, so that large arguments are not read."""
        return list(islice(referral_ids(self.store, "pending", after), _checked(limit)))

    def referral_counts(self) -> dict[str, int]:
        """Count the referrals that are `pending`, and those that are `approved` and have not run."""
        return {state: sum(1 for _ in referral_ids(self.store, state)) for state in ("pending", "approved")}

    def get_referral(self, decision_id: str) -> EscalationReceipt:
        """Read a referral that is pending, or approved and not yet run. Any other raises `ReferralError`."""
        self._prepare(decision_id)
        return self.store.transact(
            lambda tx: referrals.in_state(tx, decision_id, "pending", "approved")
        ).receipt()

    def referral_status(self, decision_id: str) -> ReferralStatus:
        """Read how a referral stands or ended. It is kept for 90 days, and then raises `ReferralError`."""
        self._prepare(decision_id)
        return self.store.transact(partial(referrals.status_of, decision_id))

    def resolve_refer(
        self,
        decision_id: str,
        resolution: str,
        approval_id: str | None = None,
        *,
        by: str | None = None,
        note: str = "",
        arguments: dict[str, Any] | None = None,
    ) -> None:
        """Approve ("ALLOW") or reject ("DENY") a referral. This does not run it.

        Give `by`, an `approval_id` such as a ticket's, or both. The model is told the `note`. `arguments`
        replace all of an approved call's own, and raise `ValueError` if the tool cannot take them. The
        first answer wins, and a later one raises a `ReferralError` that says how the referral stands.
        """
        allowed = {"ALLOW": True, "DENY": False}.get(str(resolution).upper())
        if allowed is None:
            raise ValueError(f"A resolution is 'ALLOW' or 'DENY', not {resolution!r}.")
        if arguments is not None and not (allowed and isinstance(arguments, dict)):
            raise ValueError("Edited arguments must be a dict, and go with the resolution 'ALLOW'.")
        if approval_id is None and by is None:
            raise ValueError("Say who answers, with `by` or an `approval_id`.")
        answer = {
            "approval_id": check_name("by", by)
            if approval_id is None
            else check_name("approval_id", approval_id),
            "by": check_name("by", approval_id if by is None else by),
            "note": clean_note(note),
        }
        encode(arguments)  # It refuses what is too large or too deep.
        self._prepare(decision_id)
        self.store.transact(partial(answers.resolve, decision_id, allowed, arguments, answer))

    def revoke_referral(self, decision_id: str, *, by: str, note: str = "") -> None:
        """Withdraw a referral that is pending, or approved and not yet run. It then stands as rejected."""
        step = partial(answers.revoke, decision_id, check_name("by", by), clean_note(note))
        self._prepare(decision_id)
        self.store.transact(step)

    def _prepare(self, decision_id: str) -> None:
        check_name("decision_id", decision_id)
        reports.catch_up(self.store)

    def _receipts(
        self, state: str, after: str, agent: str | None, labels: LabelFilter
    ) -> Iterator[EscalationReceipt]:
        ids, wanted = referral_ids(self.store, state, after), tuple((labels or {}).items())
        while page := list(islice(ids, READ_AT_ONCE)):
            for referral in self.store.read(REFERRALS, page):
                actor = referral.actor
                is_wanted = agent in (None, actor.agent) and has_labels(actor.labels, wanted)
                if is_wanted and referral.status == state:
                    yield referral.receipt()


def referral_ids(store: Store, state: str, after: str = "") -> Iterator[str]:
    """Of all that are `pending`, or `approved` and not yet run."""
    if not isinstance(after, str):
        raise ValueError(f"after must be a referral's id, not a {type(after).__name__}.")
    reports.catch_up(store)
    ids = (key for key, _ in store.scan(PENDING if state == "pending" else APPROVED, after=after))
    if state == "pending" or not store.backend.counters([FORMAT_1_COUNT])[0]:
        return ids
    stored = store.scan(REFERRALS, after=after, page_size=READ_AT_ONCE)
    return (key for key, referral in stored if referral.status == state)


def _checked(limit: int) -> int:
    if type(limit) is not int or not 1 <= limit <= PAGE:
        raise ValueError(f"limit must be a whole number from 1 to {PAGE}, not {limit!r}.")
    return limit
