"""A reviewer's answer to a referral: an approval with any edit, a rejection or a revocation."""

import json
from typing import Any

from msgspec.structs import replace

from tealtiger.actions import GovernanceAction
from tealtiger.checks import referrals
from tealtiger.checks.placeholders.hider import without_known_values
from tealtiger.checks.referrals import (
    APPROVED,
    BY_FINGERPRINT,
    PENDING,
    REFERRALS,
    Referral,
    ReferralError,
    exact_text,
    identity_of,
)
from tealtiger.detect import scrub
from tealtiger.names import MAX_NAME_LENGTH, suggest
from tealtiger.payload import encode
from tealtiger.policies.tools import ArgumentUse, ToolSpec
from tealtiger.store.transaction import Transaction

_LONGEST_AMOUNT = 10**6
"""A larger number may name an account or a person, so an edit does not record it."""


def resolve(
    referral_id: str, allowed: bool, arguments: dict[str, Any] | None, answer: dict[str, Any], tx: Transaction
) -> None:
    """The `answer` holds `by`, `approval_id` and `note`. `arguments` replace those of an approved call."""
    referral = replace(referrals.in_state(tx, referral_id, "pending"), resolved_at=tx.now, **answer)
    referral = replace(referral, note=without_known_values(tx, referral.actor, referral.note))
    if allowed:
        referral = _approve(tx, referral, arguments)
        row = referral.entry("REFER_RESOLVED", referral.note or "Approved.", outcome="approved")
    else:
        _reject(tx, referral)
        row = referral.entry("REFER_DENIED", referral.note or "Rejected.", outcome="rejected")
        row.action = GovernanceAction.DENY
    row.approval_id, row.metadata = referral.approval_id, {"by": referral.by}
    if referral.edited:
        row.params_hash = tx.keyed_hash(encode(arguments))
        row.metadata |= {"edited_arguments": True, "edited": list(referral.edited_arguments)}
        row.metadata |= {"edited_numbers": referral.edited_numbers} if referral.edited_numbers else {}
    tx.log(row)


def revoke(referral_id: str, by: str, note: str, tx: Transaction) -> None:
    referral = referrals.in_state(tx, referral_id, "pending", "approved")
    note = without_known_values(tx, referral.actor, note)
    _reject(tx, replace(referral, revoked_by=by, revoked_at=tx.now, note=note))
    fields = {"action": GovernanceAction.DENY, "approval_id": referral.approval_id, "metadata": {"by": by}}
    tx.log(referral.entry("REFER_REVOKED", note or "Revoked.", outcome="revoked", **fields))


def _approve(tx: Transaction, referral: Referral, arguments: dict[str, Any] | None) -> Referral:
    approved = replace(referral, status="approved")
    if arguments is not None:
        changed, text = changed_names(referral, arguments), exact_text(arguments)
        edited = identity_of(tx, referral.kind, referral.actor, referral.tool, text, referral.injected_digest)
        approved = replace(
            approved,
            payload=text,
            fingerprint=edited,
            edited=text != referral.payload,
            edited_arguments=changed,
            as_written=referral.as_written
            and referral.as_written.edited(
                tx, referral.actor, json.loads(referral.payload), json.loads(text)
            ),
            edited_numbers=_numbers(changed, json.loads(referral.for_model), arguments),
        )
        referrals.unindex(tx, referral)
        tx.put(BY_FINGERPRINT, edited, referral.id)
    tx.put(APPROVED, referral.id, referral.expires_at)
    _announce(tx, approved)
    return approved


def changed_names(referral: Referral, arguments: dict[str, Any]) -> tuple[str, ...]:
    """The names of the arguments that an edit changes. It raises if the tool could not take the edit."""
    if referral.kind != "tool_call":
        raise ReferralError(f"Only a tool call has arguments to edit, and this is a {referral.kind}.")
    before, after = json.loads(referral.payload), json.loads(exact_text(arguments))
    before = before if isinstance(before, dict) else {}
    tool = ToolSpec(referral.request.tool or "", schema=json.loads(referral.schema))
    # AG2 drops an argument that a tool does not take, so a mistyped key would leave its default in force.
    strays = filter(None, (tool.mismatch(ArgumentUse((name,))) for name in after if name not in before))
    if (stray := next(strays, None)) is not None:
        advice = suggest(stray.missing, stray.instead) if stray.instead else ""
        raise ValueError(f"The edit was refused: tool {tool.name!r} {stray.reason}. {advice}".strip())
    if fault := tool.fault_in(after):
        raise ValueError(f"The edit was refused, since tool {tool.name!r} cannot take it. {fault}")
    names = (name for name in before | after if before.get(name, ...) != after.get(name, ...))
    return tuple(scrub(name)[:MAX_NAME_LENGTH] for name in names)


def _numbers(names: tuple[str, ...], before: Any, after: dict[str, Any]) -> dict[str, list[int | float]]:
    def is_amount(name: str, value: Any) -> bool:
        text = f"{name}: {value}"
        return type(value) in (int, float) and abs(value) < _LONGEST_AMOUNT and scrub(text) == text

    pairs: dict[str, list[Any]] = {
        name: [before[name], after.get(name)] for name in names if type(before) is dict and name in before
    }
    return {name: pair for name, pair in pairs.items() if all(is_amount(name, value) for value in pair)}


def _reject(tx: Transaction, referral: Referral) -> None:
    """A rejection stands until the referral's expiry, so that repeating the call asks nobody again."""
    referrals.count(tx, referral, -1)
    tx.delete(APPROVED, referral.id)
    _announce(
        tx, replace(referral, status="rejected", payload="null", injected="{}", schema="{}", as_written=None)
    )


def _announce(tx: Transaction, referral: Referral) -> None:
    tx.put(REFERRALS, referral.id, referral)
    tx.delete(PENDING, referral.id)
    tx.erase = tx.replicate = True
    referrals.tell(tx, referral)
