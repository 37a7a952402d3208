"""TealState's refusals, and the audit rows of context changes. They hold no content."""

from collections.abc import Sequence
from typing import Any

from tealtiger.actions import Action, Actor, Decision, Row, Violation, event, new_id
from tealtiger.checks.context.records import Header

MAX_IDS_LOGGED = 50


def refusal(code: str, reason: str, risk: int = 60) -> Violation:
    return Violation("state", "deny", code, reason, risk)


def too_large(needed: int, limit: int | None) -> Violation:
    return refusal("CONTEXT_SIZE_EXCEEDED", f"The context would hold {needed} tokens; the limit is {limit}.")


def too_many(limit: int | None) -> Violation:
    return refusal("MAX_ENTRIES_EXCEEDED", f"The context may hold {limit} entries.")


def change_row(actor: Actor, code: str, header: Header, evicted: list[str], details: dict[str, Any]) -> Row:
    details = {**details, "context_tokens": header.tokens}
    reason = f"The context holds {header.entries} entries and {header.tokens} tokens."
    row = event("context_change", actor, code, reason, source="policy", metadata=details)
    if evicted:
        details.update(evicted=evicted[:MAX_IDS_LOGGED], evicted_count=len(evicted))
        row.codes += ("CONTEXT_EVICTED",)
    if header.warning:
        row.codes += ("CONTEXT_SIZE_WARNING",)
    return row


def refusal_row(actor: Actor, why: Sequence[Violation], details: dict[str, Any]) -> Row:
    row = Row(new_id(), "context_change", actor, outcome="blocked", source="policy", metadata=details)
    add_objections(row, why)
    return row


def add_objections(row: Row, objections: Sequence[Violation]) -> None:
    found = decision_of(row, objections)
    row.action, row.risk, row.policy_ids = found.action, found.risk_score, found.policy_ids
    row.codes, row.reason = (*row.codes, *found.reason_codes), f"{row.reason} {found.reason}".lstrip()


def decision_of(row: Row, objections: Sequence[Violation]) -> Decision:
    decision = Decision(row.decision_id, Action("context_change", row.actor), allowed=False, row=row)
    decision.conclude(objections)
    return decision
