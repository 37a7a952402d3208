"""Money set aside for a call in flight."""

from msgspec import Struct

from tealtiger.actions import Actor
from tealtiger.audit.record import event
from tealtiger.ledger.store import Transaction
from tealtiger.ledger.tables import Table
from tealtiger.spend.accounts import USED
from tealtiger.spend.money import to_dollars


class Hold(Struct, frozen=True):
    actor: Actor
    amount: int
    accounts: tuple[str, ...]
    expires_at: int


def place(tx: Transaction, decision_id: str, hold: Hold) -> None:
    tx.put(HOLDS, decision_id, hold)
    tx.expire(HOLDS, decision_id, hold.expires_at)
    for account in hold.accounts:
        tx.add(USED + account, hold.amount)


def release(decision_id: str, tx: Transaction) -> None:
    """Does nothing when the hold has expired, so it is given back once."""
    hold = tx.get(HOLDS, decision_id)
    if hold is not None:
        tx.delete(HOLDS, decision_id)
        tx.cancel_expiry(HOLDS, decision_id, hold.expires_at)
        _give_back(tx, hold)


def _give_back(tx: Transaction, hold: Hold) -> None:
    for account in hold.accounts:
        tx.add(USED + account, -hold.amount)


def _on_expiry(tx: Transaction, decision_id: str, hold: Hold) -> None:
    _give_back(tx, hold)
    reason = f"A call never settled, so its hold of ${to_dollars(hold.amount):.6f} was released."
    tx.log(event("budget", hold.actor, "HOLD_EXPIRED", reason, source="budget", correlation_id=decision_id))


HOLDS = Table("holds", Hold, on_expiry=_on_expiry)
