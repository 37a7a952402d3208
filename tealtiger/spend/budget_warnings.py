"""BUDGET_WARNING: once for each limit, across all processes."""

import logging
from contextlib import suppress
from functools import partial

from tealtiger.actions import Actor
from tealtiger.audit.record import event
from tealtiger.ledger.store import Store, Transaction
from tealtiger.ledger.tables import MISSING, Table
from tealtiger.spend.accounts import SPENT
from tealtiger.spend.budgets import Limit
from tealtiger.spend.money import to_dollars
from tealtiger.storage import BackendUnavailable

THRESHOLD_PERCENT = 80

WARNED = Table("warned", tuple[int, ...])
"""For each account, the limits that it has been warned about since its last reset."""

logger = logging.getLogger("tealtiger")


def warn_if_near(store: Store, actor: Actor, limits: tuple[Limit, ...], cost: int) -> None:
    """Call after `cost` has been settled."""
    for limit in limits:
        if limit.account is None:
            continue
        spent = store.counters.get(SPENT + limit.account, 0)
        threshold = limit.amount * THRESHOLD_PERCENT // 100
        warned = store.cache.get((WARNED.name, limit.account), MISSING)[1] or ()
        # Whoever crosses the line asks the store, since a reset may have made the cache stale.
        if spent >= threshold and (limit.amount not in warned or spent - cost < threshold):
            with suppress(BackendUnavailable):  # the next settlement tries again
                if reason := store.transact(partial(_warn, actor, limit, limit.account, spent)):
                    logger.warning("BUDGET_WARNING for %r: %s", actor.agent, reason)


def _warn(actor: Actor, limit: Limit, account: str, spent: int, tx: Transaction) -> str | None:
    warned = tx.get(WARNED, account) or ()
    if limit.amount in warned:
        return None
    tx.put(WARNED, account, (*warned, limit.amount))
    reason = f"${to_dollars(spent):g} of the {limit.label} budget of ${to_dollars(limit.amount):g} is spent."
    tx.log(event("budget", actor, "BUDGET_WARNING", reason, source="budget", policy_ids=(limit.policy_id,)))
    return reason
