"""The accounts that limits count in: adding to them, warnings, resets, expiry and recovery.

An account is two counters and a record of its last use. `spent:` is what has been settled. `used:` adds
the holds of calls in flight.
"""

import logging
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import partial

from msgspec import Struct
from msgspec.structs import replace

from tealtiger.actions import Actor, Charge, Labels, Limit, event, has_labels
from tealtiger.cache import BoundedCache
from tealtiger.checks.account_names import (
    OwnAccount,
    agent_account,
    limit_name,
    part_account,
    sharer_text,
    whole_of,
)
from tealtiger.checks.agents import AGENTS, LAST_QUOTES, AgentState
from tealtiger.checks.published import DEFINITIONS, PUBLISHED, part_of
from tealtiger.money import dollar_text
from tealtiger.storage import Key
from tealtiger.store.last_seen import Count
from tealtiger.store.recovery import CounterRestorer
from tealtiger.store.store import Store
from tealtiger.store.tables import DAY_MS, NAMESPACE, NAMESPACE_KEY, NEVER, Table
from tealtiger.store.transaction import Reader, Step, Transaction

SPENT = "spent:"
USED = "used:"
WARNING_PERCENT = 80

_NOTED_EVERY_MS = 60_000
_IDLE_MS = {"session": 30 * DAY_MS, "agent": 400 * DAY_MS, "day": 400 * DAY_MS}
"""How long a whole account that no limit binds is kept after its last use."""
_ROUNDED_MS = 15 * DAY_MS
"""Processes note a use without reading, and agree on the reminder by rounding its time up."""

logger = logging.getLogger("tealtiger")


class LastUse(Struct, frozen=True, array_like=True):
    used_ms: int
    expires_at: int


def add_spend(tx: Transaction, account: str, amount: int) -> None:
    tx.add(SPENT + account, amount)
    tx.add(USED + account, amount)
    note_use(tx, account)


def note_use(tx: Transaction, account: str) -> None:
    """Counters cannot be listed, so this record is how an account is found and expired."""
    last = tx.store.last_seen(ACCOUNTS, account)
    # A reset may have deleted the record, and so may the loss that a restore puts right.
    if (
        last
        and tx.namespace
        and max(tx.namespace.reset_ms, tx.now - _NOTED_EVERY_MS) < last.used_ms <= tx.now
    ):
        return
    if own := OwnAccount.read(account):
        expires_at = own.ends_ms + (2 if own.period == "hour" else 35) * DAY_MS if own.period else NEVER
    else:
        expires_at = ((tx.now + _IDLE_MS[whole_of(account)[0]]) // _ROUNDED_MS + 1) * _ROUNDED_MS
    tx.put(ACCOUNTS, account, LastUse(tx.now, expires_at))
    if expires_at != NEVER:
        tx.expire(ACCOUNTS, account, expires_at)


class Warnings:
    """BUDGET_WARNING, once for each limit across all processes."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._asked: BoundedCache[tuple[str, int], int] = BoundedCache(50_000)
        """For each account and limit, the time of the last reset when the store was asked about it."""

    def warn_if_near(self, actor: Actor, charge: Charge, cost: int) -> None:
        """Call it after `cost` has been settled. In an outage, it is left to the next settlement."""
        store = self._store
        for limit, account in charge.limits:
            spent, threshold = store.counters.get(SPENT + account, 0), limit.most * WARNING_PERCENT // 100
            if not account or spent < threshold or store.backlog.waiting:
                continue
            reset_ms = getattr(store.last_seen(NAMESPACE, NAMESPACE_KEY), "reset_ms", 0)
            if self._asked.get((account, limit.most)) != reset_ms or spent - cost < threshold:
                self._asked.put((account, limit.most), reset_ms)
                reasons: list[str] = []
                store.eventually(partial(_warn, actor, limit, account, spent, reasons))
                if reasons:
                    logger.warning("BUDGET_WARNING for %r: %s", actor.agent, reasons[0])


def _warn(actor: Actor, limit: Limit, account: str, spent: int, reasons: list[str], tx: Transaction) -> None:
    """`reasons` ends up with the warning's text, if this is the one that gives it."""
    reasons.clear()
    warned = tx.get(WARNED, account) or ()
    if limit.most in warned:
        return
    tx.put(WARNED, account, (*warned, limit.most))
    whose = sharer_text(own.sharer) if (own := OwnAccount.read(account)) else ""
    reasons.append(reason := f"{dollar_text(spent)} of the {limit_name(limit)}{whose} is spent.")
    tx.log(event("budget", actor, "BUDGET_WARNING", reason, source="budget", policy_ids=(limit.policy_id,)))


def with_parts(store: Reader, whole: str) -> list[str]:
    """A whole account, and each part of it that a published limit counts."""
    published = (fields for _, limits in store.scan(PUBLISHED) for fields in limits)
    return list(dict.fromkeys([whole, *(part_account(part_of(fields), whole) for fields in published)]))


def reset(accounts: Sequence[str], tx: Transaction) -> int:
    """Start them from zero, and return what the first one had."""
    spent, reset_ms = _empty(accounts, tx), note_reset(tx)
    for account in accounts:
        tx.put(RESETS, account, reset_ms)
        note_use(tx, account)
    return spent[0]


def note_reset(tx: Transaction) -> int:
    """Two resets at once would each subtract the spend, and the namespace's record lets only one through."""
    reset_ms = tx.later_than(tx.namespace.reset_ms)
    tx.namespace = replace(tx.namespace, reset_ms=reset_ms)
    tx.put(NAMESPACE, NAMESPACE_KEY, tx.namespace)
    return reset_ms


def _empty(accounts: Sequence[str], tx: Transaction) -> list[int]:
    spent = tx.store.backend.counters([SPENT + account for account in accounts])
    for account, amount in zip(accounts, spent, strict=True):
        tx.add(SPENT + account, -amount)
        tx.add(USED + account, -amount)
        tx.delete(WARNED, account)
    return spent


def remove(accounts: Mapping[str, LastUse], tx: Transaction) -> None:
    """With all that is kept beside them. A counter at zero takes no space."""
    _empty(list(accounts), tx)
    tx.prefetch(records_beside(accounts))
    for account, last in accounts.items():
        tx.delete(ACCOUNTS, account)
        tx.cancel_expiry(ACCOUNTS, account, last.expires_at)
        tx.delete(RESETS, account)
    for agent in _agents_of(accounts):
        tx.delete(LAST_QUOTES, agent)
        if tx.get(AGENTS, agent) == AgentState(seen=True):
            tx.delete(AGENTS, agent)


def records_beside(accounts: Iterable[str]) -> list[Key]:
    return [(AGENTS.name, agent) for agent in _agents_of(accounts)]


def _agents_of(accounts: Iterable[str]) -> list[str]:
    return [whole_of(account)[1] for account in accounts if account.startswith(agent_account(""))]


def limited_kinds(store: Reader) -> set[str]:
    """Those of `agent` and `session` that any guard has had a lasting cost limit for."""
    limits = (limit for _, defined in store.scan(DEFINITIONS) for limit in defined.limits)
    return {limit.per[0] for limit in limits if limit.is_short_form and not limit.period}


def still_binds(account: str, limited: Collection[str], tx: Transaction) -> bool:
    """Whether a limit would allow more without this account. `limited` may also hold `limit`."""
    if own := OwnAccount.read(account):
        return own.ends_ms > tx.now if own.period else "limit" in limited
    kind, name = whole_of(account)
    if kind == "day":
        return int(name) >= tx.now // DAY_MS
    state = tx.fetch(AGENTS, name) if kind == "agent" else None
    return kind in limited or (state is not None and state.budget is not None)


def _on_expiry(tx: Transaction, account: str, last: LastUse) -> None:
    if still_binds(account, limited_kinds(tx.store), tx):
        tx.put(ACCOUNTS, account, replace(last, expires_at=NEVER))
    else:
        remove({account: last}, tx)


def _on_forget(account: str, last: LastUse, labels: Labels) -> Step | None:
    def step(tx: Transaction) -> None:
        note_reset(tx)
        remove({account: last}, tx)

    return step if belongs_to(account, labels) else None


def belongs_to(account: str, labels: Labels) -> bool:
    own = OwnAccount.read(account)
    return own is not None and has_labels(own.sharer.items(), labels)


def _put_back(seen: Mapping[str, Count], tx: Transaction) -> None:
    """Restore the spend that the store has lost."""
    stored = dict(zip(seen, tx.store.backend.counters([*seen]), strict=True))
    lower = {name.removeprefix(SPENT): count for name, count in seen.items() if stored[name] < count.value}
    tx.prefetch([(RESETS.name, account) for account in lower])
    for account, count in lower.items():
        missing = count.value - stored[SPENT + account]
        # The bound stops two processes from both adding what is missing.
        if (tx.get(RESETS, account) or 0) <= count.reset_ms and tx.has_room(
            SPENT + account, missing, count.value
        ):
            add_spend(tx, account, missing)


ACCOUNTS = Table("tealaccounts", LastUse, on_expiry=_on_expiry, on_forget=_on_forget)
SPEND_RESTORER = CounterRestorer(SPENT, _put_back)
WARNED = Table("warned", tuple[int, ...])
"""For each account, the limits that it has been warned about since its last reset."""
RESETS = Table("resets", int, cached=False)
"""When each account was last reset, so that restoring lost spend does not undo a reset."""
