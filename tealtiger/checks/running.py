"""Which policy set each process runs, and the sets themselves, for an operator who has only the store."""

import os
import socket
import sys
from contextlib import suppress
from time import monotonic
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec import Struct

from tealtiger.actions import GovernanceMode
from tealtiger.forks import ForkAware
from tealtiger.store.tables import DAY_MS, Table
from tealtiger.store.transaction import Transaction

if TYPE_CHECKING:
    from tealtiger.policies.base import Policy
    from tealtiger.policies.evaluator import Evaluator

LISTED_MS = DAY_MS
"""How long a process is listed after its last action."""
_SET_KEPT_DAYS = 400
_RENEWAL_SECONDS = 60.0
_encode = msgspec.json.Encoder(decimal_format="number").encode


class Rule(Struct, frozen=True):
    id: str
    type: str
    action: str
    written: str | None
    """As JSON. None for a user's own class, which no other program can load and which may hold secrets."""


class StoredSet(Struct, frozen=True):
    rules: tuple[Rule, ...]
    follows: bool = False
    tool_costs: dict[str, float] = {}
    """Both are those of the last guard that stored the set."""
    expires_at: int = 0


class Process(Struct, frozen=True):
    host: str
    pid: int
    program: str
    digest: str
    mode: GovernanceMode
    follows: bool
    problem: str
    """Why a follower denies everything, if it does."""
    acted_ms: int
    """To within a minute."""
    expires_at: int


SETS = Table("tealpolicysets", StoredSet, cached=False)
PROCESSES = Table("tealprocesses", Process, cached=False)


class Presence(ForkAware):
    """Writes a guard's two records as part of a decision, so that they cost no round trip."""

    def __init__(self, name: str, tool_costs: dict[str, float]) -> None:
        """`name` tells guards of one process apart. Those that are made alike share a record."""
        self._name, self._tool_costs = name, tool_costs
        self._rules: tuple[str, tuple[Rule, ...]] = ("", ())
        self._renew_at = 0.0
        self.announced: object = None
        """The policy set that the store has been told of."""
        self.watch_forks()

    def after_fork(self, in_child: bool) -> None:
        if in_child:
            self.announced = None

    def lapse_if_old(self) -> None:
        if monotonic() > self._renew_at:
            self.announced = None

    def announce(
        self, engine: "Evaluator", mode: GovernanceMode, follows: bool, problem: str, tx: Transaction
    ) -> None:
        # Times are rounded up, so that each renewal writes the same reminder and needs no read.
        today = tx.now // DAY_MS
        host, pid, expires_at = socket.gethostname(), os.getpid(), (today + 1) * DAY_MS + LISTED_MS
        program = os.path.basename(sys.argv[0] if sys.argv else "").encode(errors="replace").decode()
        key = f"{host}/{pid}/{self._name}"
        process = Process(host, pid, program, engine.digest, mode, follows, problem, tx.now, expires_at)
        tx.put(PROCESSES, key, process)
        tx.expire(PROCESSES, key, expires_at)
        digest, rules = self._rules
        if digest != engine.digest:
            self._rules = digest, rules = engine.digest, _rules_of(engine)
        until = (today // 30 * 30 + 30 + _SET_KEPT_DAYS) * DAY_MS
        tx.put(SETS, digest, StoredSet(rules, follows, self._tool_costs, until))
        tx.expire(SETS, digest, until)

    def confirm(self, policies: object) -> None:
        """Once the commit has applied."""
        self.announced = policies
        self._renew_at = monotonic() + _RENEWAL_SECONDS


def _rules_of(engine: "Evaluator") -> tuple[Rule, ...]:
    return tuple(Rule(each.id or "", each.type, each.action, _written(each)) for each in engine.policies)


def _written(policy: "Policy") -> str | None:
    if type(policy).__module__.startswith("tealtiger."):
        with suppress(TypeError, ValueError):  # A value that JSON lacks must not fail a decision.
            fields: dict[str, Any] = {"type": policy.type, **policy.model_dump(exclude_unset=True)}
            return _encode(fields).decode()
    return None
