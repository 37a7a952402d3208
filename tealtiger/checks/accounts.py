"""The accounts that spend is counted in: their names, warnings, resets and recovery.

An account is two counters. `spent:` is settled cost. `used:` adds the holds of calls in flight.
"""

import json
import logging
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import partial

from msgspec.structs import replace

from tealtiger.actions import Actor, Charge, Limit, event, read_row
from tealtiger.audit.trail import read_lines
from tealtiger.checks.published import Part, counted_everything, part_of, with_accounts
from tealtiger.checks.published import Published as Published
from tealtiger.money import to_dollars
from tealtiger.storage import BackendUnavailable
from tealtiger.store.last_seen import Count
from tealtiger.store.recovery import CounterRestorer
from tealtiger.store.store import Store
from tealtiger.store.tables import DAY_MS, NAMESPACE, NAMESPACE_KEY, Table
from tealtiger.store.transaction import Transaction
from tealtiger.store.waiting import storable

SPENT = "spent:"
USED = "used:"
WARNING_PERCENT = 80
RECENT_ENTRIES = 10_000

logger = logging.getLogger("tealtiger")


def agent_account(agent: str) -> str:
    return f"agent:{agent}"


def agent_of(account: str) -> str:
    """The agent whose account, or part of an account, this is."""
    whole = json.loads(account.removeprefix("part:"))[-1] if account.startswith("part:") else account
    return whole.removeprefix(agent_account(""))


def session_account(session: str) -> str:
    return f"session:{session}"


def day_account(now_ms: int) -> str:
    return f"day:{now_ms // DAY_MS}"


def charge_for(actor: Actor, limits: Iterable[Limit], published: Published, now_ms: int) -> Charge:
    """The accounts of an actor, and those that its limits on dollars bound."""
    # These three always count, so that a later limit sees past spend.
    wholes = {
        "agent": agent_account(actor.agent),
        "session": session_account(actor.session),
        "all": day_account(now_ms),
    }
    named = _named(published)
    accounts, bounded = list(wholes.values()), []
    for limit in limits:
        if limit.measure == "dollars":
            account = whole = wholes.get(limit.per, "")
            selection = [sorted(limit.agents), sorted(limit.tools)]
            if whole and _part_account(selection, whole) != whole:
                account = _part_account(named.get(limit.policy_id, selection), whole)
            if whole and limit.policy_id in named:  # so that an edit which narrows it keeps the count
                accounts.append(_part_account(named[limit.policy_id], whole))
            accounts.append(account)
            bounded.append((limit, account))
    return Charge(tuple(dict.fromkeys(filter(None, accounts))), tuple(bounded))


def _part_account(part: Part, whole: str) -> str:
    if whole.startswith(agent_account("")):  # An agent's account holds that agent's spend alone.
        part = [[], *part[1:]]
    return f"part:{json.dumps([*part, whole])}" if any(part) else whole


def _named(published: Published) -> dict[str, Part]:
    return {fields["id"]: fields["account"] for fields in published if "account" in fields}


@storable("publish")
def publish(digest: str, written: Published, tx: Transaction) -> Published:
    """Store a policy set's cost limits, so that an operator can see and reset them without the policies.

    In `written`, an `account` of None marks a policy that has its own id.
    """
    stored = tx.get(PUBLISHED, digest)
    if stored is not None and _named(stored).keys() >= _named(written).keys():
        return stored
    earlier = [] if tx.offline else [fields for _, limits in tx.store.scan(PUBLISHED) for fields in limits]
    stored = with_accounts(written, earlier, digest)
    tx.put(PUBLISHED, digest, stored)
    behind = [part_of(fields) for fields in stored if counted_everything(fields, earlier)]
    if behind and not tx.offline:
        _copy_spend(behind, tx)
    return stored


def _copy_spend(parts: list[Part], tx: Transaction) -> None:
    """Bring parts up to their whole accounts, so that a limit which is narrowed keeps its count."""
    backend, wholes = tx.store.backend, {day_account(tx.now)}
    # Counters cannot be listed, so the trail says which sessions and agents there are.
    for _, line in read_lines(backend, backend.log_span()[-RECENT_ENTRIES:]):
        with suppress(ValueError):  # A damaged entry is for `verify` to report.
            actor = read_row(line).actor
            wholes |= {agent_account(actor.agent), session_account(actor.session)}
    sources = {_part_account(part, whole): whole for part in parts for whole in wholes}
    names = [*wholes, *sources]
    spent = dict(zip(names, backend.counters([SPENT + name for name in names]), strict=True))
    copied = {}
    for account, whole in sources.items():
        if spent[account] < spent[whole]:
            tx.has_room(SPENT + account, 0, spent[account])  # so that two processes do not both copy it
            add_spend(tx, account, spent[whole] - spent[account])
            copied[SPENT + account] = copied[USED + account] = spent[whole]
    tx.refused = {**tx.refused, **copied}  # The decision in this same transaction must see the copy.


def add_spend(tx: Transaction, account: str, amount: int) -> None:
    tx.add(SPENT + account, amount)
    tx.add(USED + account, amount)


def budget_name(limit: Limit) -> str:
    """Such as "daily budget of $5"."""
    kind = {"request": "per-request", "all": "daily"}.get(limit.per, limit.per)
    return f"{kind} budget of ${to_dollars(limit.most):g}"


def warn_if_near(store: Store, actor: Actor, charge: Charge, cost: int) -> None:
    """BUDGET_WARNING, once for each limit across all processes. Call it after `cost` has been settled."""
    for limit, account in charge.limits:
        spent, threshold = store.counters.get(SPENT + account, 0), limit.most * WARNING_PERCENT // 100
        if not account or spent < threshold:
            continue
        # Whoever crosses the line asks the store, since a reset may have made the cache stale.
        if limit.most not in (store.last_seen(WARNED, account) or ()) or spent - cost < threshold:
            with suppress(BackendUnavailable):  # the next settlement tries again
                if reason := store.transact(partial(_warn, actor, limit, account, spent)):
                    logger.warning("BUDGET_WARNING for %r: %s", actor.agent, reason)


def _warn(actor: Actor, limit: Limit, account: str, spent: int, tx: Transaction) -> str | None:
    warned = tx.get(WARNED, account) or ()
    if limit.most in warned:
        return None
    tx.put(WARNED, account, (*warned, limit.most))
    reason = f"${to_dollars(spent):g} of the {budget_name(limit)} is spent."
    tx.log(event("budget", actor, "BUDGET_WARNING", reason, source="budget", policy_ids=(limit.policy_id,)))
    return reason


def reset_spend(actor: Actor, whole: str, tx: Transaction) -> None:
    """Of an account, and of each part of it that a published limit counts."""
    # Two resets at once would each subtract the spend; the namespace's record lets only one through.
    reset_ms = tx.later_than(tx.namespace.reset_ms)
    tx.put(NAMESPACE, NAMESPACE_KEY, replace(tx.namespace, reset_ms=reset_ms))
    published = (fields for _, limits in tx.store.scan(PUBLISHED) for fields in limits)
    parts = (_part_account(part_of(fields), whole) for fields in published)
    accounts = list({whole, *parts})
    spent = dict(zip(accounts, tx.store.backend.counters([SPENT + name for name in accounts]), strict=True))
    for name, amount in spent.items():
        tx.put(RESETS, name, reset_ms)
        tx.put(WARNED, name, ())
        add_spend(tx, name, -amount)
    tx.log(event("budget", actor, "BUDGET_RESET", f"Spend was reset from ${to_dollars(spent[whole]):g}."))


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


SPEND_RESTORER = CounterRestorer(SPENT, _put_back)
PUBLISHED = Table("costlimits", Published)
"""By the digest of a policy set."""
WARNED = Table("warned", tuple[int, ...])
"""For each account, the limits that it has been warned about since its last reset."""
RESETS = Table("resets", int, cached=False)
"""When each account was last reset, so that restoring lost spend does not undo a reset."""
