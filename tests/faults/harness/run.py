"""One run: start a store and its workers, inject faults, stop, and check."""

import gc
import io
from collections import Counter
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

from tests.faults.harness.agents import installed_agent_clerks
from tests.faults.harness.checker import Checker
from tests.faults.harness.injector import STORES, WORKER_FAULTS
from tests.faults.harness.rules import open_guard
from tests.faults.harness.workers import Crew, Role, Worker
from tests.faults.support import Tripwire
from tests.support.redis_groups import wait_until

CLERKS = [Role(with_state=False), Role(threads=3), Role(threads=2, is_proxied=True)]
CLERKS += [Role(mode="MONITOR", with_state=False, is_proxied=True), Role(mode="OBSERVE", with_state=False)]
OPERATIONS_PER_CONVERSATION = 2500
"""For each AG2. A conversation takes as long as about a hundred other operations."""


@dataclass
class Report:
    violations: dict[str, list[str]]
    figures: Counter
    operations: Counter
    faults: Counter


def run(
    store,
    folder,
    *,
    operations,
    faults=None,
    seed=1,
    backend=Tripwire,
    flaw=None,
    only=None,
    with_agents=True,
):
    """`only` names the kinds of fault to inject, if not all. Without `faults`, each comes once."""
    agents = tuple(installed_agent_clerks()) if with_agents else ()
    pace = min(OPERATIONS_PER_CONVERSATION, operations // 12)
    roles = CLERKS + [Role(clerk, pace=pace, is_proxied=True) for clerk in agents]
    warm_up(agents)
    with STORES[store](folder) as (urls, store_faults), _no_old_garbage():
        open_guard(urls[0], folder).close()
        kinds = WORKER_FAULTS | store_faults
        with Crew(roles, urls, folder, seed, backend, flaw) as crew:
            chosen = {name: kinds[name] for name in only or kinds}
            injected = _inject(crew, chosen, operations, len(chosen) if faults is None else faults)
            _await_progress(crew, operations)
            assert crew.finish(), "A worker did not exit by itself."
        gc.disable()  # The checker keeps all that it makes.
        checker = Checker(urls, folder)
        with checker.guard:
            violations = checker.violations()
    done = Counter(event.name for event in checker.seen["finished"])
    return Report(violations, checker.figures, done, injected)


@cache
def warm_up(agents):
    """Each operation once, so that workers are forked with everything imported and loaded."""
    with TemporaryDirectory() as folder, redirect_stdout(io.StringIO()):
        crew = Crew([Role()], ["memory://"], Path(folder), 0, None, None)
        worker = Worker(crew.slots[0], 0)
        worker.open("memory://")
        with worker.guard:
            for kind, count in [*((agent, 4) for agent in agents), (Role.clerk, 150)]:
                clerk = kind(worker, Random(0))
                for _ in range(count):
                    clerk.work_once()


@contextmanager
def _no_old_garbage():
    """Or each worker's collector would walk, and so copy, all that it has inherited."""
    gc.collect()
    gc.freeze()
    try:
        yield
    finally:
        gc.enable()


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
