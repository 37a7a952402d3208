"""Calls in flight. A hold sets money aside for one, and a settlement turns that into spend.

A hold lasts a few seconds, and its process renews it. If the process has gone, the call's estimate is
charged instead. An estimate is kept for a day, so that a true figure which comes late can replace it.
"""

import threading
import time
from contextlib import suppress
from functools import partial
from time import monotonic

from msgspec import Struct
from msgspec.structs import replace

from tealtiger.actions import Actor, Charge, Labels, Row, event
from tealtiger.checks.account_names import agent_account
from tealtiger.checks.accounts import RESETS, SPENT, USED, add_spend, belongs_to
from tealtiger.forks import ForkAware
from tealtiger.money import dollar_text, to_dollars
from tealtiger.storage import BackendMisconfigured, BackendUnavailable
from tealtiger.store.store import Store
from tealtiger.store.tables import DAY_MS, Table
from tealtiger.store.transaction import Step, Transaction
from tealtiger.store.waiting import storable

LEASE_SECONDS = 6.0
_RENEWALS_PER_LEASE = 4


class Hold(Struct, frozen=True):
    actor: Actor
    amount: int
    """What is set aside. With no limit to enforce it is 0, and the hold is only there for its estimate."""
    accounts: tuple[str, ...]
    expires_at: int
    estimate: int = 0
    placed_ms: int = 0


class Estimate(Struct, frozen=True):
    cost: int
    accounts: tuple[str, ...]
    """Those that were charged."""
    charged_ms: int
    expires_at: int


def hold_for(actor: Actor, charge: Charge, tx: Transaction) -> Hold:
    """Its lease is still to be set."""
    return Hold(
        actor, charge.reserved, charge.accounts, 0, charge.estimate, tx.later_than(tx.namespace.reset_ms)
    )


def place_hold(call_id: str, hold: Hold, lease_ms: int, tx: Transaction) -> None:
    tx.put(HOLDS, call_id, replace(hold, expires_at=tx.now + lease_ms))
    _set_aside(tx, hold.accounts, hold.amount)


@storable("log_with_hold")
def log_with_hold(row: Row, hold: Hold, lease_ms: int, tx: Transaction) -> None:
    """For a call that began in an outage. One step, so that no call is on record without its hold."""
    log_with_spend(row, tx)
    if tx.get(ESTIMATES, row.decision_id) is None:  # unless its settlement reached the store first
        place_hold(row.decision_id, hold, lease_ms, tx)


def release_hold(call_id: str, tx: Transaction) -> bool:
    """False when the hold has ended already, so it is given back once."""
    if (hold := tx.get(HOLDS, call_id)) is None:
        return False
    tx.delete(HOLDS, call_id)
    _set_aside(tx, hold.accounts, -hold.amount)
    return True


def settlement(call_id: str, charge: Charge, row: Row, *, is_late: bool = False) -> Step:
    """Ends a call at the row's cost, and logs the row. `is_late` is for a call that was settled before."""
    return partial(_settle, call_id, charge.accounts, charge.held, is_late, row)


@storable("settle")
def _settle(
    call_id: str, accounts: tuple[str, ...], is_held: bool, is_late: bool, row: Row, tx: Transaction
) -> None:
    replaced, has_lost_hold = None, is_held and not release_hold(call_id, tx)
    if has_lost_hold or is_late:
        if replaced := tx.get(ESTIMATES, call_id):
            for account in _not_reset_since(tx, replaced.accounts, replaced.charged_ms):
                add_spend(tx, account, -replaced.cost)
        if replaced and not replaced.cost and "USAGE_ESTIMATED" in row.codes:
            row = replace(row, cost=0, codes=(), reason="Its true cost reached the store first.")
        # An estimate of 0 marks a call as settled, for a hold or an estimate that still waits out an outage.
        _note_estimate(tx, call_id, 0, ())
    _charge(tx, call_id, accounts, row)
    if replaced and replaced.cost:  # The entry has the difference, so that the trail still sums to the spend.
        metadata = {**(row.metadata or {}), "replaces_estimate": to_dollars(replaced.cost)}
        row = replace(row, cost=row.cost - replaced.cost, metadata=metadata)
    log_with_spend(row, tx)


@storable("log_with_spend")
def log_with_spend(row: Row, tx: Transaction) -> None:
    spent = SPENT + agent_account(row.actor.agent)
    row.cumulative_cost = tx.last_count(spent) + tx.adds.setdefault(spent, 0)
    tx.log(row, row.mode)


def _set_aside(tx: Transaction, accounts: tuple[str, ...], amount: int) -> None:
    for account in accounts if amount else ():
        tx.add(USED + account, amount)


def _charge(tx: Transaction, call_id: str, accounts: tuple[str, ...], row: Row) -> None:
    for account in accounts if row.cost else ():
        add_spend(tx, account, row.cost)
    if row.cost and "USAGE_ESTIMATED" in row.codes:
        _note_estimate(tx, call_id, row.cost, accounts)


def _note_estimate(tx: Transaction, call_id: str, cost: int, accounts: tuple[str, ...]) -> None:
    charged_ms = tx.later_than(tx.namespace.reset_ms)
    tx.put(ESTIMATES, call_id, Estimate(cost, accounts, charged_ms, tx.now + DAY_MS))
    tx.expire(ESTIMATES, call_id, tx.now + DAY_MS)


def _not_reset_since(tx: Transaction, accounts: tuple[str, ...], since_ms: int) -> tuple[str, ...]:
    if tx.namespace.reset_ms < since_ms:
        return accounts
    return tuple(account for account in accounts if (tx.fetch(RESETS, account) or 0) < since_ms)


def _on_expiry(tx: Transaction, call_id: str, hold: Hold) -> None:
    _set_aside(tx, hold.accounts, -hold.amount)
    reason = f"A call never settled, so its hold of {dollar_text(hold.amount)} was released."
    row = event("budget", hold.actor, "HOLD_EXPIRED", reason, source="budget", correlation_id=call_id)
    if hold.estimate:
        cost = hold.estimate
        row.reason = f"A call never settled, so it is charged an estimate of {dollar_text(cost)}."
        row.codes, row.cost = (*row.codes, "USAGE_ESTIMATED"), cost
        # What a dead process spent before a reset must not count after it.
        _charge(tx, call_id, _not_reset_since(tx, hold.accounts, hold.placed_ms), row)
    row.mode = tx.mode
    log_with_spend(row, tx)


class HoldKeeper(ForkAware):
    """Renews this process's holds, on a thread that runs only while there are any."""

    def __init__(self, store: Store, hold_seconds: float) -> None:
        self._store = store
        self._hold_seconds = hold_seconds
        self.outlives_process = not store.backend.in_process
        """Whether the store does. If not, a hold needs no renewing, and only a limit needs one at all."""
        self.lease_seconds = min(hold_seconds, LEASE_SECONDS) if self.outlives_process else hold_seconds
        self.after_fork(in_child=True)
        self.watch_forks()

    def after_fork(self, in_child: bool) -> None:
        if in_child:
            self._placed: dict[str, float] = {}
            self._lock, self._is_running = threading.Lock(), False

    def keep(self, call_id: str) -> None:
        if self.lease_seconds < self._hold_seconds:
            with self._lock:
                self._placed[call_id] = monotonic()
                if not self._is_running:
                    with suppress(RuntimeError):  # No thread can start while the interpreter exits.
                        threading.Thread(target=self._run, name="tealtiger-holds", daemon=True).start()
                        self._is_running = True

    def drop(self, call_id: str) -> None:
        self._placed.pop(call_id, None)

    def _run(self) -> None:
        pause = self.lease_seconds / _RENEWALS_PER_LEASE
        while True:
            time.sleep(pause)
            with self._lock:
                now = monotonic()
                ages = {call_id: now - at for call_id, at in self._placed.copy().items()}
                if not ages or self._store.closed:
                    self._is_running = False
                    return
            for call_id in [call_id for call_id, age in ages.items() if age > self._hold_seconds]:
                self.drop(call_id)
            if due := [call_id for call_id, age in ages.items() if pause <= age <= self._hold_seconds]:
                with suppress(BackendUnavailable, BackendMisconfigured):  # The next round tries again.
                    self._store.transact(partial(self._renew, due))

    def _renew(self, call_ids: list[str], tx: Transaction) -> None:
        for call_id in call_ids:
            if call_id in self._placed and (hold := tx.get(HOLDS, call_id)) is not None:
                tx.put(HOLDS, call_id, replace(hold, expires_at=tx.now + int(self.lease_seconds * 1000)))


def _forget_accounts(call_id: str, estimate: Estimate, labels: Labels) -> Step | None:
    """An account's name holds its labels. The other accounts may still need their correction."""
    kept = tuple(account for account in estimate.accounts if not belongs_to(account, labels))

    def step(tx: Transaction) -> None:
        if tx.fetch(ESTIMATES, call_id) == estimate:
            tx.put(ESTIMATES, call_id, replace(estimate, accounts=kept))

    return None if kept == estimate.accounts else step


HOLDS = Table("holds", Hold, short_lived=True, on_expiry=_on_expiry)
ESTIMATES = Table("tealestimates", Estimate, on_forget=_forget_accounts)
