"""Each backend here has one fault, and the conformance test for that kind of fault must fail on it."""

import time
from contextlib import nullcontext

import pytest
from msgspec.structs import replace

from tealtiger.storage import conformance
from tealtiger_backends.memory import MemoryBackend


class ForgetsWriters(MemoryBackend):
    def commit(self, batch):
        self._last_batch.clear()
        return super().commit(batch)


class LogsRefusedBatches(MemoryBackend):
    def commit(self, batch):
        answer = super().commit(batch)
        if not answer.applied:
            self._log.extend(batch.entries)
        return answer


class ComparesAsFloats(MemoryBackend):
    def commit(self, batch):
        return super().commit(replace(batch, limits={name: float(n) for name, n in batch.limits.items()}))


class CutsKeysAtNul(MemoryBackend):
    def commit(self, batch):
        writes = {(table, key.split("\0")[0]): value for (table, key), value in batch.writes.items()}
        return super().commit(replace(batch, writes=writes))


class RenumbersOnTrim(MemoryBackend):
    def trim_log(self, before):
        kept = self.read_log(before, 10**6)
        self._log = type(self._log)()
        self._log.extend([entry for _, entry in kept])


class HasNoLock(MemoryBackend):
    def __init__(self):
        super().__init__()
        self._lock = nullcontext()

    def _write(self, writes, version):
        time.sleep(0.001)
        super()._write(writes, version)

    def watch_forks(self):
        pass


class ClaimsToBeShared(MemoryBackend):
    in_process = False


@pytest.mark.parametrize(
    ("broken", "test", "arguments"),
    [
        (ForgetsWriters, "test_a_repeat_succeeds_and_counts_once", []),
        (LogsRefusedBatches, "test_a_refused_batch_changes_nothing", [{"limits": {"n": 0}}]),
        (ComparesAsFloats, "test_a_limit_is_exact_across_64_bits", [10**17, 1]),
        (CutsKeysAtNul, "test_awkward_keys_stay_apart_and_sort_by_code_point", []),
        (RenumbersOnTrim, "test_a_trim_keeps_the_other_positions", []),
        (HasNoLock, "test_one_racer_wins_each_record", []),
        (ClaimsToBeShared, "test_racers_never_pass_a_limit", []),
    ],
)
def test_the_kit_fails_a_broken_backend(broken, test, arguments):
    run = getattr(conformance.BackendConformance(), test)
    run(MemoryBackend(), *arguments)
    with pytest.raises(AssertionError):
        run(broken(), *arguments)
