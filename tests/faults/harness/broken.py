"""Backends that are wrong on purpose, each with the check that must catch it."""

from itertools import count

from msgspec.structs import replace

from tealtiger.storage import Batch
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
