"""A job is a step, with what follows from each way in which its commit can end."""

from collections.abc import Callable, Sequence
from typing import Protocol, TypeVar

from tealtiger.storage import BackendUnavailable
from tealtiger.store.backlog import Backlog
from tealtiger.store.transaction import Step, Transaction

T_co = TypeVar("T_co", covariant=True)


class Job(Protocol[T_co]):
    def prepare(self) -> None:
        """Any work on the store that must come first. It may be called more than once."""

    def step(self, tx: Transaction) -> None:
        """It may run more than once. Only its last run counts."""

    def committed(self) -> T_co: ...

    def in_outage(self, error: BackendUnavailable) -> T_co:
        """A `CommitInDoubt` means that the step's last run was sent, and may have applied."""

    def interrupted(self, tx: Transaction | None) -> None:
        """By Ctrl-C or an exit. `tx` is the last transaction that was begun."""


class Write:
    """Steps that are committed together exactly once, now or when the store is back. `then` follows both."""

    def __init__(
        self, backlog: Backlog, steps: Sequence[Step], then: Callable[[], None] = lambda: None
    ) -> None:
        self._backlog, self._steps, self._then = backlog, steps, then

    def prepare(self) -> None:
        pass

    def step(self, tx: Transaction) -> None:
        for step in self._steps:
            step(tx)

    def committed(self) -> None:
        self._then()

    def in_outage(self, error: BackendUnavailable) -> None:
        self._backlog.keep(error, self._steps, if_applied=())
        self._then()

    def interrupted(self, tx: Transaction | None) -> None:
        self._backlog.keep_interrupted(tx, self._steps)
