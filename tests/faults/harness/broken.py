"""Backends and guards that are wrong on purpose, each with the check that must catch it."""

from itertools import count

from msgspec.structs import replace

from tealtiger.actions import Reply
from tealtiger.checks import holds
from tealtiger.pipeline.settlement import Settler
from tealtiger.storage import Batch
from tests.faults.harness.clerk import Clerk
from tests.faults.support import Wrapped


class Broken(Wrapped):
    def __init__(self, url):
        super().__init__(url)
        self._commits = count(1)

    def now_and_then(self):
        return next(self._commits) % 7 == 0

    def commit(self, batch):
        return self.real.commit(self.spoil(batch))


def without(items, unwanted):
    return {key: value for key, value in items.items() if not unwanted(key, value)}


class DropsEntries(Broken):
    caught_by = {"entries", "chains", "denials"}

    def spoil(self, batch):
        return replace(batch, entries=[]) if self.now_and_then() else batch


class AppliesTwice(Broken):
    caught_by = {"entries", "bills"}

    def commit(self, batch):
        answer = self.real.commit(batch)
        if answer.applied and self.now_and_then():
            self.real.commit(Batch(batch.version, 1, adds=batch.adds, entries=batch.entries))
        return answer


class OverlooksChangedAgents(Broken):
    caught_by = {"freezes"}

    def spoil(self, batch):
        return replace(batch, expect=without(batch.expect, lambda key, _: key[0] == "agents"))


class IgnoresLimits(Broken):
    caught_by = {"limits"}

    def spoil(self, batch):
        return replace(batch, limits={})


class NeverSubtracts(Broken):
    caught_by = {"holds"}

    def spoil(self, batch):
        return replace(batch, adds={name: max(0, amount) for name, amount in batch.adds.items()})


class NeverDeletesReferrals(Broken):
    caught_by = {"approvals"}

    def spoil(self, batch):
        kept = without(batch.writes, lambda key, value: value is None and key[0].startswith("referr"))
        return replace(batch, writes=kept)


class LosesContextTotals(Broken):
    caught_by = {"context"}

    def spoil(self, batch):
        return replace(batch, writes=without(batch.writes, lambda key, _: key[0] == "contexts"))


class KeepsCopies(Broken):
    caught_by = {"leaks"}

    def spoil(self, batch):
        copies = {("copies", repr(key)): value for key, value in batch.writes.items() if value}
        return replace(batch, writes=batch.writes | copies)


BROKEN = Broken.__subclasses__()


class Flaw:
    """`apply` spoils the code of one worker process. Some flaws show only in `deaths` of workers."""

    caught_by = {"bills"}
    deaths = 0


def spoil_holds(change):
    put = holds._put
    holds._put = lambda tx, call_id, hold: put(tx, call_id, change(hold))


class IgnoresTheCap(Flaw):
    caught_by = {"limits"}

    @staticmethod
    def apply():
        Clerk.cap_to_send = lambda self, call: None


class ModelWritesOn(Flaw):
    """No flaw of the guard's, but the edge of its promise: it cannot count what it was never shown."""

    caught_by = {"limits"}

    @staticmethod
    def apply():
        Clerk.model_writes_on = lambda self: True


class CancelledCallsAreFree(Flaw):
    @staticmethod
    def apply():
        settle = Settler.settle

        def forgive(self, call, reply, *rest, **options):
            settle(self, call, Reply("free") if reply.state == "unfinished" else reply, *rest, **options)

        Settler.settle = forgive


class KeepsReplacedEstimates(Flaw):
    @staticmethod
    def apply():
        holds._take_back = lambda tx, call_id, estimate: None


class DeadCallsAreFree(Flaw):
    deaths = 4

    @staticmethod
    def apply():
        spoil_holds(lambda hold: replace(hold, estimate=0))


class DeadCallsAreFreeUnlessEnforced(Flaw):
    deaths = 8

    @staticmethod
    def apply():
        spoil_holds(lambda hold: hold if hold.amount else replace(hold, estimate=0))


FLAWS = Flaw.__subclasses__()
