"""Whatever needs shared state to judge an action. Each check owns its tables, their expiry and recovery."""

from typing import Protocol

from tealtiger.actions import Action, Objections
from tealtiger.store.transaction import Transaction


class Check(Protocol):
    """Both methods run inside the decision's transaction, and again if another writer gets in first."""

    @property
    def id(self) -> str | None:
        """Stands for it in a decision, should it raise."""

    def check_state(self, action: Action, fingerprint: str, tx: Transaction) -> Objections:
        """Object, from what `tx` reads. `fingerprint` is the keyed hash of the action's payload."""

    def record(self, action: Action, fingerprint: str, tx: Transaction, passed: bool) -> None:
        """Note the action, with its payload as it goes on. `passed` is false if the verdict is a denial."""
