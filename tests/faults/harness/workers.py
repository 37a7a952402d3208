"""Worker processes, which are started again whenever they end."""

import os
import signal
import sys
import threading
import time
import traceback
from contextlib import suppress
from dataclasses import dataclass
from random import Random

from tealtiger.checks import holds
from tealtiger_backends.rules import PATIENCE
from tests.faults.harness.clerk import Clerk
from tests.faults.harness.rules import LEASE_SECONDS, open_guard
from tests.faults.harness.witness import Witness
from tests.faults.support import FORK, exit_code_of, kill_self, lose_answer, set_patience

SHORT_PATIENCE = 0.3
"""Lets a brief fault become an outage."""
OPERATIONS_PER_SESSION = 120
DEATHS_IN_A_CALL = {"SIGKILL in a billed call": signal.SIGKILL, "SIGTERM in a billed call": signal.SIGTERM}


@dataclass
class Role:
    clerk: type = Clerk
    threads: int = 1
    mode: str = "ENFORCE"
    with_state: bool = True


class Slot:
    """A place for one worker at a time. `order` is what the injector wants of it, until it has obeyed."""

    def __init__(self, role, url, crew):
        self.role, self.url, self.crew = role, url, crew
        self.order = FORK.RawArray("c", 64)
        self.done = FORK.RawValue("q")

    def start(self):
        self.order.value = b""
        worker = Worker(self, self.crew.random.random())
        self.process = FORK.Process(target=worker.live)
        self.process.start()
        os.setpgid(self.process.pid, 0)

    def kill(self):
        """With any child that it has forked."""
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.join()

    def restart(self):
        self.kill()
        self.start()


class Crew:
    def __init__(self, roles, urls, folder, seed, backend, flaw):
        self.folder, self.backend, self.flaw, self.random = folder, backend, flaw, Random(seed)
        self.slots = [Slot(role, urls[index % len(urls)], self) for index, role in enumerate(roles)]

    def done(self):
        return sum(slot.done.value for slot in self.slots)

    def __enter__(self):
        for slot in self.slots:
            slot.start()
        return self

    def finish(self):
        """Whether every worker ended by itself, with no call to close()."""
        for slot in self.slots:
            slot.order.value = b"finish"
        for slot in self.slots:
            slot.process.join(60)
        return all(slot.process.exitcode == 0 for slot in self.slots)

    def __exit__(self, *error):
        for slot in self.slots:
            if slot.process.is_alive():
                slot.kill()


class Worker:
    def __init__(self, slot, seed):
        self.slot, self.random = slot, Random(seed)
        self.enforcing = slot.role.mode == "ENFORCE"
        self.stopping = False
        self.last_call = None
        """The id of the latest decision on a call, which an agent's model and tools cannot see."""
        self.witness = Witness(slot.crew.folder)

    def saw(self, what, **details):
        self.witness.saw(what, **details)

    def round(self):
        return self.slot.crew.done() // 25

    def session(self):
        """Each lasts long enough to reach its limit."""
        return f"{self.slot.role.mode}-{self.slot.crew.done() // OPERATIONS_PER_SESSION}"

    def takes(self, order):
        if self.slot.order.value != order.encode():
            return False
        self.slot.order.value = b""
        return True

    def die_if_asked(self):
        for order, number in DEATHS_IN_A_CALL.items():
            if self.takes(order):
                os.kill(os.getpid(), number)

    def live(self):
        self.witness.take_over_log()
        sys.stdout = sys.stderr = open(os.devnull, "w")  # noqa: SIM115
        set_patience(SHORT_PATIENCE)
        holds.LEASE_SECONDS = LEASE_SECONDS
        if self.slot.crew.flaw:
            self.slot.crew.flaw.apply()
        skew, true_time = self.random.choice([0, 86_400, -86_400]), time.time
        time.time = lambda: true_time() + skew
        role = self.slot.role
        self.backend = self.slot.crew.backend(self.slot.url)
        self.guard = open_guard(self.backend, role.mode, role.with_state)
        self.guard.on_decision(self.note_decision)
        clerks = [role.clerk(self, Random(self.random.random())) for _ in range(role.threads)]
        threads = [threading.Thread(target=self.keep_working, args=(clerk,)) for clerk in clerks]
        for thread in threads:
            thread.start()
        self.obey_orders()
        self.stopping = True
        for thread in threads:
            thread.join()

    def note_decision(self, entry):
        self.saw("decided", id=entry.decision_id, outcome=entry.teec.execution_outcome)
        if entry.action_kind in ("model_call", "tool_call"):
            self.last_call = entry.decision_id

    def keep_working(self, clerk):
        while not self.stopping:
            self.work_once(clerk)
            self.slot.done.value += 1
            if self.guard.store.backlog.waiting:
                time.sleep(0.02)  # or quick denials would make up most of the run

    def work_once(self, clerk):
        try:
            clerk.work_once()
        except Exception:
            self.saw("crashed", text=traceback.format_exc())

    def obey_orders(self):
        while not self.takes("exit without close"):
            if self.takes("finish"):
                set_patience(PATIENCE)
                self.saw("finishing")
                return
            if self.takes("kill in mid-commit"):
                self.backend.after = kill_self
            elif self.takes("answer lost after a commit"):
                self.backend.after = lose_answer
            elif self.slot.order.value == b"fork after use":
                self.fork()
            time.sleep(0.01)

    def fork(self):
        if exit_code := exit_code_of(self.work_as_child):
            self.saw("crashed", text=f"A forked child ended with {exit_code}.")
        self.takes("fork after use")

    def work_as_child(self):
        self.witness = Witness(self.slot.crew.folder)
        self.witness.take_over_log()
        vars(self.backend).pop("after", None)
        clerk = Clerk(self, self.random)
        for _ in range(20):
            self.work_once(clerk)
