"""What the fault tests share."""

import faulthandler
import multiprocessing
import os
import signal
import sys

from tealtiger.actions import Action
from tealtiger.storage import BackendUnavailable, open_backend
from tealtiger_backends.postgres import pool
from tealtiger_backends.redis import connections, link
from tealtiger_backends.sqlite import file
from tests.support.core import model_call
from tests.support.redis_groups import wait_until

FORK = multiprocessing.get_context("fork")
MODES = ["ENFORCE", "MONITOR", "OBSERVE"]
BUDGET = {"type": "cost_limit", "max_per_agent": 10}
REFER_PAY = {"type": "tool_blocklist", "blocked": ["pay"], "action": "refer"}


def set_patience(seconds, assign=setattr):
    """How long the backends wait before they report an outage."""
    for module in (file, link, connections, pool):
        assign(module, "PATIENCE", seconds)
    assign(connections, "SILENCE_SECONDS", seconds / 2)


def kill_self():
    os.kill(os.getpid(), signal.SIGKILL)


def lose_answer():
    raise BackendUnavailable("The answer was lost.")


class Wrapped:
    """A real backend, for subclasses to interfere with."""

    def __init__(self, url):
        self.real = open_backend(url, os.environ["TEALTIGER_NAMESPACE"])

    def __getattr__(self, name):
        return getattr(self.real, name)


class Tripwire(Wrapped):
    """Calls `before` or `after`, once, around the next commit that writes. While `down`, it takes none."""

    before = after = None
    down = False

    def commit(self, batch):
        if self.down:
            raise BackendUnavailable("The store is down.")
        if batch.changes_anything and (action := vars(self).pop("before", None)):
            action()
        answer = self.real.commit(batch)
        if batch.changes_anything and answer.applied and (action := vars(self).pop("after", None)):
            action()
        return answer


class Clock(Wrapped):
    """The same store, with a clock that a test can move."""

    ahead_days = 0

    def commit(self, batch):
        answer = self.real.commit(batch)
        answer.now_ms += round(self.ahead_days * 86_400_000)
        return answer


class Later(Clock):
    """The same store an hour from now, which spares a wait for things to expire."""

    ahead_days = 1 / 24


def let_pass(seconds, *guards):
    """Move the `Clock` that the guards share. Unlike a sleep, this leaves room for a slow machine."""
    guards[0].store.backend.ahead_days += seconds / 86_400
    for guard in guards:
        guard.store.sync()


class Counting(Wrapped):
    calls = 0

    def __getattr__(self, name):
        self.calls += callable(found := getattr(self.real, name))
        return found


class Recording(Wrapped):
    """Keeps each batch that changed something."""

    def __init__(self, url):
        super().__init__(url)
        self.batches = []

    def commit(self, batch):
        answer = self.real.commit(batch)
        if answer.applied and batch.changes_anything:
            self.batches.append(batch)
        return answer


def codes(guard):
    """All the reason codes on record, once the backlog is written."""
    wait_until(lambda: not guard.store.backlog.waiting)
    return [code for entry in guard.audit_trail for code in entry.reason_codes]


def money(guard, agent="coder"):
    """What an agent has spent, and what is held for it."""
    wait_until(lambda: not guard.store.backlog.waiting)
    state = guard.get_budget_state(agent)
    return state.current_spend, state.held


def approved(guard, tool="pay", agent="coder"):
    """The id of a referral that has just been opened and approved."""
    referral = guard.check_tool(agent, tool, {"amount": 5}).decision_id
    guard.resolve_refer(referral, "ALLOW", "ticket-1")
    return referral


def resumed_calls(guard, agent="coder"):
    """Take a turn, and give the approved calls that took its place."""
    turn = guard.decide(model_call(guard, agent))
    if turn.allowed and not turn.resumed:
        guard.settle(turn, None, "cancelled")
    calls = turn.resumed.calls if turn.resumed else []
    actor = guard.actor(agent)
    return [Action("tool_call", actor, call.tool, call.arguments, call_id=call.call_id) for call in calls]


def exit_code_of(work):
    """Of a forked child. One that hangs shows where, and is killed."""

    def watched():
        faulthandler.register(signal.SIGALRM, sys.__stderr__)
        signal.alarm(25)
        work()

    child = FORK.Process(target=watched)
    child.start()
    child.join(30)
    child.kill()
    child.join()
    return child.exitcode
