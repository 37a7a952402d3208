"""Backends and guards that are wrong on purpose, each with the check that must catch it."""

from itertools import count

from msgspec.structs import replace

from tealtiger.checks import holds, limits
from tealtiger.pipeline.settlement import Settler
from tealtiger.storage import Batch
from tealtiger.store import waiting
from tealtiger.store.outage_file import OutageFile
from tealtiger.usage import Reply
from tests.faults.harness.clerk import Clerk
from tests.faults.harness.workers import DEATHS_IN_A_CALL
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
    """`apply` spoils the code of one worker process. Some flaws need `deaths`, caused by `faults`."""

    caught_by = {"bills"}
    deaths, faults = 0, DEATHS_IN_A_CALL


def spoil_holds(change):
    hold_for = holds.hold_for
    holds.hold_for = limits.hold_for = lambda *arguments: change(hold_for(*arguments))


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
        settlement = Settler.settlement

        def forgive(self, call, reply, *rest, **options):
            reply = Reply("free") if reply.state == "unfinished" else reply
            return settlement(self, call, reply, *rest, **options)

        Settler.settlement = forgive


class KeepsReplacedEstimates(Flaw):
    @staticmethod
    def apply():
        add_spend = holds.add_spend
        holds.add_spend = lambda tx, account, amount: add_spend(tx, account, max(0, amount))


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


class WritesNoOutageFile(Flaw):
    caught_by = {"entries", "bills"}
    deaths, faults = 2, ["SIGKILL during an outage"]

    @staticmethod
    def apply():
        OutageFile.append = lambda self, item: False


class WritesTheOutageFileTwice(Flaw):
    caught_by = {"entries", "bills"}
    deaths, faults = 1, ["SIGKILL during an outage"]

    @staticmethod
    def apply():
        written = waiting.Written
        waiting.Written = lambda number, expires_at: written(0, expires_at)
        OutageFile.trim = lambda self, before: None


FLAWS = Flaw.__subclasses__()
