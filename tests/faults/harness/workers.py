"""Worker processes, which are started again whenever they end."""

import faulthandler
import os
import signal
import sys
import threading
import time
import traceback
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from random import Random

from tealtiger.checks import holds
from tealtiger.storage import BackendUnavailable, open_backend
from tealtiger.store import outage_file
from tealtiger_backends.rules import PATIENCE
from tests.faults.harness.clerk import Clerk
from tests.faults.harness.rules import LEASE_SECONDS, open_guard
from tests.faults.harness.witness import Witness
from tests.faults.support import FORK, exit_code_of, kill_self, lose_answer, set_patience
from tests.support.redis_groups import wait_until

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
    pace: int = 0
    """It does at most one operation for this many of the whole crew's."""
    is_proxied: bool = False


class Patient:
    """An outage file is SQLite too, but it must wait for a lock as long as it does in a user's process."""

    def __init__(self, url):
        self.real = open_backend(url)

    def __getattr__(self, name):
        return partial(_patiently, getattr(self.real, name))


def _patiently(work, *arguments):
    deadline = time.monotonic() + PATIENCE
    while True:
        try:
            return work(*arguments)
        except BackendUnavailable as error:
            if "stayed locked" not in str(error) or time.monotonic() > deadline:
                raise


class Slot:
    """A place for one worker at a time. `order` is what the injector wants of it, until it has obeyed."""

    def __init__(self, role, url, crew):
        self.role, self.url, self.crew = role, url, crew
        self.order = FORK.RawArray("c", 64)
        self.done, self.interrupts = FORK.RawValue("q"), FORK.RawValue("q")

    def start(self):
        self.order.value = b""
        worker = Worker(self, self.crew.random.random())
        self.process = FORK.Process(target=worker.live)
        self.process.start()
        os.setpgid(self.process.pid, 0)

    def kill(self, number=signal.SIGKILL):
        """With any child that it has forked."""
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, number)
        self.process.join()

    def restart(self, number=signal.SIGKILL):
        self.kill(number)
        self.start()


class Crew:
    def __init__(self, roles, urls, folder, seed, backend, flaw):
        self.folder, self.backend, self.flaw, self.random = folder, backend, flaw, Random(seed)
        self.slots = [Slot(role, urls[-1 if role.is_proxied else 0], self) for role in roles]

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

    def __exit__(self, kind, *_):
        if kind is AssertionError:  # Something hangs, so show where.
            for slot in self.slots:
                if slot.process.is_alive():
                    os.kill(slot.process.pid, signal.SIGUSR1)
                    time.sleep(0.1)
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
        faulthandler.register(signal.SIGUSR1, sys.__stderr__)
        sys.stdout = sys.stderr = open(os.devnull, "w")  # noqa: SIM115
        set_patience(SHORT_PATIENCE)
        outage_file.open_backend = partial(_patiently, Patient)
        holds.LEASE_SECONDS = LEASE_SECONDS
        crew, role = self.slot.crew, self.slot.role
        if crew.flaw:
            crew.flaw.apply()
        skew, true_time = self.random.choice([0, 86_400, -86_400]), time.time
        time.time = lambda: true_time() + skew
        self.open(crew.backend(self.slot.url))
        self.clerk, *others = [role.clerk(self, Random(self.random.random())) for _ in range(role.threads)]
        signal.signal(signal.SIGINT, self.interrupt)
        threads = [threading.Thread(target=self.keep_working, args=(clerk,)) for clerk in others]
        threads.append(threading.Thread(target=self.obey_orders))
        for thread in threads:
            thread.start()
        self.keep_working(self.clerk)
        for thread in threads:
            thread.join()

    def open(self, backend):
        self.backend, role = backend, self.slot.role
        self.guard = open_guard(backend, self.slot.crew.folder, role.mode, role.with_state)
        self.guard.on_decision(self.note_decision, wait=True)

    def interrupt(self, number, frame):
        """As Python's own handler does, but only inside the guard, and once in an operation."""
        modules = (each.f_globals["__name__"] for each, _ in traceback.walk_stack(frame))
        if self.clerk.is_interruptible and any(name.startswith("tealtiger") for name in modules):
            self.clerk.is_interruptible = False
            raise KeyboardInterrupt

    def note_decision(self, entry):
        self.saw("decided", id=entry.decision_id, outcome=entry.teec.execution_outcome)
        if entry.action_kind in ("model_call", "tool_call"):
            self.last_call = entry.decision_id

    def keep_working(self, clerk):
        while not self.stopping:
            if self.is_ahead():
                time.sleep(0.03)
                continue
            self.work_once(clerk)
            if self.guard.store.backlog.waiting:
                time.sleep(0.02)  # or quick denials would make up most of the run

    def is_ahead(self):
        slot = self.slot
        is_awaited = slot.order.value or vars(self.backend).get("after")
        return slot.role.pace and not is_awaited and slot.done.value * slot.role.pace > slot.crew.done()

    def work_once(self, clerk):
        try:
            clerk.work_once()
            self.slot.done.value += 1
        except KeyboardInterrupt as interrupt:
            self.saw("interrupted", conversation=clerk.conversation, text=_where(interrupt))
            self.slot.interrupts.value += 1
        except Exception:
            self.saw("crashed", text=traceback.format_exc())

    def has_caught_up(self):
        with suppress(BackendUnavailable):
            self.guard.store.backlog.flush()
            self.guard.store.sync()
            return True
        return False

    def obey_orders(self):
        while not self.takes("exit without close"):
            if self.takes("finish"):
                set_patience(PATIENCE)
                break
            if self.takes("kill in mid-commit"):
                self.backend.after = kill_self
            elif self.takes("answer lost after a commit"):
                self.backend.after = lose_answer
            elif self.slot.order.value == b"fork after use":
                self.fork()
            elif self.slot.order.value == b"catch up":
                wait_until(self.has_caught_up)
                self.takes("catch up")
            time.sleep(0.02)
        self.stopping = True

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


def _where(error):
    frames = traceback.walk_tb(error.__traceback__)
    return " ".join(f"{frame.f_code.co_qualname}:{line}" for frame, line in frames)
