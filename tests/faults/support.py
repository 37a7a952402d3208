"""What the fault tests share."""

import multiprocessing
import os
import signal

from tealtiger.storage import BackendUnavailable, open_backend
from tealtiger_backends.redis import connections, link
from tealtiger_backends.sqlite import file

FORK = multiprocessing.get_context("fork")


def set_patience(seconds, assign=setattr):
    """How long the backends wait before they report an outage."""
    for module in (file, link, connections):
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
    """Calls `before` or `after`, once, around the next commit that changes anything."""

    before = after = None

    def commit(self, batch):
        if batch.changes_anything and (action := vars(self).pop("before", None)):
            action()
        answer = self.real.commit(batch)
        if batch.changes_anything and answer.applied and (action := vars(self).pop("after", None)):
            action()
        return answer


class Later(Wrapped):
    """The same store an hour from now, which spares a wait for things to expire."""

    def commit(self, batch):
        answer = self.real.commit(batch)
        answer.now_ms += 3_600_000
        return answer
