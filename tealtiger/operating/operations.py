"""The steps behind an operator's acts. Each changes the state and records that, in one commit."""

from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from tealtiger.actions import Actor, GovernanceAction
from tealtiger.audit.record import event
from tealtiger.detect import scrub
from tealtiger.ledger.control import (
    AGENTS,
    EVERYONE,
    NAMESPACE,
    NAMESPACE_KEY,
    RESETS,
    AgentState,
    Freeze,
    agent_state,
    join_namespace,
)
from tealtiger.ledger.payload_text import keyed_hash
from tealtiger.ledger.store import Transaction
from tealtiger.names import check_name
from tealtiger.operating.spending import with_parts
from tealtiger.payload import encode
from tealtiger.review import referrals
from tealtiger.spend.accounts import SPENT, USED
from tealtiger.spend.budget_warnings import WARNED
from tealtiger.spend.money import to_dollars

MAX_NOTE_LENGTH = 2000


def operator(agent: str, session: str = "default") -> Actor:
    return Actor(check_name("An agent's name", agent), session, role="operator")


def clean_note(note: str) -> str:
    if not isinstance(note, str) or len(note) > MAX_NOTE_LENGTH:
        raise ValueError(f"A reason or note must be text of at most {MAX_NOTE_LENGTH} characters.")
    return scrub(note).encode(errors="replace").decode()


def _later_than(last_ms: int, tx: Transaction) -> int:
    return max(tx.now, last_ms + 1)


def set_freeze(agent: str, frozen: bool, reason: str, tx: Transaction) -> None:
    actor = operator(agent)
    record = join_namespace(tx) if agent == EVERYONE else agent_state(tx, agent)
    freeze = Freeze(reason, tx.now) if frozen else None
    record = replace(record, freeze=freeze, freeze_ms=_later_than(record.freeze_ms, tx))
    if isinstance(record, AgentState):
        tx.put(AGENTS, agent, record)
    else:
        tx.put(NAMESPACE, NAMESPACE_KEY, record)
    tx.replicate = True
    code, done = ("AGENT_FROZEN", "Frozen.") if frozen else ("AGENT_UNFROZEN", "Unfrozen.")
    tx.log(event("freeze", actor, code, reason or done))


def set_budget(agent: str, limit: int | None, tx: Transaction) -> None:
    state = agent_state(tx, agent)
    tx.put(AGENTS, agent, replace(state, budget=limit, budget_ms=_later_than(state.budget_ms, tx)))
    tx.replicate = True
    reason = "The budget was removed." if limit is None else f"The budget is now ${to_dollars(limit):g}."
    tx.log(event("budget", operator(agent), "BUDGET_SET", reason))


def reset_spend(actor: Actor, account: str, tx: Transaction) -> None:
    # Two resets at once would each subtract the spend; the namespace's record lets only one through.
    namespace = join_namespace(tx)
    reset_ms = _later_than(namespace.reset_ms, tx)
    tx.put(NAMESPACE, NAMESPACE_KEY, replace(namespace, reset_ms=reset_ms))
    accounts = list(with_parts(tx.store, account))
    spent = dict(zip(accounts, tx.store.backend.counters([SPENT + name for name in accounts]), strict=True))
    for name, amount in spent.items():
        if amount or name == account:
            tx.put(RESETS, name, reset_ms)
            tx.put(WARNED, name, ())
            tx.add(SPENT + name, -amount)
            tx.add(USED + name, -amount)
    tx.log(event("budget", actor, "BUDGET_RESET", f"Spend was reset from ${to_dollars(spent[account]):g}."))


def resolution(
    decision_id: str, answer: str, approval_id: str, note: str, arguments: dict[str, Any] | None
) -> Callable[[Transaction], None]:
    allowed = {"ALLOW": True, "DENY": False}.get(str(answer).upper())
    if allowed is None:
        raise ValueError(f"A resolution is 'ALLOW' or 'DENY', not {answer!r}.")
    if arguments is not None and not (allowed and isinstance(arguments, dict)):
        raise ValueError("Edited arguments must be a dict, and go with the resolution 'ALLOW'.")
    check_name("decision_id", decision_id)
    signed = {"approval_id": check_name("approval_id", approval_id), "note": clean_note(note)}
    edited = None if arguments is None else encode(arguments)

    def step(tx: Transaction) -> None:
        referral = referrals.pending(tx, decision_id)
        if allowed:
            referral = referrals.approve(tx, referral, arguments, **signed)
            row = referral.entry("REFER_RESOLVED", referral.note or "Approved.", outcome="approved")
        else:
            referral = referrals.reject(tx, referral, **signed)
            row = referral.entry("REFER_DENIED", referral.note or "Rejected.", outcome="rejected")
            row.action = GovernanceAction.DENY
        row.approval_id = approval_id
        if edited is not None and referral.edited:
            row.params_hash = keyed_hash(join_namespace(tx).secret, edited)
            row.metadata = {"edited_arguments": True}
        tx.log(row)

    return step
