"""The short way for the usual action: one that nobody objects to, and that costs nothing.

Such a decision depends only on the records and limits that its commit checked. The next action of
the same shape sends the same checks with its own entry. If any of them fails, it is judged in full.
"""

from math import floor
from time import monotonic

from msgspec import Struct

from tealtiger.actions import Action, Decision, Verdict
from tealtiger.audit.describe import Describer
from tealtiger.deciding.judge import Case
from tealtiger.ledger.control import join_namespace
from tealtiger.ledger.payload_text import keyed_hash
from tealtiger.ledger.store import Store, Transaction
from tealtiger.review.approvals import CALL_PREFIX
from tealtiger.spend.accounts import DAY_MS, SPENT, agent_account
from tealtiger.spend.budgets import Charge
from tealtiger.storage import Batch

_MAX_REMEMBERED = 20_000

Shape = tuple[object, ...]


def shape_of(action: Action, verdict: Verdict) -> Shape | None:
    """All that the judge reads of an action, or None if it reads more."""
    if verdict.violations or verdict.limits or not verdict.encoded or action.recalled or action.works_for:
        return None
    if (call := action.call) is not None and call.charge is not None and call.charge.amount:
        return None
    if action.call_id is not None and action.call_id.startswith(CALL_PREFIX):
        return None
    actor = action.actor
    return action.kind, actor.agent, actor.session, action.tool, action.executor, action.plumbing


class Precedent(Struct, gc=False):
    checks: Batch
    charge: Charge | None
    policy_digest: str
    secret: bytes
    spent_counter: str
    until_ms: int
    """A daily limit checks another counter tomorrow."""


class Precedents:
    def __init__(self, store: Store, describer: Describer) -> None:
        self._store = store
        self._describer = describer
        self._known: dict[Shape | None, Precedent] = {}

    def follow(self, case: Case) -> Decision | None:
        store, action, verdict = self._store, case.action, case.verdict
        shape = shape_of(action, verdict)
        precedent = self._known.get(shape)
        if precedent is None or store.backlog.waiting:
            return None
        now = monotonic()
        now_ms = floor(now * 1000 + store.clock_offset)
        decision = Decision(
            case.decision_id,
            action,
            payload=action.payload,
            policy_digest=precedent.policy_digest,
            charge=precedent.charge,
        )
        params_hash = None if action.call else keyed_hash(precedent.secret, verdict.encoded)
        row = decision.row = self._describer.row(decision, verdict.findings, params_hash)
        row.timestamp_ms, row.evaluation_us = now_ms, floor((now - case.started) * 1e6) + 1
        row.cumulative_cost = store.counters.get(precedent.spent_counter, 0)
        if now_ms < precedent.until_ms and store.log_if(precedent.checks, row):
            return decision
        self._known.pop(shape, None)
        return None

    def remember(self, verdict: Verdict, decision: Decision, tx: Transaction) -> None:
        action, charge = decision.subject, decision.charge
        shape = shape_of(action, verdict)
        if shape is None or decision.reason_codes or tx.writes or (charge is not None and charge.amount):
            return
        if len(self._known) >= _MAX_REMEMBERED:
            self._known.clear()
        # A result has no limit to fit, and its call's commit has just read the agent's spend.
        counters = tx.adds if action.call is None else {}
        self._known[shape] = Precedent(
            Batch("", 0, tx.expect, {}, counters, tx.limits),
            charge,
            decision.policy_digest,
            join_namespace(tx).secret,
            SPENT + agent_account(action.actor.agent),
            (tx.now // DAY_MS + 1) * DAY_MS,
        )
