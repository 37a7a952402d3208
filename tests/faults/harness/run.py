"""One run: start a store and its workers, inject faults, stop, and check."""

import time
from collections import Counter
from dataclasses import dataclass

from tealtiger.tokens import count_tokens
from tests.faults.harness.agents import installed_agent_clerks
from tests.faults.harness.checker import Checker
from tests.faults.harness.injector import STORES, WORKER_FAULTS
from tests.faults.harness.rules import open_guard
from tests.faults.harness.workers import Crew, Role
from tests.faults.support import Tripwire
from tests.support.redis_groups import wait_until

CLERKS = [Role(with_state=False), Role(threads=3), Role(threads=2)]
CLERKS += [Role(mode=mode, with_state=False) for mode in ("MONITOR", "OBSERVE")]


@dataclass
class Report:
    violations: dict[str, list[str]]
    figures: Counter
    operations: Counter
    faults: Counter
    seconds: float


def run(
    store, folder, *, operations, faults, seed=1, backend=Tripwire, flaw=None, only=None, with_agents=True
):
    """`only` names the kinds of fault to inject, if not all."""
    began = time.monotonic()
    count_tokens("Loaded once, and not in each worker.")
    roles = CLERKS + [Role(clerk) for clerk in (installed_agent_clerks() if with_agents else ())]
    with STORES[store](folder) as (urls, store_faults):
        open_guard(urls[0]).close()
        kinds = WORKER_FAULTS | store_faults
        with Crew(roles, urls, folder, seed, backend, flaw) as crew:
            injected = _inject(crew, {name: kinds[name] for name in only or kinds}, operations, faults)
            _await_progress(crew, operations)
            assert crew.finish(), "A worker did not exit by itself."
        checker = Checker(urls[0], folder)
        with checker.guard:
            violations = checker.violations()
    done = Counter(event.name for event in checker.seen["finished"])
    return Report(violations, checker.figures, done, injected, time.monotonic() - began)


def _inject(crew, faults, operations, count):
    """Every kind in each round, in a seeded order, spread over the operations."""
    injected, due = Counter(), []
    while injected.total() < count:
        _await_progress(crew, operations * (injected.total() + 1) // (count + 1))
        due = due or crew.random.sample(list(faults), len(faults))
        name = due.pop()
        faults[name](crew)
        injected[name] += 1
    return injected


def _await_progress(crew, target):
    while (done := crew.done()) < target:
        wait_until(lambda: crew.done() > done)
        assert all(slot.process.is_alive() for slot in crew.slots), "A worker died with no fault to cause it."
